"""Sorting of names, and formatting of counts, lists and durations in messages."""

import re
from collections.abc import Iterable

_IRREGULAR_PLURALS = {"stimulus": "stimuli", "class": "classes", "dataset": "data sets"}


def make_natural_sort_key(name: object) -> list[int | str]:
    """Make a sort key that compares digit runs as numbers, so that ``eeg10`` follows ``eeg9``."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def pluralize(noun: str) -> str:
    """Return the English plural of ``noun``."""
    return _IRREGULAR_PLURALS.get(noun, f"{noun}s")


def format_count(number: int, noun: str) -> str:
    """Format ``number`` with the singular or plural of ``noun``: ``1 trial``, ``1,200 trials``."""
    return f"{number:,} {noun if number == 1 else pluralize(noun)}"


def format_list(items: Iterable[object], max_items: int = 6) -> str:
    """Join the first ``max_items`` items with commas, and count the rest: ``a, b, c and 40 more``."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_items:,} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + remainder


def format_duration(seconds: float) -> str:
    """Round ``seconds`` to whole minutes, hours or days: ``1 minute``, ``3 hours``."""
    for unit, unit_seconds in (("day", 86_400), ("hour", 3600)):
        if seconds >= 2 * unit_seconds:
            return format_count(round(seconds / unit_seconds), unit)
    return format_count(max(round(seconds / 60), 1), "minute")


def escape_control_characters(text: str) -> str:
    r"""Show control characters as ``\x1b``, so that no terminal executes them. Keep tab and newline."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)
