"""How a change alters its own gate in the configuration file."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from nsreport.base.checkout import Checkout
from nsreport.config.file import find_config, load_configuration, load_options
from nsreport.config.options import Options, marked
from nsreport.config.row import Mark
from nsreport.config.stored import stored_paths
from nsreport.errors import ConfigError, NsreportError
from nsreport.report.schema import SettingChange

_Models = Mapping[str, Options | ConfigError]


def gate_changes(
    checkout: Checkout, options: Options, config: Path | None, is_new: bool
) -> list[SettingChange]:
    return [*_in_the_configuration(checkout, options, config, is_new), *_replaced_reports(checkout, options)]


def changed_options(before: Options, after: Options, keys: Iterable[str]) -> list[SettingChange]:
    return [
        SettingChange(what=key.replace("_", "-"), before=_shown(before, key), after=_shown(after, key))
        for key in keys
        if _shown(before, key) != _shown(after, key)
    ]


def _replaced_reports(checkout: Checkout, options: Options) -> list[SettingChange]:
    """A change that commits a new stored report is judged against itself."""
    changed = {checkout.folder / name for name in checkout.changed}
    return [
        SettingChange(what=path.as_posix(), before="the base's report", after="another")
        for path in stored_paths(options)
        if (theirs := checkout.counterpart(path)) and theirs in changed and theirs.exists()
    ]


def _in_the_configuration(
    checkout: Checkout, options: Options, config: Path | None, is_new: bool
) -> list[SettingChange]:
    """File against file: the flags of this run say nothing about the flags that the base ran with."""
    folder = checkout.working_folder
    base_config = checkout.counterpart(config) if config else None
    if config and base_config is None:
        return []
    try:
        after = load_configuration(config, {}).by_name
        ours = load_options(config, {"model": options.model})
        if base_config is None or not base_config.exists():
            base_config = find_config(folder)
            usual = find_config(Path())
            if config and base_config and usual and usual.resolve() != config.resolve():
                # A second configuration is a gate of its own, and the first still stands.
                return []
        if base_config is None and is_new:
            return []
        before = load_configuration(base_config, {}, folder).by_name
        was = {name: _earlier_name(name, each, before, after) for name, each in after.items()}
        theirs = before.get(_earlier_name("".join(options.model), ours, before, after))
        if isinstance(theirs, ConfigError):
            raise theirs
    except NsreportError:
        return _compare_unreadable(checkout, config or find_config(Path()))
    gated = {name: name or each.candidate for name, each in before.items() if isinstance(each, Options)}
    removed = [label for name, label in gated.items() if label and name not in was.values()]
    return [
        *(
            changed_options(theirs, ours, (key for key in marked(Mark.GATE) if key != "model"))
            if theirs
            else ()
        ),
        *(SettingChange(what=f"model {label}", before="gated", after="not gated") for label in removed),
    ]


def _earlier_name(name: str, options: Options | ConfigError, before: _Models, after: _Models) -> str:
    """A model that was renamed, or moved into or out of a table, is known by its candidate."""
    if name in before or isinstance(options, ConfigError):
        return name
    gone = {old: each for old, each in before.items() if old not in after and isinstance(each, Options)}
    return next((old for old, each in gone.items() if each.candidate == options.candidate), name)


def _compare_unreadable(checkout: Checkout, config: Path | None) -> list[SettingChange]:
    """A file may be broken at the base, or be valid only together with flags."""
    path = config or Path("nsreport.toml")
    is_changed = checkout.counterpart(path) in {checkout.folder / name for name in checkout.changed}
    return [SettingChange(what=path.name, before="not readable", after="changed")] if is_changed else []


def _shown(options: Options, key: str) -> str:
    value = getattr(options, key)
    if value in (None, (), {}):
        return "not set"
    if isinstance(value, dict):
        value = tuple(f"{name}={role}" for name, role in value.items())
    if isinstance(value, tuple):
        return "{}/{}".format(*value) if key == "shard" else ", ".join(sorted(value))
    return str(value).lower() if isinstance(value, bool) else re.sub(r"^(-?\d+)\.0$", r"\1", str(value))
