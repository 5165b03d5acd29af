"""What stands for a shell command in a report, since any part of it may be a secret, and the way back."""

import hashlib
import re
from functools import cache
from pathlib import Path

from nsreport.config.file import load_options
from nsreport.config.options import ROWS, Options
from nsreport.errors import NsreportError, ReportError
from nsreport.masking import MASK, mask

_STAND_IN = re.compile(r"<command [0-9a-f]{6}>")


@cache
def withheld(command: str) -> str:
    """Equal for equal commands. The digest is slow and short, so that it is of little use for guessing."""
    if is_withheld(command):
        return command
    digest = hashlib.pbkdf2_hmac("sha256", command.encode(errors="backslashreplace"), b"nsreport", 100_000, 3)
    return f"<command {digest.hex()}>"


def is_withheld(command: str) -> bool:
    return _STAND_IN.fullmatch(command) is not None


def restored(recorded: Options, config: Path | None, prepare: str | None) -> Options:
    """A report's options, with what was masked taken from `prepare` or from its configuration file."""
    # What the base's own file says is read from it again.
    of_base = {k: v for k, v in recorded.base_options.items() if MASK not in v and not is_withheld(v)}
    recorded = recorded.replace(base_options=of_base)
    try:
        configured = load_options(config, {"model": recorded.model})
    except NsreportError:
        configured = Options()
    if prepare is None and recorded.prepare and is_withheld(recorded.prepare):
        if withheld(configured.prepare or "") != recorded.prepare:
            raise ReportError(
                "The report was built with a `prepare` command, whose text it withholds, and the "
                "configuration file here does not have it. Give it as `nsreport verify --prepare COMMAND`."
            )
        prepare = configured.prepare
    hidden = {
        key: getattr(configured, key) for key, value in recorded if key != "prepare" and MASK in str(value)
    }
    for key, value in hidden.items():
        if mask(str(value)) != str(getattr(recorded, key)):
            raise ReportError(
                f"The report's `--{ROWS[key].flag}` is `{getattr(recorded, key)}`, where {MASK} stands for a "
                f"secret. Put its whole value in the configuration file, as `{key.replace('_', '-')}`, "
                "and set the variables that the build had."
            )
    return recorded.replace(**hidden, prepare=prepare or recorded.prepare)
