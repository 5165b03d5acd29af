"""Tokenizers and preprocessors from a Hugging Face folder or the Hub. Their own code is never run."""

import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from nsreport.config.importing import import_extra, import_object, running_user_code
from nsreport.config.specs import CodeSpec, HubSpec, parse_spec
from nsreport.errors import InputError, NsreportError, explaining
from nsreport.inputs.files import saved_files
from nsreport.inputs.parameters import model_config, read_parameters


class GivenObject(str):
    """Stands in the options for a tokenizer or a preprocessor that `compare` got itself."""

    value: Any


@contextmanager
def warnings_held_back() -> Iterator[None]:
    """transformers warns of what its caller here has settled. Its errors may refer to those warnings."""
    logger, buffer = logging.getLogger("transformers"), BufferingHandler(sys.maxsize)
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [buffer], False
    try:
        yield
        buffer.flush()
    finally:
        logger.handlers, logger.propagate = before
        for record in buffer.buffer:
            logger.handle(record)


def load_tokenizer(name: str, revision: str | None, *, is_local: bool = False) -> Any:
    """With `is_local`, nothing is downloaded."""
    if Path(name).is_dir():
        check_files(Path(name), ("tokenizer*", "*.model"), InputError)
    auto = import_extra("transformers", InputError).AutoTokenizer
    with explaining(InputError, f"The tokenizer `{name}` cannot be loaded", "Name one with `--tokenizer`."):
        tokenizer = auto.from_pretrained(
            name, revision=revision, trust_remote_code=False, local_files_only=is_local
        )
    # Given a model's folder alone, transformers makes a tokenizer for which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"`{name}` holds no vocabulary. Save the tokenizer there with `save_pretrained`.")
    return tokenizer


def load_processor(auto_class: str, kind: str, name: str, revision: str | None) -> Any:
    auto = getattr(import_extra("transformers", InputError), auto_class)
    advice = "Give `--preprocessor` another name, or a function of your own as `file.py:name`."
    with explaining(InputError, f"The {kind} `{name}` cannot be loaded", advice):
        return auto.from_pretrained(name, revision=revision, trust_remote_code=False)


def find_encoder(spec: str, load: Callable[[str, str | None], Any]) -> Any:
    """What `--tokenizer` or `--preprocessor` names. `load` takes a folder, or a name and a revision."""
    if isinstance(spec, GivenObject):
        return spec.value
    parsed = parse_spec(spec)
    if not isinstance(parsed, CodeSpec):
        return load(parsed.name, parsed.revision) if isinstance(parsed, HubSpec) else load(parsed.path, None)
    found: Any = import_object(parsed)
    may_build = inspect.isroutine(found) or inspect.isclass(found) or isinstance(found, partial)
    if may_build and not read_parameters(found).required:
        with running_user_code(f"Building `{spec}`", InputError):
            return found()
    return found


def saved_beside(model: object) -> str | None:
    """The spec of the folder or the repository that a transformers model came from."""
    name = getattr(model_config(model), "name_or_path", None)
    if not name or not isinstance(name, str) or Path(name).exists():
        return name or None
    revision = getattr(model_config(model), "_commit_hash", None)
    return f"hf:{name}@{revision}" if revision else f"hf:{name}"


def check_files(folder: Path, patterns: tuple[str, ...], error: type[NsreportError]) -> None:
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
        if saved_files.identify(path, error) == "safetensors":
            with (
                saved_files.reading(path, error),
                import_extra("safetensors", error).safe_open(path, "pt"),
            ):
                pass
