"""Options from nsreport.toml or pyproject.toml, under the flags."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nsreport.config.model_tables import RUN_KEYS, Configuration, Values, choose_tables, for_model
from nsreport.config.options import ROWS, Options
from nsreport.config.options.checked import OptionError
from nsreport.config.relocation import relative, relocated
from nsreport.config.text_file import read_text_file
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
_IN_A_TABLE = (
    " Options go at the top of nsreport.toml, directly under `[tool.nsreport]`, or in `[models.NAME]`."
)
_KEEP_FLOAT = " That list is Python: make it the default of that parameter in the candidate's factory."


def load_options(config: Path | None, flags: Mapping[str, object], folder: Path = Path()) -> Options:
    """Where the file has several models: those of the one that the flag `model` names, or else the run's."""
    configuration = load_configuration(config, flags, folder)
    return configuration.only_model() if flags.get("model") else configuration.run


def load_configuration(
    config: Path | None, flags: Mapping[str, object], folder: Path = Path(), *, is_alone: bool = False
) -> Configuration:
    """The options of a run in `folder`, to which all paths are relative. None or () is no flag.

    With `is_alone` the run's flags are not at hand, and the file's limits may be for a metric that they name.
    """
    path = folder / config if config else find_config(folder)
    top = _read_table(path) if path else {}
    tables, where = top.pop("models", {}), f"`{relative(path, folder)}`" if path else ""
    home = path.parent if path else folder

    def read(table: Values, where: str) -> Values:
        return {key: relocated(key, value, home, folder) for key, value in _by_field(table, where).items()}

    from_file = read(top, where)
    given = {key: value for key, value in flags.items() if value not in (None, (), [])}
    from_flags = _by_field(given, _FLAGS)

    def of_the_run(values: Values) -> Values:
        return {key: value for key, value in values.items() if key in RUN_KEYS or not tables}

    run = _validated(of_the_run(from_file), of_the_run(from_flags), where, is_alone)
    models: dict[str, Options | ConfigError] = {}
    for name, table in choose_tables(tables, run.model).items():
        try:
            own = read(table, f"`[models.{name}]` of {where}")
            models[name] = _validated(*for_model(name, from_file, own, from_flags, run), where, is_alone)
        except ConfigError as error:
            models[name] = error
    return Configuration(run, models)


def _validated(from_file: Values, from_flags: Values, where: str, is_alone: bool) -> Options:
    values = {**from_file, **from_flags}
    if is_alone and values.keys() & {"min_metric", "max_metric_drop"}:
        values["metric"] = values.get("metric") or "--metric"
    try:
        options = Options.model_validate(values)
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
            word = key.lower().replace("_", "-")
            hint = _IN_A_TABLE if isinstance(value, dict) else did_you_mean(word, _SPELLINGS)
            hint = _KEEP_FLOAT if word == "keep-float" else hint
            raise ConfigError(f"Unknown key `{key}` in {where}.{hint}")
        if field == "base_options" and where != _FLAGS:
            raise ConfigError(
                f"`{key}` in {where} would let a change set its base's limits. Give it as a flag."
            )
        if field in values:
            raise ConfigError(f"`{key}` is set twice in {where}, under two spellings. Keep one.")
        values[field] = value
    return values
