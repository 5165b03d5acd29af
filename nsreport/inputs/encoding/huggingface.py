"""Tokenizers and image processors from a Hugging Face folder or the Hub. Their own code is never run."""

from pathlib import Path
from typing import Any

from nsreport.errors import InputError, NsreportError, first_line
from nsreport.inputs.files import saved_files


def load_tokenizer(name: str, revision: str | None, *, is_local: bool = False) -> Any:
    """With `is_local`, nothing is downloaded."""
    if Path(name).is_dir():
        check_files(Path(name), ("tokenizer*", "*.model"), InputError)
    transformers = saved_files.import_extra("transformers", InputError)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False, local_files_only=is_local
        )
    except Exception as problem:
        raise InputError(
            f"The tokenizer `{name}` cannot be loaded: {first_line(problem).rstrip('.')}."
        ) from problem
    # Given a model's folder alone, transformers makes a tokenizer for which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"`{name}` holds no vocabulary. Save the tokenizer there with `save_pretrained`.")
    return tokenizer


def load_image_processor(name: str, revision: str | None) -> Any:
    transformers = saved_files.import_extra("transformers", InputError)
    try:
        return transformers.AutoImageProcessor.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    except Exception as problem:
        raise InputError(
            f"The image processor `{name}` cannot be loaded: {first_line(problem).rstrip('.')}. "
            "Check the name, or give a function of your own as `file.py:name`."
        ) from problem


def check_files(folder: Path, patterns: tuple[str, ...], error: type[NsreportError]) -> None:
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
        if saved_files.identify(path, error) == "safetensors":
            with (
                saved_files.reading(path, error),
                saved_files.import_extra("safetensors", error).safe_open(path, "pt"),
            ):
                pass
