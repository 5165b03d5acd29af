"""`[models.NAME]`: several models in one configuration, each with the top-level keys as its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nsreport.config import values
from nsreport.config.options import Options
from nsreport.errors import ConfigError, did_you_mean
from nsreport.wording import listed

MOST_MODELS = 100
# These are of the one comment and the one folder.
RUN_KEYS = ("name", "out", "templates", "model")
_PREVIOUS_MODEL_KEYS = {"reference", "previous", "base_ref"}
_FILE_ENDINGS = (".", ".json", ".md", ".html")

Values = Mapping[str, object]


@dataclass(frozen=True)
class Configuration:
    run: Options
    """With several models, it has only the `RUN_KEYS`."""
    models: Mapping[str, Options | ConfigError] = field(default_factory=dict)
    """Those that were chosen; empty without tables. A mistake in one table leaves the others."""

    @property
    def by_name(self) -> Mapping[str, Options | ConfigError]:
        """The only model of a configuration without tables has the empty name."""
        return self.models or {"": self.run}

    @property
    def usable(self) -> list[Options]:
        return [each for each in self.by_name.values() if isinstance(each, Options)]

    def only_model(self) -> Options:
        (only, *others) = self.by_name.values()
        if others:
            raise ConfigError(f"Choose one of the models {listed(list(self.models), 8)} with `--model`.")
        if isinstance(only, ConfigError):
            raise only
        return only


def check_model_name(name: str) -> None:
    values.check_name(name)
    # Its folder lies beside the run's own files.
    if name.lower().endswith(_FILE_ENDINGS):
        raise ValueError("expected a name that does not end like a file's")


def choose_tables(tables: object, wanted: tuple[str, ...]) -> dict[str, Values]:
    """In the file's order."""
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ConfigError("`models` holds a table for each model. Write `[models.NAME]`, and its keys below.")
    if len(tables) > MOST_MODELS:
        raise ConfigError(
            f"There are {len(tables):,} models, and one configuration takes {MOST_MODELS}. Split it."
        )
    for name in tables:
        try:
            check_model_name(name)
        except ValueError as error:
            raise ConfigError(f"A model cannot be called {name[:200]!r}: {error}.") from None
        if sum(other.lower() == name.lower() for other in tables) > 1:
            raise ConfigError(
                f"The model `{name}` and another differ only in case, and would share a folder."
            )
    for name in wanted:
        if name not in tables:
            known = f"The models are {listed(list(tables), 8)}." if tables else "For a spec, use `candidate`."
            raise ConfigError(f"There is no table `[models.{name}]`. {known}{did_you_mean(name, tables)}")
    return {name: table for name, table in tables.items() if name in wanted or not wanted}


def for_model(name: str, top: Values, own: Values, flags: Values, run: Options) -> tuple[Values, Values]:
    """What the file says for one model, and what is laid over that."""
    if stray := [key for key in RUN_KEYS if key in own]:
        raise ConfigError(
            f"`{stray[0]}` is for all the models. Move it from `[models.{name}]` to the top level."
        )
    replaced = _PREVIOUS_MODEL_KEYS if _PREVIOUS_MODEL_KEYS & own.keys() else set()
    in_file = {**{key: value for key, value in top.items() if key not in replaced}, **own}
    # The Action gives `--base-ref` for all, also where one model names its previous model otherwise.
    has_other = "reference" in in_file or "previous" in in_file
    given = {key: value for key, value in flags.items() if not (key == "base_ref" and has_other)}
    return in_file, {**given, "model": name, "name": name, "out": str(Path(run.out, name))}
