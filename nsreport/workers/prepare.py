"""Runs the command of `--prepare`, which writes a commit's model files."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from nsreport.config.withheld import is_withheld
from nsreport.errors import NsreportError
from nsreport.masking import Secrets, named_in_command, possible_in_command
from nsreport.workers.interrupts import uninterrupted
from nsreport.workers.job import Place
from nsreport.workers.processes import Workers
from nsreport.workers.tokens import without_tokens
from nsreport.workers.worker import DRAIN_SECONDS, kill_with_children, without_volatile

_SHOWN_LINES = 30
_SHOWN_CHARACTERS = 2500
_LONGEST_LINE = 2**16
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class PrepareError(NsreportError):
    """The command failed or ran out of time."""


def run_prepare(workers: Workers, place: Place | None = None) -> None:
    """Does nothing without the option. What the command prints goes to stderr."""
    command, timeout, place = workers.options.prepare, workers.options.timeout, place or Place()
    if command is None:
        return
    if is_withheld(command):
        raise PrepareError("`--prepare` is the digest that a report holds. Give the command itself.")
    workers.progress(f"Running --prepare ({place.label})" if place.label else "Running --prepare", 0, 0)
    workers.dismiss_spares()  # the command may install other libraries
    scratch = tempfile.mkdtemp(prefix="", dir=workers.folder)
    tail: deque[str] = deque(maxlen=_SHOWN_LINES)
    process = subprocess.Popen(
        # cmd reads only the first line, and sh would go on after a line that failed.
        " && ".join(command.splitlines()) if sys.platform == "win32" else f"set -e; {command}",
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=place.working_folder,
        env=place.environment(_environment(scratch) | {"NSREPORT_SEED": str(workers.options.seed)}),
        start_new_session=True,
    )
    printer = threading.Thread(target=_forward_and_keep, args=(process.stdout, tail, command), daemon=True)
    try:
        printer.start()
        status = process.wait(timeout)
        failure = f"ended with status {status}" if status else None
    except subprocess.TimeoutExpired:
        failure = f"was stopped after the {timeout:g} s of `--timeout`"
    finally:
        with uninterrupted():
            kill_with_children(process)
            printer.join(DRAIN_SECONDS)
            shutil.rmtree(scratch, ignore_errors=True)
    if failure:
        printed = _as_shown(list(tail), command)
        rest = f"Its last lines follow.\n{printed}" if printed else "It printed nothing."
        message = json.dumps(f"The command of `--prepare` {failure}. {rest}")
        raise PrepareError(json.loads(without_volatile(message, workers.folder, place.root)))


def _environment(scratch: str) -> dict[str, str]:
    defaults = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "ORT_DISABLE_TELEMETRY": "1"}
    variables = defaults | without_tokens(os.environ)
    # `python` is the one that runs the models, also where its environment was not activated.
    own, folders = os.path.dirname(sys.executable), os.get_exec_path()
    path = os.pathsep.join(folders if own in folders else [own, *folders])
    return variables | {"PATH": path, "TMPDIR": scratch, "PYTHONIOENCODING": "utf-8:backslashreplace"}


def _forward_and_keep(stream: IO[bytes], tail: "deque[str]", command: str) -> None:
    secrets = Secrets(named_in_command(command))
    with stream:
        while line := stream.readline(_LONGEST_LINE).decode(errors="replace"):
            tail.append(line)
            with suppress(OSError, ValueError):
                sys.stderr.write(secrets.mask(line))


def _as_shown(lines: Iterable[str], command: str) -> str:
    """As a terminal would leave them. A command that fails often repeats its arguments."""
    text = "\n".join(_TERMINAL_CODE.sub("", line).rstrip().rpartition("\r")[2] for line in lines)
    return Secrets(possible_in_command(command)).mask(text).strip("\n")[-_SHOWN_CHARACTERS:]
