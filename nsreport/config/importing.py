"""Imports the user's code, once a process, and the packages of the extras."""

import hashlib
import importlib
import importlib.util
import json
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

from nsreport.config.specs import CodeSpec
from nsreport.errors import NsreportError, SpecError, describe_user_error, did_you_mean, first_line


class SpecNotFound(SpecError):
    """The file, module or name that a spec gives does not exist."""


@contextmanager
def running_user_code(what: str, error: type[NsreportError] = SpecError) -> Iterator[None]:
    """Turns what the user's code raises, `sys.exit` included, into `error` with the user's frames."""
    try:
        yield
    except (Exception, SystemExit) as problem:
        raise error(f"{what} failed:\n{describe_user_error(problem)}") from problem


def existing_path(text: str, error: type[NsreportError] = SpecNotFound) -> Path:
    path = Path(os.path.expanduser(text))
    if os.path.exists(path):
        return path
    neighbours = os.listdir(path.parent) if os.path.isdir(path.parent) else []
    hint = did_you_mean(path.name, neighbours)
    if ":" in path.name or not (hint or path.suffix):
        hint = " A spec is `file.py:name`, `package.module:name`, a saved file or `hf:NAME`."
    raise error(f"`{text}` does not exist.{hint}")


def import_object(spec: CodeSpec) -> object:
    importlib.invalidate_caches()
    found: object = _import_file(existing_path(spec.source)) if spec.is_file else _import_module(spec.source)
    for part in spec.name.split("."):
        with running_user_code(f"Reading `{spec}`"):
            exists = hasattr(found, part)
        if not exists:
            hint = did_you_mean(part, [name for name in dir(found) if not name.startswith("_")])
            raise SpecNotFound(f"`{spec.source}` has no `{spec.name}`.{hint}")
        found = getattr(found, part)
    return found


def import_extra(module: str, error: type[NsreportError], extra: str = "") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as problem:
        package = module.partition(".")[0]
        wanted = f"'nsreport[{extra}]'" if extra else package
        raise error(f"This needs {package} ({first_line(problem)}). Run `pip install {wanted}`.") from problem


def search_working_directory() -> None:
    _search_first(Path.cwd())


def is_installed(path: str) -> bool:
    """In the standard library or beside it, where no commit has a version of its own."""
    is_beside = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return is_beside or Path(path).is_relative_to(Path(os.__file__).parent)


def installed_from_folders() -> dict[str, Path]:
    """The top-level modules that `pip install .` has copied, each with the folder of its project."""
    from importlib.metadata import distributions
    from urllib.request import url2pathname

    found: dict[str, Path] = {}
    for distribution in distributions():
        record = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "dir_info" in record and not record["dir_info"].get("editable"):
            tops = {file.parts[0] for file in distribution.files or [] if file.suffix == ".py"} - {".."}
            project = Path(url2pathname(urlsplit(record["url"]).path)).resolve()
            found |= {top.removesuffix(".py"): project for top in tops}
    return found


def _import_module(name: str) -> ModuleType:
    search_working_directory()
    try:
        with running_user_code(f"Importing `{name}`"):
            return importlib.import_module(name)
    except SpecError as error:
        missing = error.__cause__.name if isinstance(error.__cause__, ModuleNotFoundError) else None
        if not missing or not f"{name}.".startswith(f"{missing}."):
            raise
    parent, _, child = missing.rpartition(".")
    folders = getattr(sys.modules.get(parent), "__path__", []) if parent else [os.getcwd()]
    hint = did_you_mean(child, [module.name for module in pkgutil.iter_modules(folders)])
    raise SpecNotFound(f"There is no module `{missing}`, installed or in the working directory.{hint}")


def _import_file(shown: Path) -> ModuleType:
    path = shown.resolve()
    root, name = importable_name(path)
    if path.name != "__init__.py":
        _search_first(path.parent)
    for folder in (root, Path.cwd()):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    for module in list(sys.modules.values()):
        # Read from the module's own dictionary, since lazy modules import on any attribute.
        file = vars(module).get("__file__") if issubclass(type(module), ModuleType) else None
        if isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path:
            return module
    with running_user_code(f"Importing `{shown.as_posix()}`"):
        if _leads_to(name, root):
            module = importlib.import_module(name)
            if module.__file__ and Path(module.__file__).resolve() == path:
                return module
        return _execute_under_unique_name(path)


def importable_name(path: Path) -> tuple[Path, str]:
    """The folder above the file's outermost package, and the file's dotted name from there."""
    root, parts = path.parent, [] if path.name == "__init__.py" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts)


def _leads_to(name: str, root: Path) -> bool:
    """Whether `import name` would look in `root`, and not find another module of that name."""
    top = name.partition(".")[0]
    try:
        found = importlib.util.find_spec(top) if top else None
    except ValueError:
        return False
    origins = (root / f"{top}.py", root / top / "__init__.py")
    return bool(found and found.origin and Path(found.origin).resolve() in origins)


def _execute_under_unique_name(path: Path) -> ModuleType:
    name = f"_nsreport_spec_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_first(folder: Path) -> None:
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
