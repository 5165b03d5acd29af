"""Options from nsreport.toml or pyproject.toml, under the flags."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nsreport.config.model_tables import RUN_KEYS, Configuration, Values, choose_tables, for_model
from nsreport.config.options import ROWS, OptionError, Options
from nsreport.config.options.row import Mark
from nsreport.config.specs import CodeSpec, PathSpec, parse_spec
from nsreport.config.stored import names_a_report
from nsreport.config.text_file import read_text_file
from nsreport.config.values import parse_recipes
from nsreport.errors import ConfigError, did_you_mean
from nsreport.masking import Secrets, possible_in_command

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SPELLINGS = {
    word: key for key, row in ROWS.items() for word in (key.replace("_", "-"), row.flag, row.alias) if word
}
_LIMIT_MB = 1
_FLAGS = "the flags"


def load_options(config: Path | None, flags: Mapping[str, object], folder: Path = Path()) -> Options:
    """Where the file has several models: those of the one that the flag `model` names, or else the run's."""
    configuration = load_configuration(config, flags, folder)
    return configuration.only_model() if flags.get("model") else configuration.run


def load_configuration(
    config: Path | None, flags: Mapping[str, object], folder: Path = Path()
) -> Configuration:
    """The options of a run in `folder`, to which all paths are relative. None or () is no flag."""
    path = folder / config if config else find_config(folder)
    top = _read_table(path) if path else {}
    tables, where = top.pop("models", {}), f"`{_relative(path, folder)}`" if path else ""
    home = path.parent if path else folder
    from_file = _relocated(_by_field(top, where), home, folder)
    given = {key: value for key, value in flags.items() if value not in (None, (), [])}
    from_flags = _by_field(given, _FLAGS)
    of_the_run = (
        {k: v for k, v in each.items() if k in RUN_KEYS or not tables} for each in (from_file, from_flags)
    )
    run = _validated(next(of_the_run), next(of_the_run), where)
    models: dict[str, Options | ConfigError] = {}
    for name, table in choose_tables(tables, run.model).items():
        try:
            own = _relocated(_by_field(table, f"`[models.{name}]` of {where}"), home, folder)
            models[name] = _validated(*for_model(name, from_file, own, from_flags, run), where)
        except ConfigError as error:
            models[name] = error
    return Configuration(run, models)


def load_file_options(
    config: Path | None, flags: Mapping[str, object], folder: Path = Path()
) -> Configuration:
    """What the file says apart from a run's flags. Its limits may be for a metric that only a flag names."""
    with_metric = {**flags, "metric": "--metric"}
    try:
        plain = load_configuration(config, flags, folder)
    except ConfigError:
        return load_configuration(config, with_metric, folder)
    if len(plain.usable) == len(plain.by_name):
        return plain
    retried = load_configuration(config, with_metric, folder).models
    usable = {name: each for name, each in plain.models.items() if isinstance(each, Options)}
    return Configuration(plain.run, {**retried, **usable})


def _validated(from_file: Values, from_flags: Values, where: str) -> Options:
    try:
        options = Options.model_validate({**from_file, **from_flags})
    except OptionError as error:
        if (from_file.keys() - from_flags.keys()) & set(error.keys):
            raise ConfigError(f"{error}\nThe options were read from {where}.") from None
        raise
    if from_file.get("accept_drop") and from_flags.get("accept_drop"):
        # A value that the file repeats is taken for the file's, which counts only once the base has it too.
        return options.replace(base_options={**options.base_options, "accept_drop": "true"})
    return options


def find_config(folder: Path) -> Path | None:
    """nsreport.toml, or else a pyproject.toml that has `[tool.nsreport]`."""
    own, shared = folder / "nsreport.toml", folder / "pyproject.toml"
    if own.is_file():
        return own
    # A pyproject.toml that does not mention us is none of our business, even if it is broken.
    if shared.is_file() and b"nsreport" in shared.read_bytes().replace(b"\0", b""):
        return shared if _tool_table(_read_toml(shared)) is not None else None
    return None


def config_notes(config: Path | None) -> tuple[str, ...]:
    """What was assumed in reading the configuration of a run in this folder."""
    path = config or find_config(Path())
    return read_text_file(path, limit_mb=_LIMIT_MB, error=ConfigError).notes if path else ()


def _read_table(path: Path) -> dict[str, object]:
    document = _read_toml(path)
    table = _tool_table(document)
    if path.name == "pyproject.toml":
        if table is None:
            raise ConfigError(f"`{path}` has no `[tool.nsreport]` table. Put the options in one.")
    elif table is None:
        table = document
    elif strays := sorted(document.keys() - {"tool", "project", "build-system"}):
        raise ConfigError(f"`{strays[0]}` in `{path}` is outside `[tool.nsreport]`. Move it into that table.")
    if not isinstance(table, dict):
        raise ConfigError(f"`tool.nsreport` in `{path}` is not a table. Write `[tool.nsreport]`.")
    return table


def _relocated(values: dict[str, object], home: Path, folder: Path) -> dict[str, object]:
    for key, value in values.items():
        if Mark.COMMAND in ROWS[key].marks and isinstance(value, str) and value.strip():
            values[key] = _starting_in(home, folder) + value.strip()
        elif key == "anchor" and isinstance(value, str) and value and names_a_report(value, home):
            values[key] = _relocate("previous", value.replace("\\", "/"), home, folder)
        elif key == "recipes":
            with suppress(ValueError):  # the option's own check explains it
                specs = parse_recipes(value).items()
                values[key] = {n: _relocate(key, s.replace("\\", "/"), home, folder) for n, s in specs}
        elif ROWS[key].marks & (Mark.SPEC | Mark.PATH):
            moved = [
                _relocate(key, item.replace("\\", "/"), home, folder)
                if isinstance(item, str) and item.strip()
                else item
                for item in (value if isinstance(value, list) else [value])
            ]
            values[key] = moved if isinstance(value, list) else moved[0]
    return values


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text_file(path, limit_mb=_LIMIT_MB, error=ConfigError).text
    try:
        document: dict[str, Any] = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n")[: int(number[1])] if number else [""]
        line = lines[-1].strip()
        hint = "\nIn a path, write / for \\." if "\\" in line else ""
        if re.search(r"[\xa0\u2018-\u201f]", line):
            hint = "\nThe line has a no-break space or curly quotes. Type plain ones."
        keys = [key for key in re.findall(r"(?m)^\W*(\w+)\W*=", "\n".join(lines)) if key in ROWS]
        shown = Secrets(possible_in_command(line) if keys[-1:] == ["prepare"] else ()).mask(line)[:200]
        raise ConfigError(f"`{path}` is not valid TOML: {error}.\n  {shown}{hint}".strip()) from None
    return document


def _tool_table(document: Mapping[str, Any]) -> object:
    tools = document.get("tool")
    return tools.get("nsreport") if isinstance(tools, dict) else None


def _by_field(table: Mapping[str, object], where: str) -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in table.items():
        field = _SPELLINGS.get(key.replace("_", "-"))
        if field is None:
            hint = did_you_mean(key.lower().replace("_", "-"), _SPELLINGS)
            if isinstance(value, dict):
                hint = " Options go at the top of nsreport.toml, directly under `[tool.nsreport]`, "
                hint += "or in `[models.NAME]`."
            elif key.replace("-", "_") == "keep_float":
                hint = (
                    " That list is Python: make it the default of that parameter in the candidate's factory."
                )
            raise ConfigError(f"Unknown key `{key}` in {where}.{hint}")
        if field == "base_options" and where != _FLAGS:
            raise ConfigError(
                f"`{key}` in {where} would let a change set its base's limits. Give it as a flag."
            )
        if field in values:
            raise ConfigError(f"`{key}` is set twice in {where}, under two spellings. Keep one.")
        values[field] = value
    return values


def _relocate(key: str, value: str, home: Path, folder: Path) -> str:
    """A value written for the configuration's folder, `home`, as it reads from `folder`."""
    if home.resolve() == folder.resolve():
        return value

    def move(path: str) -> str:
        return path if os.path.isabs(path) or path.startswith("~") else _relative(home / path, folder)

    spec = PathSpec(value) if Mark.PATH in ROWS[key].marks else parse_spec(value)
    if isinstance(spec, CodeSpec):
        source = spec.source if spec.is_file else _module_file(spec.source, home)
        return str(
            CodeSpec(move(source) if source else spec.source, spec.name, spec.weights and move(spec.weights))
        )
    is_hub_name = Mark.HUB_NAME in ROWS[key].marks and not os.path.exists(home / value)
    return move(value) if isinstance(spec, PathSpec) and not is_hub_name else value


def _starting_in(home: Path, folder: Path) -> str:
    """What goes before a command, so that it runs in the configuration's folder."""
    if home.resolve() == folder.resolve():
        return ""
    path = _relative(home.resolve(), folder)
    if sys.platform == "win32":
        return f"cd /d {subprocess.list2cmdline([os.path.normpath(path)])} && "
    return f"cd {shlex.quote(path)}; "


def _module_file(module: str, home: Path) -> str | None:
    stem = module.replace(".", "/")
    return next((file for file in (f"{stem}/__init__.py", f"{stem}.py") if (home / file).is_file()), None)


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    except ValueError:  # On another drive.
        return path.as_posix()
