"""Runs a job in a process of its own.

The engine and the instruction set are process-wide, two commits cannot share `sys.modules`, and a crash
in a user's code must not lose the report.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nsreport.config.options import Options
from nsreport.progress import Progress, silent
from nsreport.workers.interrupts import uninterrupted
from nsreport.workers.job import Job, Result
from nsreport.workers.spares.forking import Spare
from nsreport.workers.worker import MOST_IDLE_BYTES, Worker


@dataclass(frozen=True)
class Workers:
    options: Options
    folder: Path
    """Shared by the run's workers, and removed when the run ends."""
    progress: Progress = silent
    kept: dict[tuple[str, str | None], Worker] = field(default_factory=dict)
    spares: dict[str | None, list[Spare]] = field(default_factory=dict)
    """By backend."""

    @property
    def backends(self) -> Sequence[str | None]:
        """Each gets a worker of its own. None leaves the engine to torch and the user's code."""
        return self.options.backends or [None]

    def run(
        self, job: Job[Result], backend: str | None = None, keep_as: str | None = None, spares: int = 0
    ) -> Result:
        """With `keep_as`, `follow_up` can give the same worker another job. `spares` are for later jobs."""
        if earlier := self.kept.pop((str(keep_as), backend), None):
            earlier.close()
        self._make_room(MOST_IDLE_BYTES)
        worker = Worker(
            self.options, self.folder, self.progress, job, backend, self.spares.setdefault(backend, [])
        )
        if keep_as:
            self.kept[keep_as, backend] = worker
        try:
            if spares:
                worker.start_with_spares(spares)
            return worker.ask(job)
        finally:
            if not keep_as or worker.held_bytes > MOST_IDLE_BYTES:
                worker.close()

    def follow_up(self, name: str, backend: str | None, job: Job[Result]) -> Result:
        """A worker that was too large to keep does its first job again."""
        worker = self.kept.pop((name, backend))
        try:
            if worker.process is None:
                self._make_room(MOST_IDLE_BYTES)
                worker.ask(worker.first_job)
            return worker.ask(job)
        finally:
            worker.close()

    def release(self) -> None:
        self._make_room(-1)
        self.kept.clear()
        self.dismiss_spares()

    def dismiss_spares(self) -> None:
        while self.spares:
            for spare in self.spares.popitem()[1]:
                spare.dismiss()

    def _make_room(self, most_bytes: int) -> None:
        for worker in reversed(self.kept.values()):
            if sum(each.held_bytes for each in self.kept.values() if each.process) > most_bytes:
                worker.close()


@contextmanager
def open_workers(options: Options, progress: Progress = silent) -> Iterator[Workers]:
    folder = Path(tempfile.mkdtemp(prefix="nsreport-")).resolve()
    try:
        yield Workers(options, folder, progress)
    finally:
        with uninterrupted():
            shutil.rmtree(folder, ignore_errors=True)
