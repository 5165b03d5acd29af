"""What a worker is asked to do, and where."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar, get_args

from pydantic import TypeAdapter

if TYPE_CHECKING:
    from nsreport.workers.loader import Loader

Result = TypeVar("Result")
Work = Callable[["Loader"], Result]


@dataclass(frozen=True)
class Place:
    """Where a process runs. By default that is where this one does."""

    label: str = ""
    working_folder: Path | None = None
    root: Path | None = None
    """Paths under it are reported relative to it."""
    environment: Callable[[dict[str, str]], dict[str, str]] = dict
    """From this process's variables to that one's."""
    search_folder: Callable[[str], str] = str
    """What takes the place of an entry of `sys.path`."""


class Job(Generic[Result]):
    """A request, as a dataclass. It is pickled for the worker, and its result comes back as JSON."""

    work: ClassVar[str]
    """The function under `workers/work` that gets the loader and the job's fields."""

    def load(self) -> Work[Result]:
        """Imports the work. The worker calls this before it imports torch or any of the user's code."""
        return partial(resolve_name(f"nsreport.workers.work.{self.work}"), **vars(self))

    def place(self) -> Place:
        return Place()

    def result_adapter(self) -> TypeAdapter[Result]:
        (result_type,) = get_args(vars(type(self))["__orig_bases__"][0])
        return TypeAdapter(result_type)
