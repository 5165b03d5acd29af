"""A spec to the model or other object that it names."""

import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from nsreport.config.importing import existing_path, import_object, running_user_code
from nsreport.config.specs import IMPORT_EVENT, CodeSpec, HubSpec, parse_spec
from nsreport.errors import SpecError
from nsreport.models.hub_files import saved_path
from nsreport.models.huggingface import load_pretrained
from nsreport.models.saved import load_saved_model
from nsreport.models.sharing import guarding_earlier_models, remember_model
from nsreport.models.state_dicts import load_state_into
from nsreport.runtimes.registry import RUNTIMES, recognise
from nsreport.runtimes.runtime import Exported, Model

_SUPPLIED = {"backend", "keep_float", "recipe_of"}


def load_model(
    spec: str,
    *,
    backend: str,
    keep_float: Sequence[str] = (),
    recipe_of: Mapping[str, str] | None = None,
    allow_pickle: bool = False,
) -> Model:
    """Set the engine first: building and loading both pack weights for it."""
    parsed = parse_spec(spec)
    for runtime in RUNTIMES:
        runtime.watch()
    if isinstance(parsed, HubSpec):
        if path := saved_path(parsed.name, parsed.revision):
            return load_saved_model(path, allow_pickle=allow_pickle)
        return load_pretrained(parsed.name, parsed.revision, allow_pickle=allow_pickle)
    if not isinstance(parsed, CodeSpec):
        return load_saved_model(existing_path(parsed.path), allow_pickle=allow_pickle)
    with guarding_earlier_models(spec):
        found = import_object(parsed)
        sys.audit(IMPORT_EVENT)
        weights = existing_path(parsed.weights) if parsed.weights else None
        is_factory = _is_factory(found)
        built = _call_factory(spec, found, backend, keep_float, recipe_of) if is_factory else found
        model = as_model(built, f"`{spec}` {'returned' if is_factory else 'is'}", allow_pickle)
        if weights:
            if isinstance(model, Exported):
                raise SpecError(
                    f"`{spec}` gives an exported model, which takes no state dict. Drop `+{weights}`."
                )
            load_state_into(model, weights, allow_pickle=allow_pickle)
    remember_model(model, spec)
    return model


def can_rebuild(spec: str) -> bool:
    parsed = parse_spec(spec)
    # A saved state dict fits one choice of layers only.
    return isinstance(parsed, CodeSpec) and not parsed.weights and _is_factory(import_object(parsed))


def factory_takes(spec: str, parameter: str) -> bool:
    return can_rebuild(spec) and parameter in (_named_parameters(load_object(spec)) or {})


def default_keep_float(spec: str) -> list[str]:
    """The layers that a factory keeps in float as it ships, such as a list pasted from `nsreport tune`."""
    if not factory_takes(spec, "keep_float"):
        return []
    return _shipped((_named_parameters(load_object(spec)) or {})["keep_float"])


def _shipped(parameter: inspect.Parameter) -> list[str]:
    default = parameter.default
    return sorted(default) if isinstance(default, list | tuple | set | frozenset) else []


def load_object(spec: str) -> object:
    """What `file.py:name` or `package.module:name` names, without calling it."""
    parsed = parse_spec(spec)
    if not isinstance(parsed, CodeSpec) or parsed.weights:
        raise SpecError(f"`{spec}` does not name Python code. Write `file.py:name` or `package.module:name`.")
    return import_object(parsed)


def _named_parameters(function: Any) -> dict[str, inspect.Parameter] | None:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    return {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _required(parameters: Mapping[str, inspect.Parameter]) -> list[str]:
    return [name for name, p in parameters.items() if p.default is p.empty and name not in _SUPPLIED]


def _is_factory(found: object) -> bool:
    """A class, or a function that does not need a batch."""
    if isinstance(getattr(found, "__self__", found), torch.nn.Module | torch.export.ExportedProgram):
        return False
    if type(found).__name__ == "CompiledModel":  # OpenVINO's can be called without arguments
        return False
    parameters = _named_parameters(found)
    if inspect.isclass(found) or parameters is None:
        return inspect.isclass(found)
    return not _required(parameters) or bool(_SUPPLIED & parameters.keys())


def _call_factory(
    spec: str, factory: Any, backend: str, keep_float: Sequence[str], recipe_of: Mapping[str, str] | None
) -> object:
    parameters = _named_parameters(factory) or {}
    if required := _required(parameters):
        raise SpecError(
            f"`{spec}` needs the argument `{required[0]}`, and a factory gets only `backend`, "
            "`keep_float` and `recipe_of`. Give it a default, or name a function that supplies it."
        )
    arguments: dict[str, object] = {}
    if "backend" in parameters:
        arguments["backend"] = backend.partition(":")[0]
    if "keep_float" in parameters:
        arguments["keep_float"] = list(dict.fromkeys([*_shipped(parameters["keep_float"]), *keep_float]))
    # Outside a search, the factory's own default is the mix that ships.
    if (mix := parameters.get("recipe_of")) and (recipe_of or mix.default is mix.empty):
        arguments["recipe_of"] = dict(recipe_of or {})
    with running_user_code(f"Building `{spec}`"):
        return factory(**arguments)


def as_model(value: object, subject: str, allow_pickle: bool) -> Model:
    """A model, the path of a saved one, or another runtime's object. `subject` starts an error."""
    if isinstance(value, str | os.PathLike):
        return load_saved_model(existing_path(os.fspath(value), SpecError), allow_pickle=allow_pickle)
    if exported := recognise(value):
        return exported
    if isinstance(value, torch.export.ExportedProgram):
        return value.module()
    if callable(value) and not inspect.isclass(value):
        return value
    if value is None:
        found, advice = "None", "Return the model: `quantize_` and other in-place functions return None."
    elif inspect.isclass(value):
        found, advice = f"the class `{value.__name__}`", "Return an instance of it."
    elif isinstance(value, Mapping):
        found, advice = "a mapping", "If it is a state dict, load it into its model and give the model."
    else:
        found = f"a value of type `{type(value).__name__}`"
        advice = "Give an `nn.Module`, a function of a batch, the path of a saved model, or a factory of one."
    raise SpecError(f"{subject} {found}, not a model. {advice}")
