"""Exports, made by the exporters that users run."""

import os
import warnings

import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Giving(torch.nn.Module):
    """A model that returns what `pick` takes from its output."""

    def __init__(self, model, pick):
        super().__init__()
        self.model, self.pick = model, pick

    def forward(self, pixel_values):
        return self.pick(self.model(pixel_values))


def to_onnx(module, example, file, outputs=None, inputs=("pixel_values",), dynamic=True):
    file.parent.mkdir(parents=True, exist_ok=True)
    axes = {name: {0: "batch"} for name in inputs} if dynamic else None
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            example,
            file,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            dynamo=False,
        )
    return file


def hidden_state(model, example, file, **options):
    """What Optimum writes for feature extraction."""
    module = Giving(model.base_model, lambda output: output.last_hidden_state)
    return to_onnx(module, (example,), file, ["last_hidden_state"], **options)


def to_int8(file, target):
    """ONNX Runtime's dynamic quantisation. Its convolutions take unsigned weights only."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(file, target, weight_type=QuantType.QUInt8)
    return target


def to_float16(file, target):
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(file))
    with warnings.catch_warnings(action="ignore"):
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=False)
    model.save_model_to_file(str(target))
    return target
