"""A default run, from raw files to the report, compared with plain_script.py.

Both are new processes on all cores, with the same cleaning steps and protocols. The script fits only the
paradigm's standard pipeline. eegfold starts with an empty cache, and its time also covers the audit, CIs,
tests, explanation and report. The variants are the keys of ``DATASETS``.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from harness import OPTIONS, Comparison, measure_eegfold_command, measure_python_command

import eegfold

BASELINE_SCRIPT = Path(__file__).parents[1] / "plain_script.py"


class Dataset(NamedTuple):
    """The paradigm of a directory of ``EEGFOLD_DATA``, the options that read it, and the target speed-up."""

    paradigm: str
    options: dict[str, str]
    target: float


DATASETS = {
    "eegmmidb": Dataset("motor", {"pattern": "{subject}/*.edf", "events": "T1,T2"}, 3),
    "schizophrenia": Dataset("rest", {"pattern": "{label}/{subject}.edf"}, 2),
}


def link_dataset(name: str, data_directory: Path) -> int:
    """Link the EDF files of a dataset into ``data_directory``, and count them. ``OPTIONS.scale`` applies."""
    if "EEGFOLD_DATA" not in os.environ:
        return 0
    paths = sorted(Path(os.environ["EEGFOLD_DATA"], name).glob("*/*.edf"))
    paths = paths[:: round(1 / OPTIONS.scale)]
    for path in paths:
        (data_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        (data_directory / path.parent.name / path.name).symlink_to(path.resolve())
    return len(paths)


def run_comparisons(*names: str) -> Iterator[Comparison]:
    """Yield one comparison per dataset that is present."""
    for name in names or DATASETS:
        paradigm, options, target = DATASETS[name]
        with TemporaryDirectory() as directory:
            data_directory, output_directory = Path(directory, "data"), Path(directory, "out")
            if not (n_files := link_dataset(name, data_directory)):
                continue
            eegfold_timing = measure_eegfold_command(
                "run", data_directory, out=output_directory, cache=Path(directory, "cache"), **options
            )
            results = eegfold.load_results(output_directory)
            protocols = ",".join(results.scores["protocol"].unique())
            script_timing = measure_python_command(
                BASELINE_SCRIPT, data_directory, paradigm, protocols, options.get("events", "")
            )
        headline = results.headline
        script_score = json.loads(script_timing.value)[headline.protocol]
        yield Comparison(
            work=f"default run of {name}, {n_files} recordings",
            baseline=f"plain script: the standard pipeline under {protocols.replace(',', ', ')}",
            eegfold_timing=eegfold_timing,
            baseline_timing=script_timing,
            target=target,
            agreement=f"`{headline.protocol}`: {headline.value:.1%} against {script_score:.1%}",
        )
