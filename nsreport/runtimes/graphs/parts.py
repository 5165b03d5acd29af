"""Which of an exporter's files make one model. Imports no torch."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from nsreport.errors import SpecError
from nsreport.wording import listed

T = TypeVar("T")
U = TypeVar("U")

# As optimum names them. What follows is the variant, such as `_quantized`.
_NAME = re.compile(
    r"(openvino_)?(encoder_model|decoder_with_past_model|decoder_model_merged|decoder_model|model)(.*)"
)
_MAIN = ("decoder_model_merged", "decoder_model", "model")


@dataclass(frozen=True)
class Parts(Generic[T]):
    main: T
    """The whole model, or its decoder."""
    encoder: T | None = None
    with_past: T | None = None
    """The decoder of every step but the first, where that is a file of its own."""

    def map(self, change: Callable[[T], U]) -> "Parts[U]":
        encoder, with_past = (
            None if each is None else change(each) for each in (self.encoder, self.with_past)
        )
        return Parts(change(self.main), encoder, with_past)

    def __iter__(self) -> Iterator[T]:
        return (each for each in (self.main, self.encoder, self.with_past) if each is not None)


def companions(main: Path) -> dict[str, Path]:
    """Where a decoder's encoder and later steps would be, by their fields in `Parts`."""
    found = _NAME.fullmatch(main.stem)
    if not found or found[2] not in _MAIN[:2]:
        return {}
    roles = {"encoder": "encoder_model"} | (
        {} if "merged" in found[2] else {"with_past": "decoder_with_past_model"}
    )
    return {field: main.with_stem(f"{found[1] or ''}{role}{found[3]}") for field, role in roles.items()}


def parts_at(path: Path, files: Sequence[Path]) -> Parts[Path]:
    """`path` is the main file, or a folder that has these `files` of one runtime."""
    if not path.is_dir():
        return Parts(path, **{field: file for field, file in companions(path).items() if file.exists()})
    by_role: dict[str, list[Path]] = {}
    for file in files:
        by_role.setdefault(found[2] if (found := _NAME.fullmatch(file.stem)) else "other", []).append(file)
    role = next((each for each in (*_MAIN, "other", "encoder_model") if each in by_role), "")
    if not role or (role == "encoder_model" and "decoder_with_past_model" in by_role):
        raise SpecError(
            f"`{path}` lacks its `decoder_model{files[0].suffix}`. Export or copy the folder again."
        )
    wanted = [
        role,
        *{
            "decoder_model_merged": ["encoder_model"],
            "decoder_model": ["encoder_model", "decoder_with_past_model"],
        }.get(role, []),
    ]
    # A quantizer may have left only one of the two forms of a decoder in float.
    variants = {
        found[3] for each in _MAIN for file in by_role.get(each, []) if (found := _NAME.fullmatch(file.stem))
    }
    if len(variants) > 1 or any(len(by_role.get(each, [])) > 1 for each in wanted):
        mains = [file for each in (*_MAIN, role) for file in by_role.get(each, [])]
        raise SpecError(
            f"`{path}` holds more than one model: {listed([file.name for file in files], 8)}. Name the file, "
            f"as in `{mains[-1].as_posix()}`. A decoder brings the encoder whose name ends alike."
        )
    return Parts(*(by_role.get(each, [None])[0] for each in wanted))  # type: ignore[arg-type]
