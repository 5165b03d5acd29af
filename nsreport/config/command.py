"""The command line that gives a run's options."""

from collections.abc import Sequence
from pathlib import Path

from nsreport.config.file import load_options
from nsreport.config.options import ROWS, Options
from nsreport.errors import NsreportError


def command_for(options: Options, config: Path | None) -> list[str]:
    """Names every option that differs from its default or from the configuration file."""
    try:
        configured = load_options(config, {"model": options.model})
    except NsreportError:
        configured = options
    else:
        # These are left to the file. A report withholds the one's text, and the other accepts more as a flag.
        for key in ("prepare", "accept_drop"):
            if getattr(options, key) == getattr(configured, key):
                unset = {key: Options.model_fields[key].default}
                options, configured = options.replace(**unset), configured.replace(**unset)
    words = ["nsreport", "build", *(["--config", config.as_posix()] if config else [])]
    for key, field in Options.model_fields.items():
        value = getattr(options, key)
        is_given_otherwise = key in ("out", "backends", "shard") or (key == "name" and options.model)
        if not is_given_otherwise and not field.default == value == getattr(configured, key):
            words += _flags(options, key)
    return [*words, *_flags(options, "backends"), *_flags(options, "shard")]


def command_for_whole(command: Sequence[str], backends: Sequence[str]) -> list[str]:
    """A matrix job's command, turned into that of one run over all batches and these backends."""
    words = list(command)
    while len(words) >= 2 and words[-2] in ("--backend", "--shard"):
        del words[-2:]
    return [*words, *(word for backend in backends for word in ("--backend", backend))] if words else []


def _flags(options: Options, key: str) -> list[str]:
    row = ROWS[key]
    if row.kind is bool:
        return [f"--{row.flag}" if getattr(options, key) else f"--no-{row.flag}"]
    return [word for value in options.as_words(key) for word in (f"--{row.flag}", value)]


def config_in(command: Sequence[str]) -> Path | None:
    return Path(command[3]) if list(command[2:3]) == ["--config"] and command[3:] else None
