"""What the Action does for `anchor` and `previous` before any of the user's code runs."""

import os
import tempfile
import time
from pathlib import Path

from pydantic import BaseModel

from nsreport.config.options import Options
from nsreport.github.api import GitHubError
from nsreport.github.commands import warn
from nsreport.github.repository.commits import JobRepository
from nsreport.history.checkout.tree import check_out
from nsreport.history.configurations import gate_changes, options_at, with_base
from nsreport.report.schema import SettingChange


class BaseGate(BaseModel):
    """What a run with a base would find by itself in the base's configuration."""

    changes: list[SettingChange] = []
    options: dict[str, str] = {}


def fetch_anchor(repository: JobRepository, ref: str) -> None:
    """Afterwards `ref` names its commit here too. If not, the build says so for each model that needs it."""
    try:
        commit = repository.fetch(ref)
        if not repository.ask("rev-parse", "--verify", "--quiet", "--end-of-options", ref):
            # git looks there for any name, and unlike a tag this changes no version number.
            repository.git("update-ref", ref if ref.startswith("refs/") else f"refs/remotes/{ref}", commit)
        repository.fetch_contents(commit)
    except GitHubError as error:
        warn(f"The anchor `{ref}` could not be fetched. {error}")


def changed_gate_files(
    folder: Path, base: str, models: list[Options], config: str | None
) -> dict[str, BaseGate]:
    """A run against a stored report or a reference builds no base, whose configuration still counts."""
    here = Path.cwd()
    os.chdir(folder)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            checkout = check_out(base, Path(scratch).resolve(), time.time())
            path = Path(config) if config else None
            return {
                "".join(each.model): BaseGate(
                    changes=gate_changes(checkout, each, path, is_new=True),
                    options=with_base(each, options_at(checkout, each, path)).base_options,
                )
                for each in models
            }
    finally:
        os.chdir(here)
