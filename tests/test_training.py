"""Probing a model while it trains: a plain loop, the Trainer, Lightning and DDP."""

import json
import math
import shutil
import sys
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import transformers as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.gate.policy import Policy
from latent_probes.training import ProbeMonitor, lightning, transformers
from latent_probes.training.course import Course
from support import numbered, tiny
from support.cells import cell, results_of
from support.trainees import ASKED, LABELS, PIXELS, classifier, plain_loop, same_weights

MAP = "photos.retrieval/map"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("latent_probes.reports.folder.draw_all", lambda results, store: {})


def logged(folder, tag):
    (events,) = {file.parent for file in folder.rglob("events.out.*")}
    return [(event.step, event.value) for event in EventAccumulator(str(events)).Reload().Scalars(tag)]


def saved(figure=MAP):
    results = read_results("probe-report/results.json")
    return {int(name[5:]): results.metrics(name).get(figure) for name in results.sweeps[0].steps}


def trainer(model, callbacks, **settings):
    every = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2, "max_steps": 4, "learning_rate": 0.01}
    quiet = {"use_cpu": True, "disable_tqdm": True, "remove_unused_columns": False, "label_names": ["labels"]}
    data = [{"pixel_values": pixels, "labels": label} for pixels, label in zip(PIXELS, LABELS, strict=True)]
    arguments = tf.TrainingArguments("out", **every | quiet | {"report_to": "none"} | settings)
    return tf.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:2], callbacks=callbacks)


@pytest.mark.parametrize("adapter", [False, True], ids=["bfloat16", "lora"])
def test_the_trainer_logs_the_figures_and_trains_the_same_weights(tmp_path, adapter):
    def trained(callbacks, **settings):
        model = tiny.lora(classifier()) if adapter else classifier()
        (run := trainer(model, callbacks, bf16=not adapter, **settings)).train()
        return run

    plain = trained([]).model
    run = trained(
        [transformers.ProbeCallback(tiny.processor(), **ASKED)], report_to="tensorboard", metric_for_best_model=MAP
    )
    assert same_weights(plain, run.model) and list(saved()) == [0, 2, 4] and len(set(saved().values())) == 3
    assert dict(logged(tmp_path, f"eval/{MAP}")) == pytest.approx(saved())
    assert run.state.best_metric == max(saved()[2], saved()[4])
    unwrapped = run.accelerator.unwrap_model(run.model, keep_fp32_wrapper=False)
    assert saved()[4] == evaluate(unwrapped, tiny.processor(), **ASKED).metrics()[MAP]


def test_a_resumed_run_continues_the_sweep():
    trainer(classifier(), [transformers.ProbeCallback(tiny.processor(), **ASKED)]).train()
    before = saved()
    shutil.rmtree("probe-report")
    # Into a new ViT, the Trainer of transformers 5 does not load the weights that it has saved under older names.
    model = tf.ViTForImageClassification.from_pretrained("out/checkpoint-2")
    trainer(model, [transformers.ProbeCallback(tiny.processor(), **ASKED)], max_steps=3).train("out/checkpoint-2")
    assert list(saved()) == [0, 2, 3] and [saved()[0], saved()[2]] == [before[0], before[2]]
    assert {c.against for c in read_results("probe-report/results.json").comparison} == {"step-0"}
    assert read_results("probe-report/results.json").run.checkpoints == {
        f"step-{step}": f"out/checkpoint-{step}" for step in (2, 3)
    }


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("validating", [True, False])
def test_lightning_logs_the_figures_and_trains_the_same_weights(tmp_path, validating):
    best = pl.callbacks.ModelCheckpoint(monitor=MAP, mode="max")
    callbacks = [lightning.ProbeCallback(tiny.processor(), encoder="net", **ASKED), best]
    watched = fitted(callbacks, validating, precision="bf16-mixed")
    assert same_weights(watched, fitted([], validating, precision="bf16-mixed", logger=False))
    assert list(saved()) == [0, 2, 4] and [value for _, value in logged(tmp_path, MAP)] == pytest.approx(
        list(saved().values())
    )
    assert best.best_model_score.item() == pytest.approx(max(saved()[2], saved()[4]))


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_that_would_keep_the_worst_step_is_refused():
    callbacks = [lightning.ProbeCallback(tiny.processor(), encoder="net", **ASKED)]
    with pytest.raises(ProbeError, match="mode='max'"):
        fitted([*callbacks, pl.callbacks.ModelCheckpoint(monitor="photos.retrieval")], logger=False)


@pytest.mark.skipif(sys.platform != "linux", reason="gloo is bound to the loopback interface by its name on Linux")
@pytest.mark.long
def test_one_rank_measures_and_both_get_the_figures_and_the_errors(project):
    project.env |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with project.start(sys.executable, "-m", "support.trainees", 1, project.path / "store") as second:
        try:
            project.call(sys.executable, "-m", "support.trainees", 0, project.path / "store").expect(0)
            second.communicate(timeout=60)
        finally:
            second.kill()
    first, other = (json.loads((project.path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == other and first[0] and len({figures[MAP] for figures in first[1]}) == 3 and "absent" in first[2]
    assert (project.path / "report0/figures/sweep.png").exists() and not (project.path / "report1").exists()


def test_the_report_names_the_step_to_ship_and_training_may_stop_at_a_regression():
    labels = np.repeat(np.arange(6), 15)
    monitor = ProbeMonitor(None, photos=numbered.rows(labels), probes=["photos.retrieval"], stop_on_regression=True)
    stops = []
    for step, noise in enumerate([1.6, 1.0, 1.3, 6]):
        monitor.measure(numbered.looking_up(numbered.clusters(labels, noise)), step)
        stops.append(monitor.should_stop)
    assert stops == [False, False, False, True] and monitor.results.sweeps[0].recommended == "step-1"
    assert "Ship step-1" in read_results("probe-report/results.json").save("again").read_text()


@pytest.mark.parametrize("runs", [40, pytest.param(500, marks=pytest.mark.slow)])
def test_repeated_looks_rarely_stop_a_run_that_keeps_its_quality(runs):
    rng, stopped = np.random.default_rng(0), []
    for _ in range(runs):
        margins, course, looks = rng.normal(0.1, 0.2, 24), None, []
        for step in range(9):
            results = results_of([cell("p", f"step-{step}", margins + rng.normal(0, 0.1, 24))])
            course = course or Course(results, None, Policy())
            course.add(step, results)
            looks.append(course.has_regressed(step, course.judged()))
        stopped.append(any(looks))
    print(f"runs stopped in 8 looks: {np.mean(stopped):.3f}")
    assert np.mean(stopped) <= 0.05


def test_a_later_fault_is_logged_and_training_goes_on(caplog):
    monitor, model = ProbeMonitor(tiny.processor(), **ASKED), classifier()
    plain_loop(model, monitor, range(1, 2))
    broken = classifier()
    broken.vit.layernorm.weight.data[0] = math.nan
    assert all(map(math.isnan, monitor.measure(broken, 2).values())) and "Training goes on" in caplog.text
    assert not math.isnan(monitor.measure(model, 3)[MAP])
    assert "step-2" not in monitor.results.sweeps[0].passing and "non-finite" in monitor.results.gate.reasons[0]


def test_a_given_baseline_gates_the_first_step_too():
    baseline = evaluate(classifier(), tiny.processor(), **ASKED)
    (monitor := ProbeMonitor(tiny.processor(), baseline=baseline, **ASKED)).start(classifier())
    assert [(c.encoder, c.against, c.change) for c in monitor.results.comparison] == [("step-0", "model", "unchanged")]


class FSDPModule(torch.nn.Linear):
    """`fully_shard` gives a module a base class of this name."""


@pytest.mark.parametrize(
    ("model", "options", "phrase"),
    [
        (classifier, {"trails": 3}, "Did you mean 'trials'"),
        (classifier, {"trials": 0}, "at least 1"),
        (classifier, {"photos": "absent"}, "does not exist"),
        (classifier, {"encoder": "backbone"}, "one of: vit, classifier"),
        (classifier, {"goal": "hue.transfer"}, "not among the probes"),
        (lambda: torch.nn.Sequential(FSDPModule(1, 1)), {}, "sharded by FSDP"),
    ],
)
def test_mistakes_are_found_before_the_first_step(model, options, phrase):
    with pytest.raises(ProbeError, match=phrase):
        ProbeMonitor(tiny.processor(), **ASKED | options).start(model())


SEARCH = {"photos": numbered.rows(np.repeat(np.arange(6), 15)), "probes": ["photos.retrieval"]}


def noisy(noise):
    return numbered.looking_up(numbered.clusters(np.repeat(np.arange(6), 15), noise))


def looped(noises, state=None, **options):
    """A run of the user's own loop, from the noise of each step."""
    monitor = ProbeMonitor(None, **SEARCH | options)
    monitor.load_state_dict(state or {})
    for step, noise in noises.items():
        monitor.measure(noisy(noise), step)
    return monitor


def test_a_resumed_loop_takes_only_its_own_history():
    state = json.loads(json.dumps(looped({0: 1, 1: 6}).state_dict()))
    assert not looped({1: 6, 2: 6}).results.passed, "the report is this run's"
    looped({0: 6, 1: 1})
    for _ in ("another run's report", "no report"):
        with pytest.raises(ProbeError, match="earlier steps"):
            looped({1: 6})
        shutil.rmtree("probe-report")
    resumed = looped({1: 6, 2: 6}, state).results
    assert not resumed.passed and resumed.sweeps[0].steps == ["step-0", "step-1", "step-2"]
    assert not looped({1: 6}, baseline=evaluate(noisy(1), **SEARCH), report="new").results.passed


def test_the_step_to_ship_is_on_disk_and_a_better_one_is_named_as_gone(tmp_path):
    monitor = looped({0: 3, 1: 0.5, 2: 1.4, 3: 3})
    for step, name in [(1, "last.pt"), (1, "best.pt"), (2, "last.pt")]:
        (tmp_path / name).touch()
        monitor.add_checkpoint(step, tmp_path / name)
    monitor.update_report()
    assert "Ship step-1, saved as best.pt" in (tmp_path / "probe-report/summary.md").read_text()
    (tmp_path / "best.pt").unlink()
    monitor.update_report()
    results = read_results("probe-report/results.json")
    assert (results.sweeps[0].recommended, results.sweeps[0].best_unsaved) == ("step-2", "step-1")
    assert "step-1 was the best, but has no checkpoint" in (tmp_path / "probe-report/summary.md").read_text()


def test_the_jobs_summary_has_the_latest_report_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(job := tmp_path / "job.md"))
    job.write_text("before")
    monitor = looped({0: 3, 1: 1})
    job.write_text(job.read_text() + "after")
    monitor.measure(noisy(0.5), 2)
    assert job.read_text() == f"before\n{(tmp_path / 'probe-report/summary.md').read_text()}after"


def test_the_trainers_early_stopping_and_loggers_may_come_first():
    events = []

    class Logger(tf.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            events.extend([state.global_step] * (f"eval_{MAP}" in logs))

        def on_train_end(self, *_, **__):
            events.append("closed")

    callbacks = [tf.EarlyStoppingCallback(1), transformers.ProbeCallback(tiny.processor(), **ASKED)]
    still = {"learning_rate": 0.0, "max_steps": 8, "metric_for_best_model": MAP}
    assert trainer(classifier(), callbacks, **still).train().global_step == 4
    trainer(classifier(), [Logger(), callbacks[1]], eval_strategy="no", save_strategy="no", max_steps=1).train()
    assert events == [0, 1, "closed"]


def test_a_trainer_that_would_keep_the_worst_step_is_refused():
    callbacks = [transformers.ProbeCallback(tiny.processor(), **ASKED)]
    with pytest.raises(ProbeError, match="greater_is_better=True"):
        trainer(classifier(), callbacks, metric_for_best_model=MAP, greater_is_better=False).train()


class EveryEpoch(pl.callbacks.WeightAveraging):
    def should_update(self, step_idx=None, epoch_idx=None):
        return epoch_idx is not None


@pytest.mark.filterwarnings("ignore")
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
    callbacks = [lightning.ProbeCallback(tiny.processor(), encoder="net", **ASKED), averaging()][::order]
    fitted([*callbacks, every], validating, logger=False)
    checkpoints = read_results("probe-report/results.json").run.checkpoints
    assert sorted(checkpoints) == ["step-2", "step-4"]
    for step, path in checkpoints.items():
        shipped = Lit.load_from_checkpoint(path).net
        assert saved()[int(step[5:])] == pytest.approx(evaluate(shipped, tiny.processor(), **ASKED).metrics()[MAP])


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_from_its_checkpoint_alone_and_knows_which_are_left():
    def callbacks():
        return [lightning.ProbeCallback(tiny.processor(), encoder="net", **ASKED), pl.callbacks.ModelCheckpoint("out")]

    fitted(callbacks(), logger=False, max_epochs=1)
    before = saved()
    shutil.rmtree("probe-report")
    fitted(callbacks(), resume="out/epoch=0-step=2.ckpt", logger=False, max_epochs=3)
    assert list(saved()) == [0, 2, 4, 6] and saved()[0] == before[0]
    on_disk = {f"step-{file.stem.rpartition('=')[2]}": str(file) for file in Path("out").iterdir()}
    assert read_results("probe-report/results.json").run.checkpoints == on_disk and "step-4" not in on_disk


@pytest.mark.filterwarnings("ignore")
def test_a_passing_fault_neither_stops_lightning_nor_is_its_best_step(tmp_path):
    def encoder(module):
        return 1 / 0 if module.global_step == 2 else module.net

    stopping = pl.callbacks.EarlyStopping(MAP, mode="max", divergence_threshold=0.05)
    best = pl.callbacks.ModelCheckpoint(monitor=MAP, mode="max")
    module = fitted([lightning.ProbeCallback(tiny.processor(), encoder=encoder, **ASKED), stopping, best])
    assert module.global_step == 4 and "step=4" in best.best_model_path and math.isnan(dict(logged(tmp_path, MAP))[2])
