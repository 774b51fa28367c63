"""The models, settings, library versions and timings needed to repeat the run."""

import json

import pandas as pd

from eegfold.report.blocks import Block, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.labels import format_model_label
from eegfold.results.results import Results

TITLE = "Settings"

_SECONDS_FORMAT = "{:,.1f}"


def build_section(results: Results) -> ReportSection:
    """Build the collapsed tables that document how ``results`` was computed."""
    record = results.record
    versions = pd.DataFrame(record.libraries.items(), columns=["Library", "Version"])
    timings = pd.DataFrame(record.timings.items(), columns=["Stage", "Seconds"])
    blocks: list[Block] = [
        Paragraph(
            f"Run on {record.created[:10]} with seed {results.study.evaluation.seed}. In the result "
            "directory, study.toml repeats the run, and run.json has the hash of every input file."
        ),
        Collapsible("Models", [_make_models_table(results)]),
        Collapsible("All settings", [_make_settings_table(results)]),
        Collapsible("Versions", [ReportTable(versions)]),
        Collapsible("Run time", [ReportTable(timings, formats={"Seconds": _SECONDS_FORMAT})]),
    ]
    return ReportSection(TITLE, blocks)


def _make_models_table(results: Results) -> ReportTable:
    """Tabulate each model with the hyperparameters that eegfold or the study set."""
    rows = []
    for model, model_record in results.record.models.items():
        params = ", ".join(f"{name}={value}" for name, value in model_record.params.items())
        rows.append(
            {
                "Model": format_model_label(results, model),
                "Description": model_record.summary,
                "Hyperparameters set": params or None,
                "Fit time (s)": results.record.fit_seconds.get(model),
            }
        )
    return ReportTable(pd.DataFrame(rows), formats={"Fit time (s)": _SECONDS_FORMAT})


def _make_settings_table(results: Results) -> ReportTable:
    """Tabulate every setting that has a value, by its dotted key."""
    rows = []
    for section, settings in results.study.model_dump(mode="json", exclude_none=True).items():
        if not isinstance(settings, dict):
            continue
        for key, value in settings.items():
            if value not in ({}, []):
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                rows.append((f"{section}.{key}", text))
    return ReportTable(pd.DataFrame(rows, columns=["Setting", "Value"]))
