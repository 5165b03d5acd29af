"""Takes secrets out of text. GitHub masks its own in a log, but not in an artifact or a comment."""

import base64
import html
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(API|ACCESS|PRIVATE|SECRET)KEY)S?\d*(_|$)"
    r"|(^|_)(KEYS?|PASS|PWD|PAT|AUTH|AUTHORIZATION|BEARER|JWT|SAS|SIG|SIGNATURE|HMAC|COOKIE|WEBHOOK|DSN)\d*(_|$)"
)
_HARMLESS_NAME = re.compile(
    r"(^|_)((BOS|EOS|PAD|UNK|SEP|CLS|MASK|MAX|NUM)_(NEW_)?TOKENS?|(SORT|CACHE|LABEL|PUBLIC)_KEY)$"
    r"|^GIT_CONFIG_KEY_|_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE|METHOD|MODE)$"
)
_SETTINGS = {"disabled", "optional", "required"}
# Each marks a secret by its place or its prefix.
_SECRET_PLACES = [
    re.compile(r"://[^\s/:@]*:(?!\d+/)(?P<secret>[^\s@]{1,500}(?:@[^\s@/]{1,500})*)@"),
    re.compile(r"https?://(?P<secret>[^\s/:@]{8,})(?::[^\s/@]*)?@"),
    re.compile(r"(?i)authorization['\"]?\s?[:=]\s?['\"]?(?:bearer|basic|token) (?P<secret>[\w.~+/=-]+)"),
    re.compile(r"\b(?P<secret>(?:gh[pousr]_|github_pat_)\w{30,}|hf_[A-Za-z0-9]{30,})"),
]
_URL_PARAMETER = re.compile(r"[?&;#](?P<name>[\w.-]{1,60})=(?P<secret>[^\s&;#'\"`<>)\]]+)")
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w%+/=-]{20,}")
# A message that was cut short may keep this much of a secret's start or end.
_FRAGMENT = 12
_LETTER = r"[\w+/=-]"
_ORDINARY_WORD = re.compile(r"[A-Za-z][a-z]{0,12}[.,:!?]?|--[a-z-]+|[\w./\\-]+\.[a-z][a-z0-9]{0,10}")


class Secrets:
    """Those of the environment, and `more`."""

    def __init__(self, more: Iterable[str] = ()) -> None:
        found = {*_in_variables(tuple(os.environ.items())), *_spellings(more)}
        self._short = {secret for secret in found if _is_short(secret)}
        self._longest_first = sorted(found - self._short, key=lambda secret: (-len(secret), secret))

    def mask(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, MASK)
        for secret in self._longest_first:
            if len(secret) > _FRAGMENT:
                text = _without_fragments(text, secret[:_FRAGMENT], secret[-_FRAGMENT:])
        places = [*_placed(text), *(match for secret in self._short for match in _after_a_name(secret, text))]
        hidden = {at for match in places for at in range(*match.span("secret"))}
        if not hidden:
            return text
        # Places may overlap, and each run of hidden letters gets one mask.
        return "".join(c if at not in hidden else MASK * (at - 1 not in hidden) for at, c in enumerate(text))


def mask(text: str) -> str:
    """Call it before the text is escaped or cut."""
    return Secrets().mask(text)


def named_in_command(command: str) -> list[str]:
    """What the command itself marks as secret, as in `--token X`, `PASSWORD=X` or a URL."""
    words = [part for word in _words(command) for part in (word, *word.split()[1:])]
    pairs = [(flag, value) for flag, value in pairwise(words) if not value.startswith("--")]
    named = [value for flag, value in pairs if flag.startswith("-") and _is_secret_name(flag)]
    for word in words:
        if (pair := re.fullmatch(r"(?s)([\w-]+)(?:=|: ?)(.+)", word)) and _is_secret_name(pair[1]):
            named.append(pair[2])
    return [value for value in [*named, *_placed_values(command)] if not _is_file(value)]


def possible_in_command(command: str) -> list[str]:
    """Any part may be a secret, but for plain words, flags, files and programs."""
    words = [word for word in _words(command) if not _is_ordinary(word)]
    parts = [part for word in words for part in re.split(r"""[\s=:/?&@,;'"(){}]+""", word)]
    parts += [word[2:] for word in words if re.match(r"-[A-Za-z]", word)]
    unbroken = [each for word in words for each in word.split()]
    return [*named_in_command(command), *(each for each in [*unbroken, *parts] if not _is_ordinary(each))]


@lru_cache(maxsize=1)
def _in_variables(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    named = [value for name, value in variables if _is_secret_name(name) and not _is_absolute_path(value)]
    return frozenset(_spellings([*named, *(each for _, text in variables for each in _placed_values(text))]))


def _is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).upper()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def _spellings(values: Iterable[str]) -> Iterator[str]:
    """Each value and each of its lines, as a program may have quoted or encoded it."""
    for value in {part.strip() for whole in values for part in (whole, *whole.splitlines())} - _SETTINGS:
        if _is_short(value):
            yield value
        else:
            data = value.encode(errors="backslashreplace")
            quoted = (repr(value), ascii(value), json.dumps(value), json.dumps(value, ensure_ascii=False))
            yield from (value, repr(data)[2:-1], html.escape(value), *(each[1:-1] for each in quoted))
            yield from (quote(data), quote(data, safe=""), quote_plus(data), base64.b64encode(data).decode())


def _is_short(value: str) -> bool:
    """Such as `true` or `8080`, which would be found in every text."""
    return len(value) < (8 if re.fullmatch(r"[A-Za-z]*|[\d.]*", value) else 6)


def _after_a_name(secret: str, text: str) -> list[re.Match[str]]:
    """As in `PIN_TOKEN=1234`, `--password 1234`, or the repr of an environment or a command."""
    if not secret or secret not in text:
        return []
    place = rf"(?<![\w-])(?=(?P<name>[\w-]{{1,60}})['\"=:, ]{{1,5}}(?P<secret>{re.escape(secret)})(?!\w))"
    return [match for match in re.finditer(place, text) if _is_secret_name(match["name"])]


def _placed(text: str) -> Iterator[re.Match[str]]:
    for place in _SECRET_PLACES:
        yield from place.finditer(text)
    for match in _URL_PARAMETER.finditer(text):
        if _is_secret_name(match["name"]) or _OPAQUE.fullmatch(match["secret"]):
            yield match


def _placed_values(text: str) -> list[str]:
    return [form for match in _placed(text) for form in (match["secret"], unquote(match["secret"]))]


def _without_fragments(text: str, start: str, end: str) -> str:
    """The whole word goes, or the mask's length would tell how much of a guess was right."""
    if start in text:
        text = re.sub(f"{re.escape(start)}{_LETTER}*", MASK, text)
    return re.sub(f"(?<!{_LETTER}){_LETTER}*{re.escape(end)}", MASK, text) if end in text else text


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    with suppress(ValueError):
        return list(lexer)
    return [word.strip("'\";") for word in command.split()]


def _is_ordinary(word: str) -> bool:
    return bool(_ORDINARY_WORD.fullmatch(word)) or _is_file(word)


def _is_file(word: str) -> bool:
    return os.path.exists(word) or shutil.which(word) is not None


def _is_absolute_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)
