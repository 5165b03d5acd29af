"""Reads and checks the values of single options. Each ValueError says what was expected."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, get_args

from nsreport.config.backends import ENGINES
from nsreport.errors import did_you_mean

_BACKENDS = (*ENGINES, *(f"{engine}:avx2" for engine in ENGINES))
_UNIT_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_LEAST_MEMORY = 1000
Role = Literal["values", "logits", "multilabel", "probabilities", "labels", "text", "detections", "embedding"]
_ROLES = (*get_args(Role), "ignore")
# Every recipe is in memory at once.
MOST_RECIPES = 16
_RECIPE_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,39}", re.ASCII)


def one_or_many(value: object) -> list[Any]:
    values = [value] if isinstance(value, str | int) else [] if value is None else value
    if not isinstance(values, list | tuple):
        raise ValueError("expected a string or a list of strings")
    # The outputs of a tuple are named by number.
    return [str(item) if type(item) is int else item for item in values]


def items_in(key: str, text: str) -> list[str]:
    """Of an option that repeats, as a workflow gives it: one on each line, or for names also in one line."""
    items = text.replace(",", " ").split() if key in ("backends", "model") else text.splitlines()
    return [item.strip() for item in items if item.strip()]


def check_text(value: object) -> None:
    for text in value if isinstance(value, tuple) else [value]:
        if isinstance(text, str) and not text.strip():
            raise ValueError("it is empty. Give a value, or leave the option out")
        if isinstance(text, str) and re.search(r"[\x00-\x1f\x7f]", text):
            raise ValueError("it holds a control character. In a path, write / for \\")


def parse_command(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("expected one string. For several commands, put each on a line of its own")
    lines = re.split(r"\r\n?|\n", value.strip())
    check_text(" ".join(lines).replace("\t", " "))
    return "\n".join(lines)


def parse_roles(value: object) -> dict[str, str]:
    roles = {}
    for name, word in _dotted(value) if isinstance(value, Mapping) else _pairs(value, str.rpartition):
        found = re.fullmatch(r"(\w+)(?::(-?\d{1,2}))?", str(word).lower().replace(" ", ""))
        if not name.strip() or not found or found[1] not in _ROLES:
            hint = did_you_mean(found[1] if found else "", _ROLES) if name.strip() else ""
            raise ValueError(f"expected NAME=ROLE, where ROLE is one of {', '.join(_ROLES)}.{hint}")
        if found[2] and found[1] not in ("logits", "probabilities"):
            raise ValueError("only `logits` and `probabilities` take a class axis")
        roles[name.strip()] = found[0]
    return roles


def parse_shard(value: object) -> tuple[int, int]:
    text = "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("expected I/N with I from 1 to N, such as `1/4`")
    return int(match[1]), int(match[2])


def parse_batch_count(value: object) -> object:
    text = str(value).strip().lower()
    if text != "all" and not (re.fullmatch(r"[0-9]{1,9}", text) and int(text)):
        raise ValueError("expected a number of batches from 1 up, or `all`")
    return text if text == "all" else int(text)


def parse_size(value: object) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if match:
        size: int = round(float(match[1]) * (1024 if match[3] else 1000) ** _UNIT_POWERS[match[2] or ""])
        # A small bare number is a forgotten unit.
        if size >= _LEAST_MEMORY:
            return size
    raise ValueError("expected a size with its unit, such as `2GB` or `512MiB`")


def parse_percent(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value.strip().removesuffix("%").strip() if isinstance(value, str) else value


def parse_share(value: object) -> object:
    """From 0 to 1, or a percentage with its sign."""
    number = parse_percent(value)
    return float(str(number)) / 100 if isinstance(value, str) and value.strip().endswith("%") else number


def parse_assignments(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping) and not all("=" in str(item) for item in one_or_many(value)):
        raise ValueError("expected KEY=VALUE, such as `max-drop=2`")
    return {key.replace("-", "_"): text for key, text in _pairs(value)}


def check_name(name: str) -> None:
    # The name goes into an HTML comment, which `--` would end, and into artifact names.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or "--" in name:
        raise ValueError(
            "expected up to 64 letters, digits, dots, underscores and single dashes, "
            "starting with a letter or digit, such as `resnet18-int8`"
        )


def check_ref(ref: str) -> None:
    if ref.startswith("-"):
        raise ValueError("expected a branch, tag or commit, such as `origin/main`")


def check_backends(backends: tuple[str, ...]) -> None:
    for backend in backends:
        if backend not in _BACKENDS:
            hint = did_you_mean(backend.lower(), _BACKENDS)
            if re.search(r"[,\s]", backend.strip()):
                hint = " For several, repeat `--backend` or write a list."
            raise ValueError(f"expected one of {', '.join(ENGINES)}, with or without `:avx2`.{hint}")
        if backends.count(backend) > 1:
            raise ValueError(f"`{backend}` is there twice. Name each backend once")


def parse_recipes(value: object) -> dict[str, str]:
    recipes: dict[str, str] = {}
    for name, spec in _pairs(value):
        if not isinstance(spec, str) or not spec.strip() or re.search(r"[\x00-\x1f\x7f]", spec):
            raise ValueError(
                "expected NAME=SPEC, such as `int4=models.py:int4`. In TOML, quote a name with a dot"
            )
        if not _RECIPE_NAME.fullmatch(name):
            raise ValueError("expected a name of up to 40 letters, digits, dots, dashes and underscores")
        if name in recipes or name == "candidate":
            raise ValueError(f"the name `{name}` is taken. Give each recipe a name of its own")
        recipes[name] = spec.strip()
    if len(recipes) > MOST_RECIPES:
        raise ValueError(f"expected at most {MOST_RECIPES} recipes")
    return recipes


def _pairs(
    value: object, split: Callable[[str, str], tuple[str, ...]] = str.partition
) -> list[tuple[str, Any]]:
    """Of a table, or of one or many NAME=VALUE."""
    pairs = (
        value.items() if isinstance(value, Mapping) else (split(str(k), "=")[::2] for k in one_or_many(value))
    )
    return [(str(name).strip(), item) for name, item in pairs]


def _dotted(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads the key `output.0` as a table in a table."""
    for key, value in table.items():
        name = f"{prefix}{key}"
        yield from _dotted(value, f"{name}.") if isinstance(value, Mapping) else [(name, value)]
