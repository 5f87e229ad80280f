"""The callback on a CUDA card, under autocast, on random weights."""

import pytest
import torch
import transformers as tf

from latent_probes import evaluate
from latent_probes.training.transformers import ProbeCallback
from support import tiny
from support.trainees import ASKED, LABELS, PIXELS, classifier, same_weights

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")]


def trained(folder, callbacks):
    every = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "no", "max_steps": 4, "learning_rate": 0.01}
    plain = {"remove_unused_columns": False, "label_names": ["labels"], "report_to": "none"}
    arguments = tf.TrainingArguments(folder, fp16=True, full_determinism=True, **every, **plain)
    data = [{"pixel_values": pixels, "labels": label} for pixels, label in zip(PIXELS, LABELS, strict=True)]
    trainer = tf.Trainer(classifier(), arguments, train_dataset=data, eval_dataset=data[:2], callbacks=callbacks)
    trainer.train()
    return trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)


def test_the_callback_measures_on_the_card_and_changes_no_weight(tmp_path, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    callback = ProbeCallback(tiny.processor(), report=tmp_path / "report", **ASKED)
    model = trained(tmp_path / "watched", [callback])
    results = callback.monitor.results
    assert results.run.device == model.device.type == "cuda"
    assert same_weights(model, trained(tmp_path / "plain", []))
    assert results.metrics("step-4") == pytest.approx(evaluate(model, tiny.processor(), **ASKED).metrics(), abs=1e-3)
