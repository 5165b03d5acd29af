"""Writes docs/options.md from the commands, the options and action.yml."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import yaml

from nsreport.cli import SUMMARIES, main
from nsreport.config.options import (
    ROWS,
    InputOptions,
    LimitOptions,
    Mark,
    MeasuringOptions,
    ModelOptions,
    Options,
    marked,
)
from nsreport.config.options.stages import CommonOptions

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/options.md"
STAGES = {
    "Models": ModelOptions.model_fields.keys() - CommonOptions.model_fields.keys(),
    "Inputs": InputOptions.model_fields.keys() - CommonOptions.model_fields.keys(),
    "Limits": LimitOptions.model_fields.keys() - CommonOptions.model_fields.keys(),
    "Outputs and layers": MeasuringOptions.model_fields.keys() - InputOptions.model_fields.keys(),
}


def page() -> str:
    context = click.Context(main)
    commands = {name: main.get_command(context, name) for name in SUMMARIES}
    blocks = [
        "# Commands and options",
        "<!-- Written by scripts/option_tables.py. Edit the code or action.yml, and run it again. -->",
        "## Commands",
        _table("Command", [(_usage(each), SUMMARIES[name]) for name, each in commands.items()]),
        "## Options of `build`",
        "Each is also a key of the [configuration](configuration.md). `noise` takes them all, and `tune` and "
        "`trace` those that their `--help` lists.",
        *_build_options(commands["build"]),
        "## Options of the other commands",
        _table("Option", [row for name in commands if name != "build" for row in _own_flags(commands[name])]),
        *_action(yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))),
        "## Keywords of `compare`",
        f"[`compare`](library.md) takes these options: {_listed(marked(Mark.COMPARE))}.",
    ]
    return "\n\n".join(blocks) + "\n"


def _build_options(build: click.Command) -> Iterator[str]:
    rest = Options.model_fields.keys() - set().union(*STAGES.values())
    for title, keys in (STAGES | {"The run": {*rest, "config"}}).items():
        yield f"### {title}"
        yield _table("Option", [(_flag(each), each.help) for each in build.params if each.name in keys])


def _own_flags(command: click.Command) -> Iterator[tuple[str, str]]:
    """One that `build` has too is described there."""
    flags = [each for each in command.params if isinstance(each, click.Option)]
    for each in flags:
        if each.name not in (*ROWS, "config"):
            yield f"{command.name} {_flag(each)}", each.help


def _action(action: dict) -> Iterator[str]:
    shared = [key.replace("_", "-") for key in marked(Mark.ACTION)]
    own = {name: each for name, each in action["inputs"].items() if name not in shared}
    yield "## Inputs of the Action"
    yield f"These are the options above, with one value on each line where they repeat: {_listed(shared)}."
    yield _table("Input", [(name, _described(each)) for name, each in own.items()])
    yield "## Outputs of the Action"
    yield _table("Output", [(name, _described(each)) for name, each in action["outputs"].items()])


def _usage(command: click.Command) -> str:
    arguments = [each.human_readable_name for each in command.params if isinstance(each, click.Argument)]
    return " ".join([command.name, *arguments])


def _flag(option: click.Option) -> str:
    value = "|".join(option.type.choices) if isinstance(option.type, click.Choice) else option.metavar
    return f"{option.opts[0]} {value or ''}".strip()


def _described(entry: dict) -> str:
    default = f" Default: `{entry['default']}`." if "default" in entry else ""
    return f"{entry['description']}.{default}"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = [(heading, "Meaning"), ("---", "---"), *((f"`{name}`", text) for name, text in rows)]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in cells)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
