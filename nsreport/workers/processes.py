"""Runs a job in a process of its own.

The engine and the instruction set are process-wide, two commits cannot share `sys.modules`, and a crash
in a user's code must not lose the report.
"""

import json
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from nsreport.config.backends import engine_of, variables_for
from nsreport.config.options import Options
from nsreport.errors import NsreportError
from nsreport.progress import Progress, silent
from nsreport.workers.interrupts import uninterrupted
from nsreport.workers.job import Job, Result
from nsreport.workers.libraries import Libraries, leading_libraries
from nsreport.workers.main import MARK, Move, Request
from nsreport.workers.spares import Fork, Spare, adopting_orphans
from nsreport.workers.volatile import without_volatile

# Loads this very copy of nsreport, whatever the working directory or a base commit holds by that name.
_BOOTSTRAP = """
import importlib.util, sys
if sys.path[0] == "": del sys.path[0]
if "nsreport" not in sys.modules:
    spec = importlib.util.spec_from_file_location("nsreport", sys.argv.pop())
    sys.modules["nsreport"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["nsreport"])
from nsreport.workers.main import main
main()
"""
# A runner with 7 GB has room for a worker of this size beside another.
_MOST_IDLE_BYTES = 2_750_000_000
_POLL_SECONDS = 0.05
DRAIN_SECONDS = 2

Process = subprocess.Popen[bytes] | Spare


class WorkerError(NsreportError):
    """A worker raised, died or ran out of time."""


@dataclass(frozen=True)
class Workers:
    options: Options
    folder: Path
    """Shared by the run's workers, and removed when the run ends."""
    progress: Progress = silent
    kept: dict[tuple[str, str | None], "_Worker"] = field(default_factory=dict)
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
        self._make_room(_MOST_IDLE_BYTES)
        worker = _Worker(self, job, backend)
        if keep_as:
            self.kept[keep_as, backend] = worker
        try:
            if spares:
                worker.start_with_spares(spares)
            return worker.ask(job)
        finally:
            if not keep_as or worker.held_bytes > _MOST_IDLE_BYTES:
                worker.close()

    def follow_up(self, name: str, backend: str | None, job: Job[Result]) -> Result:
        """A worker that was too large to keep does its first job again."""
        worker = self.kept.pop((name, backend))
        try:
            if worker.process is None:
                self._make_room(_MOST_IDLE_BYTES)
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


class _Worker:
    def __init__(self, workers: Workers, first_job: Job[Any], backend: str | None) -> None:
        self.options, self.folder, self.progress = workers.options, workers.folder, workers.progress
        self.first_job, self._backend, self._place = first_job, backend, first_job.place()
        self.process: Process | None = None
        self.held_bytes = 0
        self._spares = workers.spares.setdefault(backend, [])
        self._running = ExitStack()

    def start_with_spares(self, count: int) -> None:
        with adopting_orphans() as can_adopt:
            libraries = self._libraries()
            spares = [Spare(libraries) for _ in range(count * can_adopt)]
            streams = [spare.its_streams for spare in spares]
            try:
                self._start([stream for each in streams for stream in each])
                for spare, pid in zip(
                    spares, self._ask(Fork(libraries, streams))["result"] if spares else (), strict=False
                ):
                    spare.pid = pid
                    self._spares.append(spare)
            finally:
                for spare in (spare for spare in spares if not spare.pid):
                    spare.dismiss()

    def ask(self, job: Job[Result]) -> Result:
        if self.process is None:
            self._start()
        options_json = json.dumps(self.options.model_dump(mode="json", exclude_defaults=True))
        engine = engine_of(self._backend) if self._backend else None
        answer = self._ask(Request(job, options_json, engine, self.folder))
        self.held_bytes = answer["held_bytes"] or _MOST_IDLE_BYTES
        return job.result_adapter().validate_python(answer["result"])

    def close(self) -> None:
        self.process = None
        self._running.close()

    def _libraries(self) -> Libraries:
        return leading_libraries(str(self.options.reference or self.options.baseline), self._place)

    def _start(self, streams: Sequence[int] = ()) -> None:
        """It takes over `streams`."""
        place, scratch = self._place, tempfile.mkdtemp(prefix="", dir=self.folder)
        usual = {"PYTHONHASHSEED": "0", **os.environ, **variables_for(self._backend or "")}
        # A pipe's default on Windows is a code page, in which a model's `print` could raise.
        usual["PYTHONIOENCODING"] = "utf-8:backslashreplace"
        own = place.environment(usual | {"TMPDIR": scratch})
        if self._spares and not streams and self._spares[-1].libraries == self._libraries():
            process: Process = self._spares.pop()
            changed = {name: own.get(name) for name in {*usual, *own} if own.get(name) != usual.get(name)}
            _send(process, Move(place.working_folder or Path.cwd(), changed))
        else:
            process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, str(Path(__file__).parents[1] / "__init__.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=place.working_folder,
                env=own,
                start_new_session=True,
                pass_fds=streams,
            )
            for stream in streams:
                os.close(stream)
        self.process, self._messages = process, queue.SimpleQueue[dict[str, Any]]()
        self._running.enter_context(_ending(process, scratch))
        self._reader = threading.Thread(
            target=_read_messages, args=(process.stdout, self._messages), daemon=True
        )
        self._reader.start()

    def _ask(self, request: object) -> dict[str, Any]:
        assert self.process is not None
        _send(self.process, request)
        answer = self._listen(self.process, ", ".join(filter(None, [self._backend, self._place.label])))
        answer = dict(json.loads(without_volatile(json.dumps(answer), self.folder, self._place.root)))
        if "error" in answer:
            self.close()
            raise WorkerError(answer["error"])
        return answer

    def _listen(self, process: Process, label: str) -> dict[str, Any]:
        messages, reader = self._messages, self._reader
        worker = f"The worker ({label})" if label else "The worker"
        timeout, start, stage = self.options.timeout, time.monotonic(), "Starting"
        self.progress(f"{stage} ({label})" if label else stage, 0, 0)
        while timeout is None or time.monotonic() - start < timeout:
            try:
                message = messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if (status := process.poll()) is None:
                    continue
                reader.join(DRAIN_SECONDS)
                if messages.empty():
                    return {"error": _describe_death(worker, status, stage)}
                continue
            if "progress" not in message:
                return message
            stage, done, total = message["progress"]
            self.progress(f"{stage} ({label})" if label else stage, done, total)
        advice = "Raise it, or lower `--max-samples`."
        return {"error": f"{worker} was stopped after the {timeout:g} s of `--timeout`. {advice}"}


@contextmanager
def open_workers(options: Options, progress: Progress = silent) -> Iterator[Workers]:
    folder = Path(tempfile.mkdtemp(prefix="nsreport-")).resolve()
    try:
        yield Workers(options, folder, progress)
    finally:
        with uninterrupted():
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _ending(process: Process, scratch: str) -> Iterator[None]:
    printer = threading.Thread(target=_forward_prints, args=(process.stderr,), daemon=True)
    try:
        printer.start()
        yield
    finally:
        with uninterrupted():
            kill_with_children(process)
            printer.join(DRAIN_SECONDS)
            shutil.rmtree(scratch, ignore_errors=True)


def _send(process: Process, request: object) -> None:
    assert process.stdin is not None
    with suppress(OSError):
        process.stdin.write(pickle.dumps(request))
        process.stdin.flush()


def _read_messages(stream: IO[bytes], messages: "queue.SimpleQueue[dict[str, Any]]") -> None:
    with stream:
        for line in stream:
            if line.startswith(MARK) and line.endswith(b"\n"):
                messages.put(json.loads(line[len(MARK) :]))


def _forward_prints(stream: IO[bytes]) -> None:
    # Through `sys.stderr`, which a progress display or a notebook may have taken over.
    with (
        stream,
        open(stream.fileno(), encoding="utf-8", errors="replace", newline="", closefd=False) as lines,
    ):
        for line in lines:
            with suppress(OSError, ValueError):
                sys.stderr.write(line)


def kill_with_children(process: Process) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin:
        with suppress(OSError):
            process.stdin.close()


def _describe_death(worker: str, code: int, stage: str) -> str:
    where = f'at the stage "{stage}"'
    if code >= 0:
        return f"{worker} exited with status {code} {where}, without a result. See what it printed."
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    advice = "Any traceback is in what it printed."
    if name == "SIGKILL":
        advice = "That usually means too little memory: lower `--batch-size` or set `--max-memory`."
    return f"{worker} was killed by {name} {where}. {advice}"
