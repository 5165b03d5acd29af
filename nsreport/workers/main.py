"""A worker's side of the conversation: one request on stdin, then marked lines of JSON on stdout."""

import faulthandler
import json
import logging
import os
import pickle
import re
import shutil
import signal
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NoReturn

from nsreport.errors import describe_failure
from nsreport.progress import Progress
from nsreport.workers.job import Job, Result

MARK = b"nsreport-message "


@dataclass(frozen=True)
class Request(Generic[Result]):
    job: Job[Result]
    options_json: str
    engine: str | None
    folder: Path


def main() -> NoReturn:
    # The user's code gets neither end of the conversation: it reads nothing, and prints to stderr.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()

    def send(**message: Any) -> None:
        answers.write(b"\n" + MARK + json.dumps(message).encode() + b"\n")
        answers.flush()

    request = pickle.load(requests)
    threading.Thread(target=_die_with_parent, args=(requests.fileno(), request.folder), daemon=True).start()
    _hide_deprecations()
    try:
        send(result=_run(request, lambda *step: send(progress=step)))
    except BaseException as error:
        send(error=describe_failure(error))
    # Tearing torch down takes longer than many jobs, and a user's thread could block it.
    os._exit(0)


def _run(request: Request[Result], progress: Progress) -> object:
    work = request.job.load()

    from nsreport.config.options import Options
    from nsreport.runtimes.torch.avx2 import hold_to_avx2_if_asked
    from nsreport.runtimes.torch.engine import use_engine
    from nsreport.workers.loader import Loader

    options = Options.model_validate(json.loads(request.options_json))
    hold_to_avx2_if_asked()
    with use_engine(request.engine):
        result = work(Loader(options, request.folder, progress, request.engine))
    return request.job.result_adapter().dump_python(result, mode="json")


def _die_with_parent(requests: int, folder: Path) -> None:
    """The parent holds the pipe open while it lives. Killed outright, it could not clean up."""
    with suppress(OSError):
        os.read(requests, 1)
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
