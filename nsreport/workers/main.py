"""A worker's side of the conversation: requests on stdin, then marked lines of JSON on stdout."""

import faulthandler
import gc
import importlib
import json
import logging
import os
import pickle
import queue
import re
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, NoReturn

from nsreport.errors import describe_failure
from nsreport.measuring.layers.allocator import (
    collect_rarely,
    keep_freed_memory,
    peak_bytes,
    return_freed_memory,
)
from nsreport.progress import Progress
from nsreport.workers.job import Job, Result
from nsreport.workers.spares.forking import Fork, fork_spare, import_for_spares

MARK = b"nsreport-message "


@dataclass(frozen=True)
class Request(Generic[Result]):
    job: Job[Result]
    options_json: str
    engine: str | None
    folder: Path


@dataclass(frozen=True)
class Move:
    """A spare's first request: how its own place differs from that of the worker that it is a copy of."""

    working_folder: Path
    variables: Mapping[str, str | None]


def main() -> NoReturn:
    # The user's code gets neither end of the conversation: it reads nothing, and prints to stderr.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()

    def send(**message: Any) -> None:
        answers.write(b"\n" + MARK + json.dumps(message).encode() + b"\n")
        answers.flush()

    _hide_deprecations()
    collect_rarely()
    keep_freed_memory()
    request, later = _next(requests), queue.SimpleQueue[Request[Any]]()
    if isinstance(request, Fork):
        send(result=_fork(request, [requests, answers]))
        request = _next(requests)
    if isinstance(request, Move):
        _move(request)
        request = _next(requests)
    threading.Thread(target=_listen, args=(requests, later, request.folder), daemon=True).start()
    try:
        for result in _results(request, later.get, lambda *step: send(progress=step)):
            return_freed_memory()  # it may now wait while another worker runs
            send(result=result, held_bytes=peak_bytes())
    except BaseException as error:
        send(error=describe_failure(error))
    # Tearing torch down takes longer than many jobs, and a user's thread could block it.
    os._exit(0)


def _next(requests: IO[bytes]) -> Any:
    try:
        return pickle.load(requests)
    except EOFError:
        os._exit(0)


def _fork(request: Fork, conversation: list[IO[bytes]]) -> list[int]:
    """The ids of the spares, if there can be any. They do not return from here."""
    from nsreport.runtimes.registry import RUNTIMES
    from nsreport.runtimes.torch.avx2 import hold_to_avx2_if_asked

    gc.disable()  # importing makes millions of objects and next to no garbage
    importlib.import_module("nsreport.workers.work.build")
    hold_to_avx2_if_asked()
    for runtime in RUNTIMES:
        runtime.watch()
    ids, can_fork = [], import_for_spares(request.libraries)
    gc.freeze()  # or each collection would make a spare copy the pages of all these objects
    gc.enable()
    for streams in request.streams if can_fork else ():
        ids.append(fork_spare(streams))
        if not ids[-1]:
            break
    for stream in (stream for streams in request.streams for stream in streams):
        os.close(stream)
    if 0 in ids:
        for each in conversation:
            each.close()
        main()
    return ids


def _move(request: Move) -> None:
    os.chdir(request.working_folder)
    for name, value in request.variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    tempfile.tempdir = None


def _results(
    request: Request[Any], next_request: Callable[[], Request[Any]], progress: Progress
) -> Iterator[object]:
    """Later jobs get the first one's options, and what it has left in the loader."""
    work = request.job.load()

    from nsreport.config.options import Options
    from nsreport.runtimes.torch.avx2 import hold_to_avx2_if_asked
    from nsreport.runtimes.torch.engine import use_engine
    from nsreport.workers.loader import Loader

    options = Options.model_validate(json.loads(request.options_json))
    hold_to_avx2_if_asked()
    with use_engine(request.engine):
        loader = Loader(options, request.folder, progress, request.engine)
        while True:
            yield request.job.result_adapter().dump_python(work(loader), mode="json")
            request = next_request()
            work = request.job.load()


def _listen(requests: IO[bytes], later: "queue.SimpleQueue[Request[Any]]", folder: Path) -> None:
    """The parent holds the pipe open while it lives. Killed outright, it could not clean up."""
    with suppress(OSError, EOFError):
        while True:
            later.put(pickle.load(requests))
    shutil.rmtree(folder, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _hide_deprecations() -> None:
    if sys.warnoptions:
        return
    warnings.simplefilter("ignore", DeprecationWarning)
    warnings.simplefilter("ignore", FutureWarning)
    warnings.filterwarnings("ignore", message=r"(?s).*deprecat")
    # Importing torchao logs deprecations through torch, and that its GPU kernels do not load.
    logging.getLogger("torchao").addFilter(
        lambda record: not re.search("_C_(mxfp8|cutlass)", record.getMessage())
    )
    logging.getLogger("torch.utils._pytree").addFilter(lambda record: "deprecat" not in record.getMessage())
