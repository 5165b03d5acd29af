"""The command's side of one worker: its start, the conversation, and its end."""

import json
import os
import pickle
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from nsreport.config.backends import engine_of, variables_for
from nsreport.config.options import Options
from nsreport.errors import NsreportError
from nsreport.progress import Progress
from nsreport.workers.interrupts import uninterrupted
from nsreport.workers.job import Job, Result
from nsreport.workers.main import MARK, Move, Request
from nsreport.workers.spares.forking import Fork, Spare, adopting_orphans
from nsreport.workers.spares.libraries import Libraries, leading_libraries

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
# With one heap, any thread reuses what another freed. Huge pages would save page faults, but a virtual
# machine that returns free memory to its host takes seconds to supply them.
_DEFAULT_VARIABLES = {"PYTHONHASHSEED": "0", "GLIBC_TUNABLES": "glibc.malloc.arena_max=1"}
# A runner with 7 GB has room for a worker of this size beside another.
MOST_IDLE_BYTES = 2_750_000_000
_POLL_SECONDS = 0.05
DRAIN_SECONDS = 2
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}")

Process = subprocess.Popen[bytes] | Spare


class WorkerError(NsreportError):
    """A worker raised, died or ran out of time."""


class Worker:
    def __init__(
        self,
        options: Options,
        folder: Path,
        progress: Progress,
        first_job: Job[Any],
        backend: str | None,
        spares: list[Spare],
    ) -> None:
        self.options, self.folder, self.progress = options, folder, progress
        self.first_job, self._backend, self._place = first_job, backend, first_job.place()
        self.process: Process | None = None
        self.held_bytes = 0
        self._spares = spares
        self._running = ExitStack()

    def start_with_spares(self, count: int) -> None:
        with adopting_orphans() as can_adopt:
            libraries = self._libraries()
            spares = [Spare(libraries) for _ in range(count * can_adopt)]
            streams = [spare.its_streams for spare in spares]
            try:
                self._start([stream for each in streams for stream in each])
                ids = self._ask(Fork(libraries, streams))["result"] if spares else []
                for spare, pid in zip(spares, ids, strict=False):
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
        self.held_bytes = answer["held_bytes"] or MOST_IDLE_BYTES
        return job.result_adapter().validate_python(answer["result"])

    def close(self) -> None:
        self.process = None
        self._running.close()

    def _libraries(self) -> Libraries:
        return leading_libraries(str(self.options.reference or self.options.baseline), self._place)

    def _start(self, streams: Sequence[int] = ()) -> None:
        """It takes over `streams`."""
        place, scratch = self._place, tempfile.mkdtemp(prefix="", dir=self.folder)
        usual = {**_DEFAULT_VARIABLES, **os.environ, **variables_for(self._backend or "")}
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
        self._reader = threading.Thread(target=self._read, args=(process.stdout, self._messages), daemon=True)
        self._reader.start()

    def _read(self, stream: IO[bytes], messages: "queue.SimpleQueue[dict[str, Any]]") -> None:
        with stream:
            for line in stream:
                if line.startswith(MARK) and line.endswith(b"\n"):
                    text = without_volatile(line[len(MARK) :].decode(), self.folder, self._place.root)
                    messages.put(json.loads(text))

    def _ask(self, request: object) -> dict[str, Any]:
        assert self.process is not None
        _send(self.process, request)
        answer = self._listen(self.process, ", ".join(filter(None, [self._backend, self._place.label])))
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


def without_volatile(text: str, temporary: Path, root: Path | None = None) -> str:
    """JSON text without what differs from run to run: temporary paths and objects' addresses."""

    def escaped(path: object) -> str:
        return json.dumps(str(path))[1:-1]

    if root:
        text = text.replace(escaped(f"{root}{os.sep}"), "")
    text = re.sub(re.escape(escaped(temporary)) + r"[\w./-]*", "<temporary file>", text)
    return _ADDRESS.sub("0x...", text)
