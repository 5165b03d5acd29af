"""The Action's first step, run as a script with only the standard library.

nsreport goes into an environment of its own that also sees the job's packages. So it runs on the job's
Python and torch, and whatever pip adds for it leaves the job's environment as it was.
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

# The first major release of each dependency that nsreport has not been tested with.
UNTESTED_MAJORS = {
    "typing-extensions": 5,
    "click": 9,
    "httpx": 1,
    "jinja2": 4,
    "markdown": 4,
    "numpy": 3,
    "pydantic": 3,
    "pyyaml": 7,
    "rich": 16,
    "tomli": 3,
    "xxhash": 5,
}


def create_environment(folder: Path) -> Path:
    """Returns its Python."""
    venv.create(folder, symlinks=os.name != "nt", with_pip=importlib.util.find_spec("pip") is None)
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    # addsitedir also runs the job's .pth files, which its editable installs need.
    lines = [f"import site; site.addsitedir({path!a})\n" for path in user_site + site.getsitepackages()]
    (_path(folder, "purelib") / "job-packages.pth").write_text("".join(lines), encoding="ascii")
    return _path(folder, "scripts") / ("python.exe" if os.name == "nt" else "python")


def install(source: Path, folder: Path) -> Path:
    python = create_environment(folder)
    pip = [str(python), "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    # pip is never told about torch, so it cannot replace it.
    subprocess.run([*pip, "--no-deps", "--ignore-installed", str(source)], check=True)
    (package,) = importlib.metadata.distributions(name="nsreport", path=[str(_path(folder, "purelib"))])
    needed = [line for line in package.requires or [] if not re.search(r"^torch\b|\bextra *==", line)]
    bounds = folder / "constraints.txt"
    bounds.write_text("\n".join(upper_bounds()), encoding="ascii")
    subprocess.run([*pip, "--no-warn-conflicts", "--constraint", str(bounds), *needed], check=True)
    return python


def upper_bounds() -> list[str]:
    """A newer release that the job has installed itself stays, since its model may need that one."""
    return [f"{name}<{major}" for name, major in UNTESTED_MAJORS.items() if _jobs_major(name) < major]


def _jobs_major(name: str) -> int:
    found = next(iter(importlib.metadata.distributions(name=name)), None)
    return int(re.findall(r"\d+", found.version)[0]) if found else -1


def _path(folder: Path, name: str) -> Path:
    scheme = "venv" if "venv" in sysconfig.get_scheme_names() else "nt" if os.name == "nt" else "posix_prefix"
    return Path(sysconfig.get_path(name, scheme, {"base": str(folder), "platbase": str(folder)}))


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("::error::nsreport needs Python 3.10 or later. Run actions/setup-python before it.")
    source = Path(__file__).resolve().parents[2]
    key = hashlib.sha256(f"{sys.executable}\n{source}".encode()).hexdigest()[:12]
    try:
        python = install(source, Path(os.environ["RUNNER_TEMP"], f"nsreport-python-{key}"))
    except subprocess.CalledProcessError:
        sys.exit("::error::pip could not install nsreport; its output is above. Nothing was measured.")
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as outputs:
        outputs.write(f"python={python}\n")


if __name__ == "__main__":
    main()
