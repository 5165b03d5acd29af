"""The making of a spare in the worker, and the command's hold on it."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType

from nsreport.config.importing import installed_from_folders, is_installed
from nsreport.workers.spares.libraries import Libraries

_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Fork:
    """A worker's first request, where spares are wanted."""

    libraries: Libraries
    streams: Sequence[Sequence[int]]
    """Each spare's stdin, stdout and stderr."""


class Spare:
    """The command's side of one, with what a worker needs of `Popen`."""

    def __init__(self, libraries: Libraries) -> None:
        (its_input, requests), (answers, its_output), (prints, its_errors) = (os.pipe() for _ in range(3))
        self.stdin, self.stdout, self.stderr = map(os.fdopen, (requests, answers, prints), ("wb", "rb", "rb"))
        self.its_streams = its_input, its_output, its_errors
        self.libraries, self.pid = libraries, 0
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, flags: int = 0) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, flags))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def dismiss(self) -> None:
        """One that has had no job ends when its input does."""
        for stream in (self.stdin, self.stdout, self.stderr):
            stream.close()
        if self.pid:
            self.wait()


@contextmanager
def adopting_orphans() -> Iterator[bool]:
    """Gives whether a grandchild whose parent ends now becomes this process's child."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: -1
    try:
        yield prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def import_for_spares(libraries: Libraries) -> bool:
    """Whether the process may then serve any commit. Call it with no thread of one's own running."""
    sys.path[:0] = added = [libraries.first_folder] if libraries.first_folder else []
    try:
        for name, parts in libraries.imports:
            __import__(name, fromlist=parts)
    except BaseException:  # the user's own import fails again, and is reported
        return False
    finally:
        for folder in added:
            sys.path.remove(folder)
    own = installed_from_folders()
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if issubclass(type(module), ModuleType) else None
        is_projects = isinstance(file, str) and os.path.isabs(file) and not is_installed(file)
        if (top := name.partition(".")[0]) != "nsreport" and (is_projects or top in own):
            return False
    # A copy has no threads. Pools that can start theirs again stop them at a fork, so any that is left
    # matters.
    if not (trial := os.fork()):
        os._exit(0)
    os.waitpid(trial, 0)
    return len(os.listdir("/proc/self/task")) == 1


def fork_spare(streams: Sequence[int]) -> int:
    """Its id; or 0 in the spare itself, which has these as its standard streams."""
    reading, writing = os.pipe()
    if between := os.fork():
        os.waitpid(between, 0)
        spare = int(os.read(reading, 32))
    elif spare := os.fork():
        os.write(writing, str(spare).encode())
        os._exit(0)
    else:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
    os.close(reading)
    os.close(writing)
    return spare
