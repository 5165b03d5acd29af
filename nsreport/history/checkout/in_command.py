"""Isolates and audits each Python that `--prepare` starts in a checkout, as a worker there is.

Without this, a script that imports an editable install would build the head's model a second time.
"""

import atexit
import json
import os
import pickle
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from nsreport.history.checkout.audit import Audit
from nsreport.history.checkout.isolation import OWN_PACKAGE, isolate
from nsreport.history.checkout.tree import Checkout

# Python imports a module of this name as it starts, once installed packages are on its path.
_SITECUSTOMIZE = """\
import importlib.util, os, sys
if sys.version_info >= (3, 10):
    spec = importlib.util.spec_from_file_location("nsreport", {package!a})
    sys.modules["nsreport"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["nsreport"])
    from nsreport.history.checkout.in_command import start_audit
    start_audit(os.path.dirname(__file__))
"""


@dataclass(frozen=True)
class CommandAudit:
    """The parent's side. `folder` is empty at first."""

    checkout: Checkout
    folder: Path

    def environment(self, variables: dict[str, str]) -> dict[str, str]:
        (self.folder / "checkout.pickle").write_bytes(pickle.dumps(self.checkout))
        hook = _SITECUSTOMIZE.format(package=str(OWN_PACKAGE / "__init__.py"))
        (self.folder / "sitecustomize.py").write_text(hook, "ascii")
        moved = self.checkout.environment(variables)
        entries = filter(None, [str(self.folder), moved.get("PYTHONPATH")])
        return moved | {"PYTHONPATH": os.pathsep.join(entries)}

    def head_files(self) -> list[str]:
        return self._found("head")

    def shared_files(self) -> list[str]:
        return self._found("shared")

    def _found(self, key: str) -> list[str]:
        records = (json.loads(path.read_bytes()) for path in self.folder.glob("*.json"))
        return sorted({name for record in records for name in record[key]})


def start_audit(folder: str) -> None:
    """The side of a Python that the command started."""
    checkout = pickle.loads(Path(folder, "checkout.pickle").read_bytes())
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    # The environment's own, which this one has hidden.
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))
    atexit.register(_record, Audit(checkout), Path(folder))
    isolate(checkout)


def _record(audit: Audit, folder: Path) -> None:
    partial = folder / f"{os.urandom(8).hex()}.partial"
    partial.write_text(json.dumps({"head": audit.head_files(), "shared": audit.shared_files()}), "ascii")
    partial.replace(partial.with_suffix(".json"))
