"""Where the stored reports of `--previous` and `--anchor` are."""

from pathlib import Path

from nsreport.config.options import Options


def names_a_report(anchor: str, folder: Path = Path()) -> bool:
    """Whether an anchor is a report or a folder of reports, and not a git ref."""
    path = folder / anchor
    patterns = ("report.json", "*/report.json")
    return path.suffix.lower() == ".json" or any(any(path.glob(pattern)) for pattern in patterns)


def report_path(given: str, options: Options) -> Path:
    """A folder stands for its report. In that of several models, each has its own in a subfolder."""
    path = Path(given).expanduser()
    file = path / "report.json" if path.is_dir() else path
    is_of_several = (
        file.name == "report.json" and not file.exists() and any(file.parent.glob("*/report.json"))
    )
    return file.parent / options.model[0] / file.name if options.model and is_of_several else file


def stored_paths(options: Options) -> list[Path]:
    """The reports that a run reads."""
    given = [options.previous, options.anchor if options.anchor and names_a_report(options.anchor) else None]
    return [report_path(each, options) for each in given if each]
