"""Loads a state dict into a factory's model, whole or not at all."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from nsreport.errors import SpecError
from nsreport.inputs.files import saved_files, torch_files
from nsreport.wording import listed

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


def load_state_into(model: object, path: Path, *, allow_pickle: bool) -> None:
    if not isinstance(model, nn.Module):
        raise SpecError(f"`{path}` can only be loaded into an `nn.Module`, and the spec gives a function.")
    _refuse_scales_outside_state(model, path)
    own = model.state_dict(keep_vars=True)
    saved = _read_state(path, allow_pickle)
    state = OrderedDict(_with_tied_weights(_without_prefix(saved, own), own))
    _check_fit(state, own, path)
    # Quantized modules read their layout's version from here, and a rebuilt dict has lost it.
    has_own_versions = hasattr(saved, "_metadata") and saved.keys() == state.keys()
    vars(state)["_metadata"] = getattr(saved if has_own_versions else own, "_metadata", None)
    # Copying would dequantize torchao's tensors, and does nothing to a model on the meta device.
    assign = any(map(_is_subclass, state.values())) or any(getattr(t, "is_meta", 0) for t in own.values())
    try:
        model.load_state_dict(state, strict=True, assign=assign)
    except Exception as problem:
        raise SpecError(f"`{path}` does not fit the factory's model: {str(problem)[:1000]}") from problem


def _read_state(path: Path, allow_pickle: bool) -> Mapping[str, Any]:
    kind = saved_files.identify(path, SpecError)
    if kind not in ("torch", "safetensors"):
        advice = " It is a whole model: give it alone." if kind in ("export", "torchscript") else ""
        raise SpecError(f"`{path}` is not a state dict from `torch.save` or safetensors.{advice}")
    content = torch_files.read_tensors(path, kind, SpecError, allow_pickle=allow_pickle)
    if not isinstance(content, Mapping):
        raise SpecError(f"`{path}` holds a `{type(content).__name__}`. Save `model.state_dict()` instead.")
    nested = [key for key in _CHECKPOINT_KEYS if isinstance(content.get(key), Mapping)]
    if len(nested) > 1:
        raise SpecError(f"`{path}` holds several state dicts: {listed(nested)}. Save one of them alone.")
    state: Mapping[str, Any] = content[nested[0]] if nested else content
    return state


def _without_prefix(saved: Mapping[str, Any], own: Mapping[str, Any]) -> Mapping[str, Any]:
    for prefix in _WRAPPER_PREFIXES:
        if saved.keys().isdisjoint(own) and all(str(key).startswith(prefix) for key in saved):
            return {key.removeprefix(prefix): value for key, value in saved.items()}
    return saved


def _with_tied_weights(saved: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """safetensors stores a tensor that has two names under one of them."""
    by_tensor = {id(own[key]): saved[key] for key in own if key in saved and torch.is_tensor(own[key])}
    return {key: by_tensor[id(value)] for key, value in own.items() if id(value) in by_tensor} | dict(saved)


def _check_fit(state: Mapping[str, Any], own: Mapping[str, Any], path: Path) -> None:
    problems = []
    if missing := [key for key in own if key not in state]:
        problems.append(f"it lacks {listed(missing)}")
    if unused := [key for key in state if key not in own]:
        problems.append(f"the model has no place for {listed(unused)}")
    if changed := [key for key in own if key in state and _would_be_converted(state[key], own[key])]:
        problems.append(f"only one of the two has quantized {listed(changed)}")
    if problems:
        raise SpecError(
            f"`{path}` does not fit the factory's model: {'; '.join(problems)}. "
            "The factory must build the model as it was when saved, fused and quantized the same way."
        )


def _would_be_converted(saved: object, own: object) -> bool:
    if not isinstance(saved, torch.Tensor) or not isinstance(own, torch.Tensor) or _is_subclass(saved):
        return False
    return _is_subclass(own) or saved.is_floating_point() != own.is_floating_point()


def _is_subclass(value: object) -> bool:
    return isinstance(value, torch.Tensor) and hasattr(value, "__tensor_flatten__")


def _refuse_scales_outside_state(model: nn.Module, path: Path) -> None:
    """Such a model would load without a word and run with the factory's scales, not the saved model's."""
    keys = model.state_dict().keys()
    for name, module in model.named_modules():
        if isinstance(module, torch.fx.GraphModule) and any(map(_has_literal_scale, module.graph.nodes)):
            raise SpecError(
                f"`{path}` cannot restore this model: PT2E keeps activation scales in the graph, not in the "
                "state dict. Save the converted model with `torch.export.save` and give the `.pt2` file."
            )
        is_saved = f"{name}.scale".lstrip(".") in keys
        has_scale = {"scale", "zero_point"} <= vars(module).keys()
        # Backends fix the range of a softmax, so every build has the same scale.
        if has_scale and not is_saved and not isinstance(module, nn.Softmax):
            raise SpecError(
                f"`{path}` cannot restore this model: `{name}`, a quantized `{type(module).__name__}`, "
                "leaves its scale out of the state dict. Calibrate in the factory, or save TorchScript."
            )


def _has_literal_scale(node: torch.fx.Node) -> bool:
    arguments = (*node.args, *node.kwargs.values())
    return "quantize_per_tensor" in str(node.target) and any(isinstance(a, float) for a in arguments)
