"""The job's torch stays as it is. Only a job that has none gets one, built for the CPU."""

import importlib.metadata
import re
import subprocess
import sys
from collections.abc import Callable

from nsreport.errors import ConfigError

_OWN_STEP = "Install torch in a step before the Action."


def provide_torch(python: str = sys.executable, run: Callable[[list[str]], int] = subprocess.call) -> None:
    (requirement,) = [
        line for line in importlib.metadata.requires("nsreport") or [] if re.match(r"torch\b", line)
    ]
    # Asked of a new process, which sees PYTHONPATH as the build will.
    question = "import importlib.metadata as m; print(m.version('torch'))"
    version = subprocess.run([python, "-c", question], capture_output=True, text=True).stdout.strip()
    if version:
        if _release(version) < _release(requirement.partition(">=")[2]):
            raise ConfigError(f"The job has torch {version}, and nsreport needs `{requirement}`. {_OWN_STEP}")
        return
    # pip alone would take the CUDA build, of several GB. uv knows where the CPU builds are.
    get_uv = [python, "-I", "-m", "pip", "install", "--quiet", "uv>=0.8"]
    get_torch = [
        python,
        "-I",
        "-m",
        "uv",
        "pip",
        "install",
        "--python",
        python,
        "--torch-backend=cpu",
        "--native-tls",
        requirement,
    ]
    if run(get_uv) or run(get_torch):
        raise ConfigError(f"The job has no torch, and a CPU build could not be installed. {_OWN_STEP}")


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
