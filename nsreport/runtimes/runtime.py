"""What a runtime other than PyTorch says of its models before they run. Imports no torch."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nsreport.errors import SpecError, first_line
from nsreport.runtimes.graphs.parts import Parts, parts_at


@dataclass(frozen=True, eq=False)
class Exported:
    """A model that its runtime has not opened yet."""

    runtime: "Runtime"
    source: Any
    """A `Path`, or the runtime's own object."""
    content: Any = None
    """What the runtime read at once, since a factory may write its next model to the same path."""


Model = Callable[..., Any] | Exported


class Runtime:
    runner: str
    """Its `Runner`, as `module:Class`, which takes the model, its role and the reference's `Parameters`."""
    suffixes: tuple[str, ...] = ()

    def watch(self) -> None:
        """Called before the user's code builds a model."""
        return

    def recognise(self, source: object) -> Exported | None:
        """`source` is a path or any object.

        Types are told by name, so that no runtime has to be installed.
        """
        is_known = isinstance(source, Path) and not source.is_dir() and source.suffix.lower() in self.suffixes
        return Exported(self, source) if is_known else None

    def parts_at(self, source: object) -> Parts[Any] | None:
        """The files of one model, if `source` is the path of this runtime's file or of a folder of them."""
        if not isinstance(source, Path):
            return None
        paths = sorted(source.glob("[!.]*")) if source.is_dir() else [source]
        files = [path for path in paths if path.suffix.lower() in self.suffixes and not path.is_dir()]
        return parts_at(source, files) if files else None

    def is_built(self, path: Path) -> bool:
        """Whether the file is finished, and no float model that a factory goes on to quantize."""
        return True

    def data_files(self, path: Path) -> list[Path]:
        """The other files that hold this one's weights."""
        return []

    def files_in_use(self) -> list[str]:
        """Those that the user's own code has given to the runtime, which opens them unseen."""
        return []


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


@contextmanager
def needing_extra(what: str, extra: str, advice: str) -> Iterator[None]:
    """Around a runtime's imports. `what` says which model is of which kind."""
    try:
        yield
    except ImportError as error:
        raise SpecError(
            f"{what}, which needs nsreport's extra `{extra}` ({first_line(error)}). {advice}"
        ) from error


def require_weights(model: str, folder: Path, name: str, size: int = 0) -> None:
    """That the file of a model's weights is there, with so many bytes at least."""
    where = f"{model} keeps its weights in `{name}`, which is"
    if not (folder / name).is_file():
        raise SpecError(f"{where} missing. Keep that file beside the model, under that name.")
    if (found := (folder / name).stat().st_size) < size:
        raise SpecError(
            f"{where} cut short: it has {found:,} of {size:,} bytes. Save or copy both files again."
        )
