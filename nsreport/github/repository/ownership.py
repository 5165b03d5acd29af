"""In a container job the workspace belongs to another user, and git refuses to work in it."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "GIT_CONFIG_GLOBAL"


@contextmanager
def any_owner_trusted() -> Iterator[None]:
    """For this process and its children, the user's code among them. The job's own settings stay as they are.

    Before 2.38, git reads `safe.directory` only from the system's file and the global one. So a global file
    that includes the job's takes its place. `*` also covers submodules and the base's checkout.
    """
    given = os.environ.get(_VARIABLE)
    config_home = os.environ.get("XDG_CONFIG_HOME")
    usual = [f"{config_home}/git/config"] if config_home else []
    if "HOME" in os.environ or os.name == "nt":
        usual = [*(usual or ["~/.config/git/config"]), "~/.gitconfig"]
    files = usual if given is None else [os.path.abspath(given)] if os.path.isfile(given) else []
    includes = "".join(f"path = {json.dumps(file, ensure_ascii=False)}\n" for file in files)
    with tempfile.TemporaryDirectory(prefix="nsreport-git-") as folder:
        config = Path(folder, "config")
        config.write_bytes(os.fsencode(f"[include]\n{includes}[safe]\ndirectory = *\n"))
        os.environ[_VARIABLE] = str(config)
        try:
            yield
        finally:
            del os.environ[_VARIABLE]
            if given is not None:
                os.environ[_VARIABLE] = given
