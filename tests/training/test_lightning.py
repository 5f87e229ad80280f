"""The callback for Lightning."""

import math
import shutil
from pathlib import Path

import pytest
import torch

from latent_probes import ProbeError, evaluate, read_results
from support import tiny
from support.trainees import ASKED, LABELS, MAP, PIXELS, classifier, logged, same_weights, saved

pl = pytest.importorskip("lightning.pytorch")
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]


def probe_callback(encoder="net"):
    from latent_probes.training.lightning import ProbeCallback

    return ProbeCallback(tiny.processor(), encoder=encoder, **ASKED)


class Lit(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = classifier()

    def training_step(self, batch, _):
        return self.net(batch[0], labels=batch[1]).loss

    def validation_step(self, batch, _):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fitted(callbacks, validating=True, resume=None, **settings):
    quiet = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
    run, module = pl.Trainer(callbacks=callbacks, **quiet | {"max_epochs": 2} | settings), Lit()
    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(PIXELS, LABELS), 12, shuffle=True)
    run.fit(module, data, data if validating else None, ckpt_path=resume)
    return module


@pytest.mark.parametrize("validating", [True, False])
def test_lightning_logs_the_figures_and_trains_the_same_weights(tmp_path, validating):
    best = pl.callbacks.ModelCheckpoint(monitor=MAP, mode="max")
    callbacks = [probe_callback(), best]
    watched = fitted(callbacks, validating, precision="bf16-mixed")
    assert same_weights(watched, fitted([], validating, precision="bf16-mixed", logger=False))
    assert list(saved()) == [0, 2, 4] and [value for _, value in logged(tmp_path, MAP)] == pytest.approx(
        list(saved().values())
    )
    assert best.best_model_score.item() == pytest.approx(max(saved()[2], saved()[4]))


def test_a_checkpoint_that_would_keep_the_worst_step_is_refused():
    callbacks = [probe_callback()]
    with pytest.raises(ProbeError, match="mode='max'"):
        fitted([*callbacks, pl.callbacks.ModelCheckpoint(monitor="photos.retrieval")], logger=False)


class EveryEpoch(pl.callbacks.WeightAveraging):
    def should_update(self, step_idx=None, epoch_idx=None):
        return epoch_idx is not None


@pytest.mark.parametrize(
    ("averaging", "order", "validating", "weights_only"),
    [
        (pl.callbacks.WeightAveraging, 1, True, False),
        (pl.callbacks.WeightAveraging, -1, True, False),
        (pl.callbacks.WeightAveraging, 1, True, True),
        (EveryEpoch, 1, True, False),
        (EveryEpoch, 1, False, False),
    ],
)
def test_lightning_measures_the_weights_that_each_checkpoint_holds(averaging, order, validating, weights_only):
    every = pl.callbacks.ModelCheckpoint("out", save_top_k=-1, save_weights_only=weights_only)
    callbacks = [probe_callback(), averaging()][::order]
    fitted([*callbacks, every], validating, logger=False)
    checkpoints = read_results("probe-report/results.json").run.checkpoints
    assert sorted(checkpoints) == ["step-2", "step-4"]
    for step, path in checkpoints.items():
        shipped = Lit.load_from_checkpoint(path).net
        assert saved()[int(step[5:])] == pytest.approx(evaluate(shipped, tiny.processor(), **ASKED).metrics()[MAP])


def test_lightning_resumes_from_its_checkpoint_alone_and_knows_which_are_left():
    def callbacks():
        return [probe_callback(), pl.callbacks.ModelCheckpoint("out")]

    fitted(callbacks(), logger=False, max_epochs=1)
    before = saved()
    shutil.rmtree("probe-report")
    fitted(callbacks(), resume="out/epoch=0-step=2.ckpt", logger=False, max_epochs=3)
    assert list(saved()) == [0, 2, 4, 6] and saved()[0] == before[0]
    on_disk = {f"step-{file.stem.rpartition('=')[2]}": str(file) for file in Path("out").iterdir()}
    assert read_results("probe-report/results.json").run.checkpoints == on_disk and "step-4" not in on_disk


def test_a_passing_fault_neither_stops_lightning_nor_is_its_best_step(tmp_path):
    def encoder(module):
        return 1 / 0 if module.global_step == 2 else module.net

    stopping = pl.callbacks.EarlyStopping(MAP, mode="max", divergence_threshold=0.05)
    best = pl.callbacks.ModelCheckpoint(monitor=MAP, mode="max")
    module = fitted([probe_callback(encoder), stopping, best])
    assert module.global_step == 4 and "step=4" in best.best_model_path and math.isnan(dict(logged(tmp_path, MAP))[2])
