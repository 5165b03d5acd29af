"""What a report records so that it can be made again."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from nsreport import git
from nsreport.config import Options
from nsreport.config_file import load_options
from nsreport.errors import NsreportError
from nsreport.running.output import REPORT_FILES
from nsreport.schema import Report

_REPEATED = {
    "backends": "--backend",
    "outputs": "--output",
    "skip": "--skip",
    "patterns": "--pattern",
    "metric": "--metric",
}
_CODE_SUFFIXES = {".py", ".toml"}


def blank_report(options: Options, config: Path | None) -> Report:
    """A report with no runs yet."""
    commit, dirty = _describe_commit(options)
    return Report(
        verdict="error",
        runs=[],
        name=options.name,
        options=options.model_dump(mode="json", exclude={"out"}),
        command=command_for(options, config),
        commit=commit,
        dirty=dirty,
    )


def command_for(options: Options, config: Path | None) -> list[str]:
    """Names every option that differs from its default or from the configuration file."""
    try:
        configured = load_options(config, {})
    except NsreportError:
        configured = options
    words = ["nsreport", "build", *(["--config", config.as_posix()] if config else [])]
    for key, field in Options.model_fields.items():
        value = getattr(options, key)
        if key not in ("out", "backends", "shard") and not field.default == value == getattr(configured, key):
            words += _words(key, value)
    shard = ["--shard", "{}/{}".format(*options.shard)] if options.shard else []
    return [*words, *_words("backends", options.backends), *shard]


def command_for_whole(command: Sequence[str], backends: Sequence[str]) -> list[str]:
    """A matrix job's command, turned into that of one run over all batches and these backends."""
    words = list(command)
    while len(words) >= 2 and words[-2] in ("--backend", "--shard"):
        del words[-2:]
    return [*words, *_words("backends", backends)] if words else []


def _words(key: str, value: Any) -> list[str]:
    flag = key.replace("_", "-")
    if key == "read":
        return [word for name, role in value.items() for word in ("--read", f"{name}={role}")]
    if key in _REPEATED:
        return [word for item in value for word in (_REPEATED[key], item)]
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if value is None:
        return []
    return [f"--{flag}", str(value).removesuffix(".0") if isinstance(value, float) else str(value)]


def _describe_commit(options: Options) -> tuple[str | None, bool]:
    try:
        root = git.find_root(Path.cwd())
        commit = git.text(root, "rev-parse", "--verify", "HEAD")
        changed = git.changed_since(root, commit)
        untracked = git.names(root, "ls-files", "--others", "--exclude-standard")
    except (git.GitError, OSError):
        return None, False
    # Reports and other files that a run leaves behind must not make the next run's report differ.
    specs = " ".join(filter(None, [options.reference, options.baseline, options.candidate, options.inputs]))
    return commit, any(PurePosixPath(name).name not in REPORT_FILES for name in changed) or any(
        (path.suffix in _CODE_SUFFIXES and "site-packages" not in path.parts)
        or (path.suffix and path.name in specs)
        for path in map(PurePosixPath, untracked)
    )
