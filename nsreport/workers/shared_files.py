"""What one run's workers leave for each other in its temporary folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from nsreport.report.schema import Inputs


@dataclass(frozen=True)
class SharedFiles:
    folder: Path

    @property
    def spool(self) -> Path:
        return self.folder / "spool"

    def results_folder(self, backend: str | None) -> Path:
        """The reference's results, from the head's worker for the base's."""
        folder = self.folder / f"results-{backend}".replace(":", "-")
        folder.mkdir(exist_ok=True)
        return folder

    def write_inputs(self, inputs: Inputs) -> None:
        """Marks the spool as whole."""
        partial = self.folder / "inputs.partial"
        partial.write_text(inputs.model_dump_json(), encoding="utf-8")
        partial.replace(self.folder / "inputs.json")

    def read_inputs(self) -> Inputs | None:
        path = self.folder / "inputs.json"
        return Inputs.model_validate_json(path.read_bytes()) if path.exists() else None

    def take_up_inputs(self, key: str) -> bool:
        """Says what the next inputs are, and brings them back if an earlier model had the same."""
        (self.folder / "inputs.key").write_text(key, "ascii")
        kept = self.folder / f"inputs-{key}"
        if not kept.exists():
            return False
        for name in ("spool", "inputs.json"):
            (kept / name).rename(self.folder / name)
        kept.rmdir()
        return True

    def set_aside(self) -> None:
        """Makes room for the next model."""
        if (self.folder / "inputs.json").exists():
            kept = self.folder / f"inputs-{(self.folder / 'inputs.key').read_text('ascii')}"
            kept.mkdir()
            for name in ("spool", "inputs.json"):
                (self.folder / name).rename(kept / name)
        for folder in (self.spool, *self.folder.glob("results-*")):
            shutil.rmtree(folder, ignore_errors=True)
