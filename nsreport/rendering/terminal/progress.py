"""How far a run has come."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from nsreport.progress import Progress, silent
from nsreport.wording import visible


@contextmanager
def show_progress() -> Iterator[Progress]:
    """One line on stderr that vanishes at the end; nothing where stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress

    display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )

    def report(stage: str, done: int, total: int) -> None:
        shown = [(task.description, task.total) for task in display.tasks]
        if shown != [(visible(stage), total or None)]:
            for task_id in display.task_ids:
                display.remove_task(task_id)
            display.add_task(visible(stage), total=total or None)
        display.update(display.task_ids[0], completed=done)

    with display:
        yield report
