"""Run the speed comparisons, and print a Markdown table of speed-ups and peak memory.

    python benchmarks/speed.py [NAME ...] [--all] [--repeats N] [--scale FRACTION]

A name is a module in benchmarks/comparisons, whose ``run_comparisons()`` yields its rows, or MODULE:VARIANT.
The default is the end-to-end table. Comparisons on public data read it from EEGFOLD_DATA, and are skipped
without it. Run this on an otherwise idle machine.
"""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path

from harness import OPTIONS, Comparison, LimitCheck, Timing

MODULE_NAMES = sorted(file.stem for file in Path(__file__).with_name("comparisons").glob("*.py"))
END_TO_END_NAMES = (
    "whole_run:eegmmidb",
    "whole_run:schizophrenia",
    "riemann",
    "cleaning",
    "auto_permutations",
    "svm",
    "erp",
    "startup",
    "inspection",
    "audit",
    "memory",
)


def format_timing(timing: Timing | None) -> str:
    """Format the time and the peak memory as a table cell."""
    if timing is None:
        return ""
    seconds = f"{timing.seconds:,.0f}" if timing.seconds >= 100 else f"{timing.seconds:.3g}"
    return f"{seconds} s, {timing.peak_gb:.1f} GB"


def format_row(row: Comparison | LimitCheck) -> str:
    """Format a comparison as a Markdown table row."""
    if isinstance(row, LimitCheck):
        result, target = f"{row.value:,.1f}{row.unit}", f"at most {row.limit:,g}{row.unit}"
        is_missed, note = row.value > row.limit, row.note
    else:
        speedup = row.baseline_timing.seconds / row.eegfold_timing.seconds
        result, target = f"{speedup:,.1f}×", f"{row.target:,g}×"
        is_missed, note = speedup < row.target, row.agreement
    timings = map(format_timing, (row.baseline_timing, row.eegfold_timing))
    cells = [row.work, row.baseline, *timings, result, target + (", **missed**" if is_missed else ""), note]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    """Run the comparisons that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(MODULE_NAMES)}")
    parser.add_argument("--all", action="store_true", help="run every module")
    parser.add_argument("--repeats", type=int, help="the repeats of every measurement; 1 runs each row once")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="shrink the end-to-end data, for a smoke test"
    )
    arguments = parser.parse_args()
    names = MODULE_NAMES if arguments.all else arguments.names or END_TO_END_NAMES
    if unknown_names := {name.partition(":")[0] for name in names} - set(MODULE_NAMES):
        parser.error(f"unknown comparison: {', '.join(sorted(unknown_names))}")
    OPTIONS.repeats, OPTIONS.scale = arguments.repeats, arguments.scale
    print("| Work | Baseline | Baseline takes | eegfold takes | Result | Target | Agreement |")
    print("|---|---|---|---|---|---|---|", flush=True)
    for name in names:
        module_name, *variants = name.split(":")
        row = None
        for row in import_module(f"comparisons.{module_name}").run_comparisons(*variants):
            print(format_row(row), flush=True)
        if row is None:
            print(f"Skipped {name}: it needs EEGFOLD_DATA or an optional package.", file=sys.stderr)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The baselines load ONNX Runtime for ICLabel.
    os.environ["EEGFOLD_CACHE"] = "off"
    main()
