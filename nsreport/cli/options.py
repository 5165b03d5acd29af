"""A flag for each field of `Options`. A flag that is not given leaves the configuration's value alone."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from nsreport.cli import PATH
from nsreport.config.file import load_configuration
from nsreport.config.model_tables import Configuration
from nsreport.config.options import ROWS, Mark, Options, marked


def option_flags(mark: Mark | None = None) -> Callable[[click.Command], click.Command]:
    """Adds `--config` to a command, and the flags of the options with this mark, or of all."""

    def decorate(command: click.Command) -> click.Command:
        command.params += map(_flag, marked(mark) if mark else ROWS)
        text = "Default: nsreport.toml or pyproject.toml."
        return click.option("--config", metavar="FILE", help=text, type=PATH)(command)

    return decorate


def read_configuration(flags: Mapping[str, Any]) -> Configuration:
    """The configuration file's options under the values that click parsed for `option_flags`."""
    given = dict(flags)
    return load_configuration(given.pop("config", None), given)


def read_options(flags: Mapping[str, Any]) -> Options:
    """For a command that works on one model."""
    return read_configuration(flags).only_model()


def _flag(key: str) -> click.Option:
    row, default = ROWS[key], Options.model_fields[key].default
    if row.kind is bool:
        return click.Option([f"--{row.flag}/--no-{row.flag}", key], default=None, help=row.help)
    names = [f"--{row.flag}", key]
    if row.kind is tuple:
        return click.Option(names, metavar=row.metavar, multiple=True, help=f"{row.help} Repeatable.")
    text = row.help if default is None else f"{row.help} Default: {default}."
    return click.Option(names, metavar=row.metavar, type=row.kind, help=text)
