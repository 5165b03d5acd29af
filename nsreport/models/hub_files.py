"""`hf:OWNER/REPOSITORY/PATH`: a saved file or a folder of a repository on the Hub."""

from contextlib import suppress
from pathlib import Path

from nsreport.config.importing import import_extra
from nsreport.errors import SpecError, explaining
from nsreport.runtimes.graphs.parts import companions
from nsreport.runtimes.registry import runtime_of


def saved_path(name: str, revision: str | None) -> Path | None:
    """None if it names a whole repository. A file comes with the others that its model needs."""
    if Path(name).exists():
        return Path(name)
    if name.count("/") < 2 or name.startswith((".", "/", "~")):
        return None
    hub = import_extra("huggingface_hub", SpecError)
    owner, repository, inner = name.rstrip("/").split("/", 2)
    source = {"repo_id": f"{owner}/{repository}", "revision": revision}
    advice = "Check the names of the repository and of the file."
    with explaining(SpecError, f"`hf:{name}` cannot be downloaded", advice):
        if not Path(inner).suffix:
            path = Path(hub.snapshot_download(**source, allow_patterns=f"{inner}/*"), inner)
            return path.resolve(strict=True)
        path = Path(hub.hf_hub_download(**source, filename=inner))
        root = path.parents[inner.count("/")]

        def fetch(file: Path) -> None:
            with suppress(hub.errors.EntryNotFoundError):  # the runtime says what it misses
                hub.hf_hub_download(**source, filename=file.relative_to(root).as_posix())

        if runtime := runtime_of(path):
            for file in (path, *companions(path).values()):
                fetch(file)
                for data in runtime.data_files(file) if file.exists() else ():
                    fetch(data)
        return path
