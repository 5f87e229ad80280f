"""ONNX on CUDA against the checkpoint on the CPU. It needs onnxruntime-gpu."""

import numpy as np
import pytest
import torch

from latent_probes import load
from support import exporting, tiny

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")]


@pytest.mark.parametrize("name", ["dinov2", "resnet"])
@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-4), (True, 0.01)])
def test_an_export_runs_on_the_card_and_gives_its_checkpoints_vectors(name, half, tolerance, tmp_path, images):
    folder = tiny.save(model := tiny.build(name), tmp_path / name)
    file = exporting.hidden_state(model, tiny.pixels(images[:1]), tmp_path / "model.onnx")
    file = exporting.to_float16(file, tmp_path / "half.onnx") if half else file
    export = load(f"{folder}+{file}", device="cuda", cache=False)
    assert export.describe().device == "cuda", export.describe().notes
    np.testing.assert_allclose(export.embed(images), tiny.own_vectors(name, model, images), atol=tolerance)
