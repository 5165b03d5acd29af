"""The job's torch stays as it is. Only a job that has none gets one, built for the CPU."""

import importlib.metadata
import os
import re
import subprocess
import sys
from collections.abc import Callable

from nsreport.errors import ConfigError

# uv drops flags between minor releases, and `--system-certs` came with 0.11.
UV = "uv>=0.11,<0.15"
TESTED_TORCH = "torch<2.17"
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
    get_uv = [python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", UV]
    # In the checkout, uv would obey the project's `[tool.uv]`, which may ask for another uv.
    uv = [python, "-I", "-m", "uv", "--directory", os.path.dirname(python), "--system-certs"]
    get_torch = [*uv, "pip", "install", "--python", python, "--torch-backend=cpu", requirement, TESTED_TORCH]
    if run(get_uv) or run(get_torch):
        raise ConfigError(f"The job has no torch, and a CPU build could not be installed. {_OWN_STEP}")


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
