"""The callback for the transformers `Trainer`."""

import shutil
from pathlib import Path

import pytest
import torch
import transformers as tf

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.training import transformers
from support import tiny
from support.trainees import ASKED, LABELS, MAP, PIXELS, classifier, logged, same_weights, saved

pytest.importorskip("accelerate")
pytestmark = pytest.mark.integration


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


@pytest.fixture
def skipping(monkeypatch):
    """A Trainer that loads no attention weights, whatever its release does."""
    load = torch.nn.Module.load_state_dict

    def load_in_part(model, state, *_, **__):
        return load(model, {key: tensor for key, tensor in state.items() if "attention" not in key}, strict=False)

    monkeypatch.setattr(tf.ViTForImageClassification, "load_state_dict", load_in_part)


def probed(model, **settings):
    return trainer(model, [transformers.ProbeCallback(tiny.processor(), **ASKED)], **settings)


@pytest.mark.parametrize(
    "settings",
    [{}, {"eval_strategy": "no", "learning_rate": 1e-5}, {"eval_steps": 3, "save_strategy": "epoch"}],
    ids=["evaluated", "saved only", "at an epoch's end"],
)
def test_a_resumed_model_that_is_loaded_in_part_is_refused_and_the_remedy_works(settings, skipping):
    probed(classifier(), **settings).train()
    before, checkpoint = saved(), "out/checkpoint-4"
    with pytest.raises(ProbeError, match=r"checkpoint-4.*from_pretrained"):
        probed(classifier(), **settings, max_steps=5).train(checkpoint)
    assert saved() == before
    probed(tf.ViTForImageClassification.from_pretrained(checkpoint), **settings, max_steps=5).train(checkpoint)
    assert saved()[4] == before[4] and 5 in saved()


def test_a_best_model_that_is_loaded_in_part_is_refused_once_the_report_is_written(skipping):
    run = probed(classifier(), load_best_model_at_end=True, metric_for_best_model="step", greater_is_better=False)
    run.compute_metrics = lambda _: {"step": run.state.global_step}
    with pytest.raises(ProbeError, match=r"from_pretrained\('out/checkpoint-2'\)"):
        run.train()
    assert list(saved()) == [0, 2, 4]


@pytest.mark.parametrize("adapter", [False, True], ids=["resnet", "lora"])
def test_a_model_that_the_trainer_loads_whole_is_not_refused(adapter):
    def run(steps):
        config = tf.ResNetConfig(embedding_size=8, num_labels=6, **tiny.STAGES)
        model = tiny.lora(classifier()) if adapter else tiny.trained(tf.ResNetForImageClassification(config))
        best = {"load_best_model_at_end": True, "metric_for_best_model": "step", "greater_is_better": False}
        made = probed(model, max_steps=steps, bf16=True, **best)
        made.compute_metrics = lambda _: {"step": made.state.global_step}
        return made

    run(4).train()
    assert run(6).train("out/checkpoint-4").global_step == 6


def test_a_run_may_resume_with_other_weights_frozen():
    probed(classifier()).train()
    model = tf.ViTForImageClassification.from_pretrained("out/checkpoint-4")
    model.vit.embeddings.requires_grad_(False)
    Path("out/checkpoint-4/optimizer.pt").unlink()  # its state is of the weights that were trained
    assert probed(model, max_steps=5).train("out/checkpoint-4").global_step == 5


def test_the_trainers_early_stopping_and_loggers_may_come_first():
    events = []

    class Logger(tf.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            events.extend([state.global_step] * (f"eval_{MAP}" in logs))

        def on_train_end(self, *_, **__):
            events.append("closed")

    callbacks = [tf.EarlyStoppingCallback(1), transformers.ProbeCallback(tiny.processor(), **ASKED)]
    frozen = {"learning_rate": 0.0, "max_steps": 8, "metric_for_best_model": MAP}
    assert trainer(classifier(), callbacks, **frozen).train().global_step == 4
    trainer(classifier(), [Logger(), callbacks[1]], eval_strategy="no", save_strategy="no", max_steps=1).train()
    assert events == [0, 1, "closed"]


def test_a_trainer_that_would_keep_the_worst_step_is_refused():
    callbacks = [transformers.ProbeCallback(tiny.processor(), **ASKED)]
    with pytest.raises(ProbeError, match="greater_is_better=True"):
        trainer(classifier(), callbacks, metric_for_best_model=MAP, greater_is_better=False).train()
