"""The artifact signals that are cut into the same windows as the EEG, for the audit's controls."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eegfold.config.study import Study
from eegfold.containers.recording import Recording, Signal
from eegfold.features.plan import FeaturePlan
from eegfold.features.registry import FEATURE_SETS
from eegfold.preprocessing.control_signals import (
    make_muscle_signal,
    select_muscle_bands,
    select_muscle_channels,
    select_removed_channels,
)
from eegfold.preprocessing.study_steps import have_same_eog

_MIN_MUSCLE_BANDS = 2


def plan_controls(recordings: Sequence[Recording], study: Study) -> dict[str, FeaturePlan]:
    """Plan the features of each control signal that every recording provides.

    Parameters
    ----------
    recordings : sequence of Recording
    study : Study
        A resolved study.

    Returns
    -------
    dict of str to FeaturePlan
        By the keys of ``Windows.controls``.
    """
    plan, cleaning = FeaturePlan.from_study(study), study.cleaning
    # The control signals have no homologous pairs, and may have a single channel.
    pair_sets = ("asymmetry", "connectivity")
    # A user's function may need the EEG's channels, or fail on a control signal that is all zeros.
    set_names = tuple(
        dict.fromkeys(
            "psd" if name in pair_sets else name if FEATURE_SETS.is_built_in(name) else "hjorth"
            for name in plan.settings.sets or ()
        )
    )
    has_auto_ica = cleaning.ica == "auto" and cleaning.enabled is not False
    plans = {}
    if have_same_eog(recordings):
        names = tuple(f"EOG {number + 1}" for number in range(len(recordings[0].eog_channels)))
        plans["eog"] = plan.replace_settings(sets=set_names, channels=names)
    if not cleaning.causal and (cleaning.gaze in ("eog", "eeg") or cleaning.ica == "on" or has_auto_ica):
        names = tuple(plan.channels[index] for index in select_removed_channels(plan.channels))
        plans["removed"] = plan.replace_settings(sets=set_names, channels=names)
    names = tuple(plan.channels[index] for index in select_muscle_channels(plan.channels))
    bands = select_muscle_bands(min(plan.sfreq, *(recording.sfreq for recording in recordings)))
    if names and len(bands) >= _MIN_MUSCLE_BANDS:
        plans["muscle"] = plan.replace_settings(sets=("de",), channels=names, bands=bands)
    return plans


def make_control_signals(
    raw_signal: Signal, signal: Signal, plans: dict[str, FeaturePlan]
) -> dict[str, tuple[Signal, FeaturePlan]]:
    """Make the signal of each planned control.

    Parameters
    ----------
    raw_signal, signal : Signal
        One recording, before and after cleaning.
    plans : dict of str to FeaturePlan
        From `plan_controls`.

    Returns
    -------
    dict of str to (Signal, FeaturePlan)
        Each signal with its plan. It has the rate, the length and the segments of ``signal``.
    """
    controls = {}
    for name, plan in plans.items():
        if name == "muscle":
            samples = make_muscle_signal(raw_signal, signal.sfreq).data
        else:
            samples = getattr(signal, name)
        # Nothing may have been removed, and causal resampling can give one more sample.
        data = np.zeros((len(plan.channels), signal.data.shape[1]), dtype=np.float32)
        if samples is not None:
            data[:, : samples.shape[1]] = samples[:, : data.shape[1]]
        controls[name] = replace(signal, data=data, channels=plan.channels), plan
    return controls
