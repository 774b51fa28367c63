"""The ``report`` of ``predict``: the division of predictions among people, and one page for each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from eegfold.api.assessment_text import (
    describe_accuracy,
    describe_quality,
    find_objection,
    find_recording_objection,
    list_warnings,
)
from eegfold.api.prediction_summary import Predictions, ScoredWindows
from eegfold.containers.redaction import NameFilter
from eegfold.containers.schema import IDENTITIES
from eegfold.containers.windows import convert_to_categorical
from eegfold.persistence.model_card import ModelCard
from eegfold.persistence.model_file import SavedModel
from eegfold.report.assessment.items import (
    DOMAIN_COLUMN,
    combine_class_items,
    combine_regression_items,
    find_outcomes,
)
from eegfold.report.assessment.page import PAGE_MARKER, Assessment, render_assessment
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.staging import open_staging_directory

_MAX_SLUG_LENGTH = 50
_MIN_COVERAGE = 0.01
_MARKER_BYTES = 1024


def check_report_path(path: Path) -> None:
    """Raise ``InputError`` unless ``path`` is an HTML file name that is free or holds an earlier page."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{format_option('report', path)}: the page is HTML, so the name must end in .html.")
    try:
        if not path.exists():
            return
        with path.open("rb") as file:
            is_page = PAGE_MARKER.encode() in file.read(_MARKER_BYTES)
    except OSError as error:
        raise _make_write_error(path, error) from error
    if not is_page:
        raise InputError(
            f"{path} exists, and eegfold will not overwrite it. Choose another path with "
            f"{format_option('report')}."
        )


def write_assessments(
    path: Path,
    saved_model: SavedModel,
    predictions: Predictions,
    scored_groups: Sequence[ScoredWindows],
    personalize: int | None,
) -> list[Path]:
    """Write one page per person. A recording without a subject counts as a person of its own.

    Parameters
    ----------
    path : Path
        The page of a single person. With several, each name is appended to its stem.
    saved_model : SavedModel
    predictions : Predictions
    scored_groups : sequence of ScoredWindows
        From which ``predictions`` was made.
    personalize : int or None
        See `predict`.

    Returns
    -------
    list of Path
        The pages.
    """
    accuracy = describe_accuracy(saved_model.card, personalize)
    assessments = list(_make_assessments(saved_model, predictions, scored_groups, accuracy))
    paths = _make_paths(path, [assessment.person for assessment in assessments])
    for page_path in paths:
        check_report_path(page_path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_staging_directory(path.parent) as staging_directory:
            temporary_path = staging_directory / "page.tmp"
            for page_path, assessment in zip(paths, assessments, strict=True):
                temporary_path.write_bytes(render_assessment(assessment).encode(errors="replace"))
                temporary_path.replace(page_path)
    except OSError as error:
        raise _make_write_error(path, error) from error
    return paths


def _make_assessments(
    saved_model: SavedModel,
    predictions: Predictions,
    scored_groups: Sequence[ScoredWindows],
    accuracy: Sequence[str],
) -> Iterator[Assessment]:
    """Yield each person's content, which is computed from that person's rows and records alone."""
    card, target = saved_model.card, saved_model.target
    windows = predictions.windows
    samples = windows if predictions.trials.empty else predictions.trials
    metadata = pd.concat([group.trial_metadata for group in scored_groups], ignore_index=True)
    samples = samples.assign(**{DOMAIN_COLUMN: _find_domains(samples, metadata)})
    windows_by_person = dict(list(windows.groupby(_identify_people(windows), dropna=False)))
    quality_by_recording = {record.recording: record for group in scored_groups for record in group.quality}
    for key, rows in samples.groupby(_identify_people(samples), dropna=False, sort=False):
        recordings = list(rows["recording"].dropna().unique())
        records = [quality_by_recording[name] for name in recordings if name in quality_by_recording]
        items = combine_regression_items(rows) if target else combine_class_items(rows, card.class_names)
        yield Assessment(
            person=NameFilter({}).filter_text("/".join(filter(None, map(str, key)))) or "unnamed person",
            items=items,
            outcomes=[] if target else list(dict.fromkeys(find_outcomes(card.class_names)[0].values())),
            target=target,
            is_calibrated="prediction_set" in rows,
            coverage=_get_coverage(card),
            objection=find_objection(card) or find_recording_objection(rows),
            warnings=list_warnings(card, predictions.findings, rows, records),
            accuracy=accuracy,
            quality=describe_quality(windows_by_person.get(key, windows.iloc[:0]), records),
            is_simulated=any(name.lower().rpartition("/")[2].startswith("simulated") for name in recordings),
        )


def _get_coverage(card: ModelCard) -> float:
    """Return how often a prediction set held the true class. An uncalibrated model's set is its one class."""
    if calibration := card.probability_calibration:
        coverage = (calibration.validation or calibration).coverage
    else:
        coverage = card.score.value if card.score and not card.leakage else 0.0
    return max(coverage, _MIN_COVERAGE)


def _identify_people(table: pd.DataFrame) -> list[pd.Series]:
    """Return the keys that distinguish people: data set, subject, and the recording if that is unknown."""
    dataset, subject, recording = (table[name].astype("str") for name in ("dataset", "subject", "recording"))
    return [key.fillna("") for key in (dataset, subject, recording.where(subject.isna()))]


def _find_domains(samples: pd.DataFrame, metadata: pd.DataFrame) -> pd.Series:
    """Look up the domain of each row of ``samples`` in the source's ``metadata``."""
    columns = [name for name in metadata if str(name).strip().lower() == DOMAIN_COLUMN]
    if not columns:
        return pd.Series(index=samples.index, dtype="str")
    domains = pd.Series(convert_to_categorical(metadata[columns[0]])).astype("str")
    if samples["trial"].isna().all() and len(samples) == len(metadata):
        return domains.set_axis(samples.index)
    keys, known_keys = (
        table[list(IDENTITIES)].astype("str").reset_index(drop=True) for table in (samples, metadata)
    )
    lookup = known_keys.assign(domain=domains).drop_duplicates(list(IDENTITIES))
    return keys.merge(lookup, how="left", on=list(IDENTITIES))[DOMAIN_COLUMN].set_axis(samples.index)


def _make_paths(path: Path, people: Sequence[str]) -> list[Path]:
    """Derive a safe file name for each person, which is distinct on case-insensitive file systems too."""
    if len(people) == 1:
        return [path]
    paths = []
    counts: dict[str, int] = defaultdict(int)
    for person in people:
        slug = "-".join(re.findall(r"\w+", person))[:_MAX_SLUG_LENGTH] or "person"
        counts[slug.casefold()] += 1
        # A slug has no dot, so a numbered name cannot equal another person's.
        number = f".{counts[slug.casefold()]}" if counts[slug.casefold()] > 1 else ""
        paths.append(path.with_name(f"{path.stem}-{slug}{number}{path.suffix}"))
    return paths


def _make_write_error(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {path}: {error.strerror or error}. Choose another path with {format_option('report')}."
    )
