"""Another commit's configuration: how it is built, the limits that it had, and how the head alters them."""

import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nsreport import git
from nsreport.config.file import find_config, load_configuration
from nsreport.config.options import Mark, Options, marked
from nsreport.config.stored import stored_paths
from nsreport.config.withheld import withheld
from nsreport.errors import ConfigError, NsreportError
from nsreport.history.checkout.tree import Checkout, check_out
from nsreport.report.schema import SettingChange

_Models = Mapping[str, Options | ConfigError]
# They say what is compared with what, and so hold for the whole run.
_OF_THE_RUN = {"model", "reference", "base_ref", "previous", "anchor", "shard"}
OWN_KEYS = [
    key for key in dict.fromkeys([*marked(Mark.GATE), *marked(Mark.AT_BASE)]) if key not in _OF_THE_RUN
]


@dataclass(frozen=True)
class _TwoVersions:
    base: Options | None
    head: Options
    removed: list[str]
    """The models that only the base gates."""
    has_file: bool


def held_to_the_base(options: Options, config: Path | None, commit: str | None) -> Options:
    """With `base_options` complete. Until the change is accepted, the run covers all that the base's did."""
    if commit and _has_other_files(commit, config):
        with tempfile.TemporaryDirectory(prefix="nsreport-") as folder, suppress(git.GitError):
            checkout = check_out(commit, Path(folder).resolve(), time.time())
            options = with_base(options, options_at(checkout, options, config, options.base_options))
    elif options.base_options:
        in_file = _in_the_heads_file(options, config)
        options = with_base(options, _rebased(options, in_file, in_file, options.base_options))
    base = options.at_base()
    if options.is_accepted or base is options:
        return options
    counts = [each.max_samples for each in (options, base)]
    backends = list(dict.fromkeys([*options.backends, *base.backends])) if options.backends else base.backends
    return options.replace(
        max_samples=None if None in counts else max(filter(None, counts)), backends=backends
    )


def options_at(
    checkout: Checkout, options: Options, config: Path | None, given: Mapping[str, str] | None = None
) -> Options:
    """This run's flags over the commit's own file. `given` are the flags that the commit had otherwise."""
    versions = None
    with suppress(NsreportError):  # the change of the gate tells of a file that cannot be read
        versions = _configurations(checkout, options, config)
    if versions is None or versions.base is None:
        return _rebased(options, Options(), Options(), given or {})
    found = _rebased(options, versions.base, versions.head, given or {})
    # A commit that names no models had no gate, and is built as the head is.
    return found if found.candidate and found.baseline else options.replace(base_options={})


def _rebased(options: Options, base: Options, head: Options, given: Mapping[str, str]) -> Options:
    """A value that is the head's file's is no flag."""
    base = base.replace(baseline=base.reference) if base.reference and not head.reference else base
    keys = [key for key in OWN_KEYS if getattr(options, key) == getattr(head, key)]
    texts = {key: base.as_text(key) for key in keys} | {
        key: text or (base.as_text(key) if key in OWN_KEYS else "") for key, text in given.items()
    }
    return options.replace(base_options=texts).at_base()


def with_base(options: Options, base: Options) -> Options:
    """What was given for the base stays, since its file may say otherwise when the report is verified."""
    keys = (k for k in OWN_KEYS if k in options.base_options or getattr(base, k) != getattr(options, k))
    return options.replace(base_options={key: base.as_text(key) for key in keys})


def _has_other_files(commit: str, config: Path | None) -> bool:
    """Most changes leave the configuration alone, and then need no checkout before the head has run."""
    names = {"nsreport.toml", "pyproject.toml", config.name if config else ""}
    with suppress(git.GitError):
        root = git.find_root(Path.cwd())
        changed = [
            *git.changed_since(root, commit),
            *git.names(Path.cwd(), "ls-files", "--others", "--", *filter(None, names)),
        ]
        return any(Path(name).name in names for name in changed)
    return False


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
        if (at_base := checkout.counterpart(path)) and at_base in changed and at_base.exists()
    ]


def _configurations(checkout: Checkout, options: Options, config: Path | None) -> _TwoVersions | None:
    """File against file, without this run's flags. None if the head's is no version of the commit's."""
    folder = checkout.working_folder
    base_config = checkout.counterpart(config) if config else None
    if config and base_config is None:
        return None
    if base_config is None or not base_config.exists():
        base_config, usual = find_config(folder), find_config(Path())
        if config and base_config and usual and usual.resolve() != config.resolve():
            return None  # a second configuration is a gate of its own, and the first still stands
    after = load_configuration(config, {}, is_alone=True).by_name
    before = load_configuration(base_config, {}, folder, is_alone=True).by_name
    head = _in_the_heads_file(options, config)
    base = before.get(_earlier_name("".join(options.model), head, before, after))
    if isinstance(base, ConfigError):
        raise base
    was = {_earlier_name(name, each, before, after) for name, each in after.items()}
    gated = {name: name or each.candidate for name, each in before.items() if isinstance(each, Options)}
    removed = [label for name, label in gated.items() if label and name not in was]
    return _TwoVersions(base, head, removed, has_file=base_config is not None)


def _in_the_heads_file(options: Options, config: Path | None) -> Options:
    configuration = load_configuration(config, {"model": options.model}, is_alone=True)
    return configuration.only_model() if options.model else configuration.run


def _in_the_configuration(
    checkout: Checkout, options: Options, config: Path | None, is_new: bool
) -> list[SettingChange]:
    try:
        versions = _configurations(checkout, options, config)
    except NsreportError:
        return _compare_unreadable(checkout, config or find_config(Path()))
    if versions is None or (is_new and not versions.has_file):
        return []
    keys = (key for key in marked(Mark.GATE) if key != "model")
    return [
        *(changed_options(versions.base, versions.head, keys) if versions.base else ()),
        *(SettingChange(what=f"model {k}", before="gated", after="not gated") for k in versions.removed),
    ]


def _earlier_name(name: str, options: Options | ConfigError, before: _Models, after: _Models) -> str:
    """A model that was renamed, or moved into or out of a table, is known by its candidate."""
    if name in before or isinstance(options, ConfigError):
        return name
    gone = {old: each for old, each in before.items() if old not in after and isinstance(each, Options)}
    return next((old for old, each in gone.items() if each.candidate == options.candidate), name)


def _compare_unreadable(checkout: Checkout, config: Path | None) -> list[SettingChange]:
    """A file may be broken at the base."""
    path = config or Path("nsreport.toml")
    is_changed = checkout.counterpart(path) in {checkout.folder / name for name in checkout.changed}
    return [SettingChange(what=path.name, before="not readable", after="changed")] if is_changed else []


def _shown(options: Options, key: str) -> str:
    words = options.as_words(key)
    return ", ".join(map(withheld, words) if key in marked(Mark.COMMAND) else sorted(words)) or "not set"
