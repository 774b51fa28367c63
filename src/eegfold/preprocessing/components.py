"""Selection of the independent components to remove from one recording."""

import numpy as np
from numpy.typing import NDArray

from eegfold.config.cleaning import CleaningSettings, RecordingOverrides
from eegfold.containers.quality import ICAComponent, PreprocessingStep, RecordingQuality
from eegfold.containers.recording import Signal
from eegfold.preprocessing.bad_channels import get_channel_positions
from eegfold.preprocessing.ica import MIN_ICA_CHANNELS, fit_ica
from eegfold.utils.errors import InputError


def fit_artifact_projection(
    broadband: Signal,
    good_indices: list[int],
    settings: CleaningSettings,
    quality: RecordingQuality,
    seed: int,
) -> NDArray[np.float64]:
    """Fit ICA, and compute the projection of the good channels onto the artifact components.

    Parameters
    ----------
    broadband : Signal
        Data filtered to 1–100 Hz.
    good_indices : list of int
        The good channels.
    settings : CleaningSettings
    quality : RecordingQuality
        It receives the step and the components.
    seed : int

    Returns
    -------
    ndarray of shape (n_good_channels, n_good_channels)

    Raises
    ------
    ICANotApplicableError
        If the recording does not meet a requirement of ICA.
    InputError
        If an override names a component that does not exist.
    """
    overrides = settings.recordings.get(quality.recording, RecordingOverrides())
    positions = get_channel_positions(broadband)[good_indices]
    is_required = settings.rules_version > 1 and len(broadband.channels) >= MIN_ICA_CHANNELS
    ica = fit_ica(
        broadband, good_indices, positions, seed, is_required=is_required, fit_seconds=settings.fit_seconds
    )
    n_components = len(ica.components)
    max_index = max((*overrides.remove_components, *overrides.keep_components), default=0)
    if max_index >= n_components:
        raise InputError(
            f"{quality.recording}: cleaning.recordings names component {max_index}, but there are only "
            f"components 0 to {n_components - 1}. Use the component numbers in the report."
        )
    for component in ica.components:
        if _is_artifact(component, settings, overrides):
            quality.components_removed.append(component)
        else:
            quality.components_kept.append(component.model_copy(update={"weights": []}))
    removed_indices = [component.index for component in quality.components_removed]
    parameters = {"n_removed": len(removed_indices), "n_components": n_components}
    quality.steps.append(PreprocessingStep(code="ica", parameters=dict(parameters)))
    if removed_indices:
        has_position = np.isfinite(positions).all(axis=1)
        quality.map_channels = [broadband.channels[i] for i in np.compress(has_position, good_indices)]
        if broadband.positions is not None:
            quality.map_positions = [(x, y, z) for x, y, z in positions[has_position].round(4).tolist()]
    return ica.mixing[:, removed_indices] @ ica.unmixing[removed_indices]


def _is_artifact(component: ICAComponent, settings: CleaningSettings, overrides: RecordingOverrides) -> bool:
    """Return whether the user's overrides, or else ICLabel, select ``component`` for removal."""
    if component.index in overrides.remove_components:
        return True
    return (
        component.index not in overrides.keep_components
        and component.label in settings.ica_remove
        and component.probability >= settings.ica_probability
    )
