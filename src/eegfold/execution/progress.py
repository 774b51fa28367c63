"""A progress bar that shows the remaining time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def open_progress_bar(description: str, total: float, enabled: bool) -> Iterator[Callable[[float], None]]:
    """Draw a progress bar on stderr until the block exits.

    Parameters
    ----------
    description : str
        The text in front of the bar.
    total : float
        The total amount of work, in any unit.
    enabled : bool
        Whether to draw the bar. It is never drawn outside a terminal or a notebook.

    Yields
    ------
    callable
        Advances the bar by an amount in the unit of ``total``.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        speed_estimate_period=600,
        disable=not (enabled and (console.is_terminal or console.is_jupyter)),
    ) as progress:
        task_id = progress.add_task(description, total=total)
        yield lambda amount: progress.advance(task_id, amount)
