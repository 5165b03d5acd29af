"""The files that `nsreport init` writes."""

import importlib.metadata
import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import jinja2

from nsreport.config.file import find_config
from nsreport.config.options import Options
from nsreport.config.salvage import salvage
from nsreport.errors import ConfigError
from nsreport.github.names import workflow_name
from nsreport.github.workflow.extras import packages_for
from nsreport.rendering import templates_folder

LOCAL_ACTION = "./.github/actions/nsreport"
_ACTION = re.compile(r"[\w.-]+/[\w./-]+@[\w./+-]+|\./[\w./-]*", re.ASCII)
_ON_GITHUB = re.compile(r"\w+://(?:[^/@]+@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII)


def installed_action() -> str | None:
    """OWNER/REPO@COMMIT, if pip installed this nsreport from a repository on GitHub."""
    origin = json.loads(importlib.metadata.distribution("nsreport").read_text("direct_url.json") or "{}")
    repository = _ON_GITHUB.fullmatch(origin.get("url", ""))
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{repository[1]}@{commit}" if repository and commit else None


def write_scaffold(folder: Path, action: str, specs: Mapping[str, str] | None = None) -> dict[Path, bool]:
    """Whether each file is new. The workflow comes last, at the repository's root, where GitHub looks.

    `specs` are the user's baseline, candidate and inputs. Without them, an example is written.
    """
    if not _ACTION.fullmatch(action):
        raise ConfigError(f"--action is `{action}`; expected OWNER/REPO@REF, or ./PATH in this repository.")
    folder, specs = folder.resolve(), specs or {}
    root = next((parent for parent in [folder, *folder.parents] if (parent / ".git").exists()), folder)
    subproject = folder.relative_to(root).as_posix() if folder != root else ""
    if "${{" in subproject:
        raise ConfigError(f"A workflow would read the folder `{subproject}` as an expression. Rename it.")
    name = workflow_name(subproject)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(templates_folder() / "init"),
        variable_start_string="[[",
        variable_end_string="]]",
        keep_trailing_newline=True,
        trim_blocks=True,
    )

    attributes = root / ".gitattributes"
    quoted = {key: json.dumps(_portable(spec, folder), ensure_ascii=False) for key, spec in specs.items()}
    environment.globals.update(
        specs=quoted,
        packages=shlex.join(packages_for(specs.values(), folder)),
        has_lfs=attributes.is_file() and b"filter=lfs" in attributes.read_bytes(),
        action=action,
        subproject=subproject,
        name=name,
    )
    # A new nsreport.toml would hide a [tool.nsreport] table, and nothing would use the example's models.
    config = find_config(folder)
    if config and specs:
        raise ConfigError(f"`{config.name}` configures nsreport already. Put the specs there, or remove it.")
    own = [] if config else ["nsreport.toml"] if specs else ["nsreport_models.py", "nsreport.toml"]
    files = {folder / file: file for file in own} | {root / f".github/workflows/{name}.yml": "workflow.yml"}
    texts = {path: environment.get_template(f"{file}.jinja").render() for path, file in files.items()}
    return ({config: False} if config else {}) | {path: _create(path, text) for path, text in texts.items()}


def ignore_reports(folder: Path) -> str | None:
    """Adds the output folder to the `.gitignore` in `folder`. Gives the line, or None if none was needed."""
    folder = folder.resolve()
    out = Path(os.path.normpath(folder / (salvage("out", {}, folder) or Options().out)))
    if folder not in out.parents:
        return None
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", out.relative_to(folder).as_posix())
    path = folder / ".gitignore"
    try:
        before = path.read_bytes() if path.exists() else b""
        if pattern.encode() in [line.strip().strip(b"/") for line in before.splitlines()]:
            return None
        newline = "\r\n" if b"\r\n" in before else "\n"
        start = newline if before and not before.endswith(b"\n") else ""
        with path.open("ab") as file:
            file.write(f"{start}/{pattern}/{newline}".encode())
    except OSError as error:
        raise ConfigError(f"`{path}` could not be written: {error.strerror}.") from None
    return f"/{pattern}/"


def _portable(spec: str, folder: Path) -> str:
    """A job has the project in another place."""
    return spec.replace(f"{folder}{os.sep}", "").replace(os.sep, "/")


def _create(path: Path, text: str) -> bool:
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"`{path}` could not be written: {error.strerror}.") from None
    return True
