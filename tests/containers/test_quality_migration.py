"""Conversion of version 1 quality records."""

import json
from copy import deepcopy
from pathlib import Path
from typing import get_args

import pytest

from eegfold.containers.quality import (
    BadChannel,
    ICAComponent,
    PreprocessingStep,
    RecordingQuality,
    SkippedStep,
    SkippedStepCode,
    SkipReason,
    StepCode,
)
from eegfold.containers.quality_migration import migrate_quality

STORED_QUALITY_PATH = Path(__file__).parents[1] / "stored" / "results-1" / "quality.json"

STEPS = [
    ("line noise removed at 16.7 Hz", "line_noise", {"frequency_hz": 16.7}),
    ("ICA: 2 of 13 components removed", "ica", {"n_removed": 2, "n_components": 13}),
    ("average reference", "average_reference", {}),
    (
        "all marked unusable, as 3 of 4 channels are bad",
        "marked_unusable",
        {"n_bad_channels": 3, "n_channels": 4},
    ),
    ("high-pass at 0.5 Hz", "highpass", {"cutoff_hz": 0.5}),
    ("low-pass at 50 Hz", "lowpass", {"cutoff_hz": 50}),
    ("resampled from 1e+06 to 256.03 Hz", "resample", {"from_hz": 1e6, "to_hz": 256.03}),
]
SKIPPED_STEPS = [
    (
        {"line noise": "60 Hz is beyond the sampling rate's reach"},
        ("line_noise", "above_nyquist", {"frequency_hz": 60}),
    ),
    (
        {
            "bad channels, bad segments and ICA": (
                "they judge each sample by the whole recording, and processing is causal"
            )
        },
        ("artifact_detection", "causal", {}),
    ),
    (
        {"noisy channels": "it needs 8 channels, and there are 4"},
        ("noisy_channels", "too_few_channels", {"n_required": 8, "n_available": 4}),
    ),
    (
        {"average reference": "it needs 2 channels, and there are 1"},
        ("average_reference", "too_few_channels", {"n_required": 2, "n_available": 1}),
    ),
    (
        {"interpolation": "too few good channels or electrode positions"},
        ("interpolation", "too_few_good_positions", {}),
    ),
    (
        {"ICA": "it needs 10 good channels, and there are 4"},
        ("ica", "too_few_good_channels", {"n_required": 10, "n_available": 4}),
    ),
    (
        {"ICA": "ICLabel needs 10 electrode positions, and 0 are known"},
        ("ica", "too_few_positions", {"n_required": 10, "n_available": 0}),
    ),
    (
        {"ICA": "ICLabel needs a sampling rate of 64 Hz, and it is 62.5 Hz"},
        ("ica", "sfreq_too_low", {"required_hz": 64, "actual_hz": 62.5}),
    ),
    (
        {"ICA": "it needs 30 s of usable data, and there are 19 s"},
        ("ica", "too_little_data", {"required_seconds": 30, "actual_seconds": 19}),
    ),
    ({"ICA": "the channels hold only 3 independent signals"}, ("ica", "rank_too_low", {"rank": 3})),
]


def load_version_1(**fields):
    return RecordingQuality.model_validate(migrate_quality({"recording": "a.edf", **fields}), extra="forbid")


def test_cases_cover_every_code_of_version_1():
    later_codes = {"gaze", "bipolar_montage", "no_eye_channels"}
    assert {code for _, code, _ in STEPS} == set(get_args(StepCode)) - later_codes
    assert {code for _, (code, _, _) in SKIPPED_STEPS} == set(get_args(SkippedStepCode)) - later_codes
    assert {reason for _, (_, reason, _) in SKIPPED_STEPS} == set(get_args(SkipReason)) - later_codes


@pytest.mark.parametrize(("phrase", "code", "parameters"), STEPS)
def test_step_phrase_becomes_code_and_parameters(phrase, code, parameters):
    [step] = load_version_1(steps=[phrase]).steps
    assert {step} == {PreprocessingStep(code=code, parameters=parameters)}
    assert all(f"{value:g}" in step.describe() for value in parameters.values())


@pytest.mark.parametrize(("skipped", "expected"), SKIPPED_STEPS)
def test_skipped_step_phrase_becomes_codes_and_parameters(skipped, expected):
    code, reason, parameters = expected
    [step] = load_version_1(skipped=skipped).skipped_steps
    assert {step} == {SkippedStep(code=code, reason=reason, parameters=parameters)}
    assert all(f"{value:g}" in step.describe() for value in parameters.values())


def test_bad_channels_and_components_are_converted_once():
    record = {
        "recording": "a.edf",
        "bad_channels": [
            {"name": "F3", "reason": "flat", "action": "left as it is"},
            {"name": "F4", "reason": "spikes", "action": "interpolated"},
            {"name": "C3", "reason": "noisy", "action": "copied from EEG 7"},
            {"name": "C4", "reason": "marked in the file", "action": "interpolated"},
            {"name": "P3", "reason": "set by you", "action": "interpolated"},
        ],
        "components_removed": [{"number": 0, "kind": "eye", "probability": 0.99, "weights": [1.0, -0.2]}],
        "components_kept": [{"number": 1, "kind": "brain", "probability": 0.7, "weights": []}],
    }
    original = deepcopy(record)
    quality = RecordingQuality.model_validate(migrate_quality(record), extra="forbid")
    assert record == original
    assert quality.bad_channels == [
        BadChannel(name="F3", reason="flat", action="unchanged"),
        BadChannel(name="F4", reason="spikes", action="interpolated"),
        BadChannel(name="C3", reason="noisy", action="copied", source_channel="EEG 7"),
        BadChannel(name="C4", reason="marked_in_file", action="interpolated"),
        BadChannel(name="P3", reason="marked_by_user", action="interpolated"),
    ]
    assert quality.components_removed == [
        ICAComponent(index=0, label="eye", probability=0.99, weights=[1.0, -0.2])
    ]
    assert quality.components_kept == [ICAComponent(index=1, label="brain", probability=0.7)]
    current_record = quality.model_dump(mode="json")
    assert migrate_quality(current_record) == current_record


def test_stored_records_keep_every_field():
    for record in json.loads(STORED_QUALITY_PATH.read_text(encoding="utf-8")):
        quality = RecordingQuality.model_validate(migrate_quality(record), extra="forbid")
        assert quality.model_fields_set == set(RecordingQuality.model_fields)
        assert (quality.trial_counts, quality.n_windows) == (record["trials"], record["windows"])
        assert (quality.duration, quality.spectrum_after) == (record["seconds"], record["spectrum_after"])
        assert [step.code for step in quality.steps] == ["line_noise", "highpass", "lowpass"]
        assert [step.code for step in quality.skipped_steps] == ["noisy_channels", "ica", "average_reference"]
        current_record = quality.model_dump(mode="json")
        assert migrate_quality(current_record) == current_record


@pytest.mark.parametrize(
    "fields",
    [{"steps": ["other"]}, {"skipped": {"ICA": "other"}}, {"skipped": {"other": "average reference"}}],
)
def test_unknown_phrase_raises(fields):
    with pytest.raises(ValueError, match=r"Unknown .* 'other'"):
        migrate_quality({"recording": "a.edf", **fields})
