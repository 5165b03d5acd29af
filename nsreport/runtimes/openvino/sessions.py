"""Compiles and runs OpenVINO's models on the CPU."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import openvino
import torch

from nsreport.errors import SpecError
from nsreport.runtimes.graphs.session import Arrays, Input
from nsreport.runtimes.openvino.file import plain_words

# What the file says, in float32. With integer kernels, a tap on a convolution can ruin the model.
_AS_WRITTEN = {
    "LP_TRANSFORMS_MODE": "NO",
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    "KV_CACHE_PRECISION": "f32",
}
_core = cache(openvino.Core)


def compile_model(name: str, model: Any, optimised: bool) -> Any:
    """With as many threads as torch has."""
    settings = {"INFERENCE_NUM_THREADS": str(torch.get_num_threads()), "ENABLE_CPU_PINNING": "NO"}
    if not optimised:
        model, settings = _with_steps_apart(model), settings | _AS_WRITTEN
    try:
        return _core().compile_model(model, "CPU", settings)
    except RuntimeError as error:
        raise SpecError(
            f"{name} does not compile for this CPU: "
            f"{plain_words(error)}\nConvert it with fixed sizes where it "
            "has them, as in `input=[-1, 3, 224, 224]`, or return a `CompiledModel` with settings that work."
        ) from error


def _with_steps_apart(model: Any) -> Any:
    """OpenVINO folds a product or a sum into the quantize step after it, and in float can get that wrong.

    It leaves one alone that is an output too. Sessions do not hand these over.
    """
    copy = model.clone()
    steps = (node for node in copy.get_ordered_ops() if node.get_type_name() == "FakeQuantize")
    sources = (step.input_value(0) for step in steps)
    copy.add_outputs([port for port in sources if port.get_node().get_type_name() in ("Multiply", "Add")])
    return copy


def names_of(ports: Sequence[Any], unnamed: str) -> list[str]:
    """A tensor may have many names or none, and tracing adds numbers to them."""
    names: list[str] = []
    for number, port in enumerate(ports):
        own = port.get_node().get_friendly_name()
        usable = [name for name in port.get_names() if not name[:1].isdigit() and name not in names]
        names.append(
            min(usable, key=lambda name: (name != own, len(name), name), default=f"{unnamed}.{number}")
        )
    return names


class OpenVinoSession:
    def __init__(self, compiled: Any, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> None:
        """The names are the model's own, unless they are given."""
        self._request = compiled.create_infer_request()
        self._outputs = outputs or names_of(compiled.outputs, "output")
        self.inputs: Sequence[Input] = [
            *map(_input, inputs or names_of(compiled.inputs, "input"), compiled.inputs)
        ]
        self.holds_cache = any(each.name == "beam_idx" for each in self.inputs)

    def run(self, feed: Mapping[str, Any], continues: bool = False) -> Arrays:
        if not continues:
            self._request.reset_state()
        self._request.infer([feed[each.name] for each in self.inputs], share_outputs=True)
        return dict(zip(self._outputs, map(_array, self._request.output_tensors), strict=False))


def _input(name: str, port: Any) -> Input:
    shape, kind = port.get_partial_shape(), port.get_element_type()
    sizes = None if shape.rank.is_dynamic else tuple(k.get_length() if k.is_static else "?" for k in shape)
    # NumPy has no bfloat16, and OpenVINO casts what it is given.
    return Input(name, "float32" if kind == openvino.Type.bf16 else kind.to_dtype(), sizes)


def _array(tensor: Any) -> Any:
    if tensor.element_type == openvino.Type.bf16:
        return torch.from_numpy(tensor.data).view(torch.bfloat16).float().numpy()
    return tensor.data.copy()
