"""The sequence of cleaning steps for one recording.

Outlier channels, movement artifacts and ICA components are detected on a 1–100 Hz copy of the signal.
Component removal, interpolation and re-referencing are all linear maps of the channels, so their matrices
are multiplied and applied once to the band-pass filtered output. Eye movements are regressed out last.
"""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eegfold.config.cleaning import CleaningSettings, RecordingOverrides
from eegfold.containers.quality import (
    BadChannelReason,
    PreprocessingStep,
    RecordingQuality,
    SkippedStep,
    SkippedStepCode,
    SkipReason,
    StepCode,
)
from eegfold.containers.recording import Recording, Signal
from eegfold.preprocessing.bad_channels import (
    MIN_CHANNELS,
    detect_faulty_channels,
    detect_outlier_channels,
    find_reference_channel,
    list_bad_channels,
    make_interpolation_matrix,
)
from eegfold.preprocessing.bad_segments import detect_faults, detect_movement_artifacts, remove_jumps
from eegfold.preprocessing.causal import CausalFilter, filter_signal_causally
from eegfold.preprocessing.components import fit_artifact_projection
from eegfold.preprocessing.control_signals import select_removed_channels
from eegfold.preprocessing.defaults import BROADBAND, compute_decimated_sfreq, find_override_channels
from eegfold.preprocessing.filters import ANTI_ALIASING_RATIO, Stopbands, filter_signal
from eegfold.preprocessing.gaze import make_gaze_regressors, subtract_regressors
from eegfold.preprocessing.ica import ICANotApplicableError
from eegfold.preprocessing.intervals import add_bad_intervals, convert_intervals_to_mask
from eegfold.preprocessing.line_noise import make_notch_stopbands
from eegfold.preprocessing.spectra import compute_spectrum, summarize_spectrum
from eegfold.utils.channels import is_bipolar_montage
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)

_CHUNK_SAMPLES = 2**14


def clean_signal(
    signal: Signal, recording: Recording, settings: CleaningSettings, seed: int
) -> tuple[Signal, RecordingQuality]:
    """Apply the enabled cleaning steps to the signal of one recording.

    Parameters
    ----------
    signal : Signal
        It is not modified.
    recording : Recording
        Its ``name``, ``passband`` and ``cleaned`` are used; its trials are not.
    settings : CleaningSettings
        From ``resolve_cleaning_settings``.
    seed : int
        Seeds ICA.

    Returns
    -------
    signal : Signal
        The cleaned signal, at ``settings.sfreq``, with its ``eog`` filtered alike and ``removed`` set.
    quality : RecordingQuality
        What was done. The counts of trials and windows are not yet filled in.

    Raises
    ------
    InputError
        If the signal is too short, or the overrides in ``cleaning.recordings`` cannot be applied.
    """
    max_segment_seconds = np.diff(signal.segments).max(initial=0) / signal.sfreq
    min_sfreq = min(compute_decimated_sfreq(signal.sfreq, BROADBAND[1]), settings.sfreq or np.inf)
    if max_segment_seconds * min_sfreq < 2:
        raise InputError(
            f"{recording.name}: its longest continuous segment lasts only {max_segment_seconds:.2g} s. "
            f"Check {format_option('sfreq')}, or exclude the file with {format_option('pattern')}."
        )
    return _RecordingCleaner(signal, recording, settings, seed).apply_steps()


def make_stream_cleaning(
    template_signal: Signal, recording: Recording, settings: CleaningSettings
) -> tuple[CausalFilter, NDArray[np.float32]]:
    """Make the filter and the spatial matrix of causal cleaning, which need no samples.

    Parameters
    ----------
    template_signal : Signal
        Supplies the channel names, positions and bad channels. It may have zero samples.
    recording : Recording
        Supplies the input sampling rate and the passband of the stream.
    settings : CleaningSettings
        From ``resolve_cleaning_settings``.

    Returns
    -------
    causal_filter : CausalFilter
    matrix : ndarray of shape (n_channels, n_channels), float32
        Interpolates the bad channels and re-references, when multiplied with the data from the left.
    """
    cleaner = _RecordingCleaner(replace(template_signal, sfreq=recording.sfreq), recording, settings, seed=0)
    highpass, lowpass = cleaner.get_cutoffs()
    stopbands = cleaner.make_line_noise_stopbands(spectrum=None)
    causal_filter = CausalFilter(
        recording.sfreq, settings.sfreq or recording.sfreq, highpass, lowpass, stopbands
    )
    interpolation, _ = make_interpolation_matrix(template_signal, cleaner.replaced_indices)
    return causal_filter, (cleaner.make_reference_matrix() @ interpolation).astype(np.float32)


class _RecordingCleaner:
    """The state that the steps share: the current signal, its bad channels and the quality record."""

    def __init__(self, signal: Signal, recording: Recording, settings: CleaningSettings, seed: int) -> None:
        self.signal = signal
        self.recording = recording
        self.settings = settings
        self.seed = seed
        self.overrides = settings.recordings.get(recording.name, RecordingOverrides())
        self.quality = RecordingQuality(
            recording=recording.name, duration=signal.data.shape[1] / signal.sfreq
        )

        channels = signal.channels
        self.user_good_indices = find_override_channels(
            self.overrides.good_channels, channels, recording.name
        )
        self.is_bipolar = is_bipolar_montage(channels)
        self.reference_index = find_reference_channel(signal) if settings.rules_version > 1 else None
        if self.reference_index is not None:
            self.user_good_indices.append(self.reference_index)
        user_bad_indices = find_override_channels(self.overrides.bad_channels, channels, recording.name)
        file_bad_indices = [index for index, name in enumerate(channels) if name in signal.bad_channels]
        self.bad_channels: dict[int, BadChannelReason] = dict.fromkeys(user_bad_indices, "marked_by_user")
        self._add_bad_channels(dict.fromkeys(file_bad_indices, "marked_in_file"))
        if not self.good_indices:
            raise InputError(
                f"{recording.name}: cleaning.recordings lists every channel as bad. Keep at least one."
            )

    @property
    def good_indices(self) -> list[int]:
        """The indices of the channels that are not bad so far."""
        return [index for index in range(len(self.signal.channels)) if index not in self.bad_channels]

    @property
    def replaced_indices(self) -> list[int]:
        """The bad channels to replace. No other channel estimates a bipolar derivation."""
        return [] if self.is_bipolar else list(self.bad_channels)

    def apply_steps(self) -> tuple[Signal, RecordingQuality]:
        """Run all steps, and return the cleaned signal with its quality record."""
        input_spectrum = compute_spectrum(self.signal)
        stopbands = self.make_line_noise_stopbands(None if self.settings.causal else input_spectrum)
        if self.settings.causal:
            self._record_skipped_step("artifact_detection", "causal")
            ica_matrix = np.eye(len(self.signal.channels))
        else:
            self._handle_faults()
            ica_matrix = self._detect_artifacts(stopbands)
        matrix = self.make_reference_matrix() @ self._handle_bad_channels()
        output = self._make_output(stopbands, matrix, ica_matrix)

        n_bad_samples = convert_intervals_to_mask(output.bad_intervals, output.data.shape[1]).sum()
        self.quality.bad_duration = round(n_bad_samples / output.sfreq, 2)
        self.quality.spectrum_before = summarize_spectrum(input_spectrum)
        self.quality.spectrum_after = summarize_spectrum(compute_spectrum(output))
        return output, self.quality

    def make_line_noise_stopbands(self, spectrum: NDArray[np.float64] | None) -> Stopbands:
        """Make and record the notch filters. Causal cleaning has no ``spectrum``."""
        setting = self.settings.line_noise
        if isinstance(setting, str) and not self._is_enabled(setting):
            return []
        return make_notch_stopbands(setting, spectrum, self.signal.sfreq, self.quality)

    def make_reference_matrix(self) -> NDArray[np.float64]:
        """Make the average reference matrix, or the identity matrix if the step does not apply.

        In a study that mixes raw and already cleaned recordings, both kinds are re-referenced. Otherwise a
        model could distinguish them by their reference.
        """
        setting, n_channels = self.settings.reference, len(self.signal.channels)
        if setting == "off" or (setting == "auto" and self.settings.enabled is False):
            return np.eye(n_channels)
        if self.is_bipolar and setting == "auto":
            self._record_skipped_step("average_reference", "bipolar_montage")
            return np.eye(n_channels)
        n_required = MIN_CHANNELS if setting == "auto" else 2
        if n_channels < n_required:
            self._record_skipped_step(
                "average_reference", "too_few_channels", n_required=n_required, n_available=n_channels
            )
            return np.eye(n_channels)
        self._record_step("average_reference")
        return np.eye(n_channels) - 1 / n_channels

    def get_cutoffs(self) -> tuple[float, float]:
        """Return the high-pass and low-pass cutoffs; 0 where the source is already filtered as narrowly."""
        source_low, source_high = self.recording.passband or (0.0, np.inf)
        highpass, lowpass = self.settings.highpass or 0.0, self.settings.lowpass or 0.0
        return highpass if highpass > source_low else 0.0, lowpass if lowpass < source_high else 0.0

    def _is_enabled(self, setting: str) -> bool:
        """Return whether a step with this setting applies to the recording."""
        if setting != "auto":
            return setting != "off"
        if self.settings.enabled is None:
            return not self.recording.cleaned
        return self.settings.enabled

    def _add_bad_channels(self, reasons: dict[int, BadChannelReason]) -> None:
        """Add bad channels, except the user's good channels. Add none if no good channel would remain."""
        reasons = {index: reason for index, reason in reasons.items() if index not in self.user_good_indices}
        if set(self.good_indices) - set(reasons):
            self.bad_channels = reasons | self.bad_channels

    def _handle_faults(self) -> None:
        """Detect jumps and dropouts, and mark the affected channels or intervals as bad."""
        detects_channels = self._is_enabled(self.settings.mend_channels)
        detects_segments = self._is_enabled(self.settings.bad_segments)
        if not (detects_channels or detects_segments):
            return
        faults = detect_faults(self.signal)
        faulty_channels = detect_faulty_channels(self.signal, faults)
        if detects_channels:
            self._add_bad_channels(faulty_channels)
        if detects_segments:
            # The dropouts of a flat channel that the user keeps would mark the whole recording as bad.
            non_flat_indices = [index for index in self.good_indices if faulty_channels.get(index) != "flat"]
            intervals = faults.collect_intervals(non_flat_indices or self.good_indices)
            self.signal = add_bad_intervals(remove_jumps(self.signal, faults), intervals, self.signal.sfreq)

    def _detect_artifacts(self, stopbands: Stopbands) -> NDArray[np.float64]:
        """Mark outlier channels and movement artifacts; return the matrix that removes ICA components."""
        matrix = np.eye(len(self.signal.channels))
        detects_channels = self._is_enabled(self.settings.mend_channels)
        detects_segments = self._is_enabled(self.settings.bad_segments)
        uses_ica = self._is_enabled(self.settings.ica)
        if uses_ica and self.is_bipolar:
            self._record_skipped_step("ica", "bipolar_montage")
            uses_ica = False
        if not (detects_channels or detects_segments or uses_ica):
            return matrix
        highpass, lowpass = BROADBAND
        sfreq = compute_decimated_sfreq(self.signal.sfreq, lowpass)
        if self.settings.detection_sfreq:
            sfreq = self.settings.detection_sfreq
            lowpass = min(lowpass, ANTI_ALIASING_RATIO * sfreq / 2)
        broadband = filter_signal(self.signal, highpass, lowpass, stopbands, sfreq)
        if detects_channels:
            self._detect_outlier_channels(broadband)
        if detects_segments:
            intervals = detect_movement_artifacts(broadband, self.good_indices)
            self.signal = add_bad_intervals(self.signal, intervals, broadband.sfreq)
            broadband = add_bad_intervals(broadband, intervals, broadband.sfreq)
        if uses_ica:
            try:
                matrix[np.ix_(self.good_indices, self.good_indices)] -= fit_artifact_projection(
                    broadband, self.good_indices, self.settings, self.quality, self.seed
                )
            except ICANotApplicableError as error:
                if self.overrides.remove_components:
                    raise InputError(
                        f"{self.recording.name}: cleaning.recordings removes components, but ICA is not "
                        f"possible: {error}. Delete remove_components from the study file."
                    ) from error
                logger.debug("Skipping ICA for %s", self.recording.name, exc_info=True)
                self.quality.skipped_steps.append(error.skipped_step)
        return matrix

    def _detect_outlier_channels(self, broadband: Signal) -> None:
        """Mark the channels whose amplitude is very low and, if the montage allows it, the noisy ones."""
        n_channels = len(self.good_indices if self.settings.rules_version == 1 else broadband.channels)
        if self.is_bipolar:  # A focal discharge in one derivation is uncorrelated with the others.
            self._record_skipped_step("noisy_channels", "bipolar_montage")
        elif n_channels < MIN_CHANNELS:
            self._record_skipped_step(
                "noisy_channels", "too_few_channels", n_required=MIN_CHANNELS, n_available=n_channels
            )
        detects_noise = n_channels >= MIN_CHANNELS and not self.is_bipolar
        outliers = detect_outlier_channels(broadband, self.good_indices, detects_noise=detects_noise)
        self._add_bad_channels(outliers)

    def _handle_bad_channels(self) -> NDArray[np.float64]:
        """Record the bad channels, and return the matrix that interpolates them."""
        signal, n_channels = self.signal, len(self.signal.channels)
        matrix, copy_sources = make_interpolation_matrix(signal, self.replaced_indices)
        if copy_sources:
            self._record_skipped_step("interpolation", "too_few_good_positions")
        n_detected = sum(reason in ("flat", "spikes", "noisy") for reason in self.bad_channels.values())
        if 2 * n_detected >= n_channels:
            self.signal = add_bad_intervals(signal, signal.segments, signal.sfreq)
            self._record_step("marked_unusable", n_bad_channels=n_detected, n_channels=n_channels)

        self.quality.bad_channels = list_bad_channels(
            signal, self.bad_channels, self.replaced_indices, copy_sources, self.reference_index
        )
        return matrix

    def _make_output(
        self, stopbands: Stopbands, matrix: NDArray[np.float64], ica_matrix: NDArray[np.float64]
    ) -> Signal:
        """Filter the signal, apply ``matrix @ ica_matrix``, and regress out eye movements."""
        output = self._apply_filters(stopbands)
        regressors = None
        if self.settings.gaze in ("eog", "eeg"):
            regressors = make_gaze_regressors(output, matrix, self.settings, self.quality)
        removed_indices, removed = select_removed_channels(output.channels), None
        if regressors is not None or self.quality.components_removed:
            removed = matrix[removed_indices].astype(np.float32) @ output.data
        matrix = matrix @ ica_matrix
        if not np.array_equal(matrix, np.eye(len(matrix))):
            for start in range(0, output.data.shape[1], _CHUNK_SAMPLES):
                chunk = output.data[:, start : start + _CHUNK_SAMPLES]
                chunk[:] = matrix.astype(np.float32) @ chunk
        if regressors is not None:
            subtract_regressors(output, regressors, self.settings.fit_seconds)
        if removed is not None:
            for row, index in zip(removed, removed_indices, strict=True):
                row -= output.data[index]
        return replace(output, removed=removed)

    def _apply_filters(self, stopbands: Stopbands) -> Signal:
        """Filter and resample the current signal into a new array."""
        highpass, lowpass = self.get_cutoffs()
        apply_filter = filter_signal_causally if self.settings.causal else filter_signal
        arguments = highpass, lowpass, stopbands, self.settings.sfreq
        output = apply_filter(self.signal, *arguments)
        if self.signal.eog is not None:
            output = replace(
                output, eog=apply_filter(replace(self.signal, data=self.signal.eog), *arguments).data
            )
        if highpass > 0:
            self._record_step("highpass", cutoff_hz=highpass)
        if lowpass > 0:
            self._record_step("lowpass", cutoff_hz=lowpass)
        if output.sfreq != self.signal.sfreq:
            self._record_step("resample", from_hz=self.signal.sfreq, to_hz=output.sfreq)
        return output

    def _record_step(self, code: StepCode, **parameters: float) -> None:
        """Append an applied step to the quality record."""
        self.quality.steps.append(PreprocessingStep(code=code, parameters=parameters))

    def _record_skipped_step(self, code: SkippedStepCode, reason: SkipReason, **parameters: float) -> None:
        """Append a skipped step to the quality record."""
        self.quality.skipped_steps.append(SkippedStep(code=code, reason=reason, parameters=parameters))
