"""Reads `--recipe NAME=SPEC`, or the table of that name."""

import re
from collections.abc import Mapping

# Every recipe is in memory at once.
MOST_RECIPES = 16
_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,39}", re.ASCII)


def parse_recipes(value: object) -> dict[str, str]:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, Mapping):
        pairs = [(str(name), spec) for name, spec in items.items()]
    elif isinstance(items, list | tuple):
        pairs = [str(item).partition("=")[::2] for item in items]
    else:
        raise ValueError("expected NAME=SPEC, or a table from names to specs")
    recipes: dict[str, str] = {}
    for name, spec in ((name.strip(), spec) for name, spec in pairs):
        if not isinstance(spec, str) or not spec.strip() or re.search(r"[\x00-\x1f\x7f]", spec):
            raise ValueError(
                "expected NAME=SPEC, such as `int4=models.py:int4`. In TOML, quote a name with a dot"
            )
        if not _NAME.fullmatch(name):
            raise ValueError("expected a name of up to 40 letters, digits, dots, dashes and underscores")
        if name in recipes or name == "candidate":
            raise ValueError(f"the name `{name}` is taken. Give each recipe a name of its own")
        recipes[name] = spec.strip()
    if len(recipes) > MOST_RECIPES:
        raise ValueError(f"expected at most {MOST_RECIPES} recipes")
    return recipes
