"""What a report records so that it can be made again."""

from pathlib import Path, PurePosixPath

from nsreport import git
from nsreport.config.command import command_for
from nsreport.config.options import Options
from nsreport.report.file import REPORT_FILES
from nsreport.report.schema import Report

_CODE_SUFFIXES = {".py", ".toml"}


def blank_report(options: Options, config: Path | None) -> Report:
    """A report with no runs yet."""
    commit, dirty = _describe_commit(options)
    return Report(
        verdict="error",
        runs=[],
        name=options.name,
        options=options.recorded(),
        command=command_for(options, config),
        commit=commit,
        dirty=dirty,
    )


def _describe_commit(options: Options) -> tuple[str | None, bool]:
    try:
        root = git.find_root(Path.cwd())
        commit = git.text(root, "rev-parse", "--verify", "HEAD")
        changed = git.changed_since(root, commit)
        untracked = git.names(root, "ls-files", "--others", "--exclude-standard")
    except (git.GitError, OSError):
        return None, False
    # Reports and other files that a run leaves behind must not make the next run's report differ.
    specs = " ".join(
        filter(
            None, [options.reference, options.baseline, options.candidate, options.shipped, options.inputs]
        )
    )
    return commit, any(PurePosixPath(name).name not in REPORT_FILES for name in changed) or any(
        (path.suffix in _CODE_SUFFIXES and "site-packages" not in path.parts)
        or (path.suffix and path.name in specs and not options.prepare)
        for path in map(PurePosixPath, untracked)
    )
