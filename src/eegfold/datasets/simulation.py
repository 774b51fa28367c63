"""A simulated familiarity experiment with a known ground truth."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.recording import Recording, Signal
from eegfold.datasets.simulated_sources import (
    BAND_EDGES,
    CHANNELS,
    N_TRIAL_SAMPLES,
    SFREQ,
    TRIAL_SECONDS,
    Samples,
    generate_band_limited_noise,
    generate_cortical_noise,
    generate_mixing_matrix,
)
from eegfold.utils.errors import InputError

PAUSE_SECONDS = 1.5
LINE_FREQUENCY = 50.0


_N_PAUSE_SAMPLES = int(PAUSE_SECONDS * SFREQ)
_ONSET_INTERVAL = N_TRIAL_SAMPLES + _N_PAUSE_SAMPLES
"""The number of samples from one trial onset to the next."""
_TRIAL_TIMES = np.arange(N_TRIAL_SAMPLES) / SFREQ
_TRIAL_TAPER = np.sin(np.pi / 2 * np.minimum(np.minimum(_TRIAL_TIMES, _TRIAL_TIMES[::-1]) / 0.1, 1)).astype(
    np.float32
)
"""Rises from 0 to 1 in the first 0.1 s of a trial, and falls to 0 in the last 0.1 s."""
_GAIN_SHAPE = (len(CHANNELS), len(BAND_EDGES) + 1)
"""(n_sources, n_bands). There is one cortical source under each electrode."""
_BLINK_TOPOGRAPHY = np.array([1, 1, 0.36, 0.36, 0.38, 0.38, 0.12, 0.12, 0.07, 0.07, 0.04, 0.04, 0.01, 0.01])
_RANDOM_STREAMS = ("order", "head", "background", "trials", "stimuli", "effect", "blinks", "line")
"""The index of a stream is part of its seed, so reordering these changes the generated data."""


@dataclass(frozen=True, kw_only=True)
class ClassEffect:
    """An oscillation and an ERP that are added to every trial of one condition.

    Attributes
    ----------
    channel : str
        The channel above the source of the oscillation, which lasts for the whole trial.
    band : str
        The name of the band that contains the oscillation.
    frequency_range : tuple of float
        The lowest and highest frequency of the oscillation, in Hz.
    rms : float
        The RMS amplitude of the oscillation, in µV at ``effect=1``.
    erp_channel : str
        The channel above the source of the ERP, which is a Gaussian pulse.
    erp_latency, erp_width : float
        The time of the pulse's peak and its standard deviation, in seconds.
    erp_peak : float
        The signed peak amplitude, in µV at ``effect=1``.
    """

    channel: str
    band: str
    frequency_range: tuple[float, float]
    rms: float
    erp_channel: str
    erp_latency: float
    erp_width: float
    erp_peak: float


CLASS_EFFECTS = {
    "familiar": ClassEffect(
        channel="P3",
        band="alpha",
        frequency_range=(9, 12),
        rms=11.0,
        erp_channel="P4",
        erp_latency=0.40,
        erp_width=0.06,
        erp_peak=14.0,
    ),
    "face": ClassEffect(
        channel="C4",
        band="beta",
        frequency_range=(17, 25),
        rms=6.0,
        erp_channel="T8",
        erp_latency=0.17,
        erp_width=0.025,
        erp_peak=-16.0,
    ),
}
"""The effect of each condition. With two classes, only ``familiar`` applies."""


@dataclass(frozen=True)
class Simulation:
    """A simulated EEG experiment with a block of faces and a block of equations, familiar or unfamiliar.

    Each subject has one recording with 14 channels at 256 Hz, in which 2.5 s trials alternate with 1.5 s
    pauses. The signal is the sum of 1/f background activity with a posterior alpha peak, the class effects,
    sensor noise, blinks and 50 Hz line noise. Familiar images add alpha power at P3 and a positive ERP at P4
    after 400 ms. Faces add beta power at C4 and a negative ERP at T8 after 170 ms.

    Parameters
    ----------
    subjects : int, default=8
        The number of subjects.
    trials_per_class : int, default=20
        Each subject has ``classes * trials_per_class`` trials.
    classes : {2, 4}, default=4
        With 4, the classes are ``familiar-face``, ``unfamiliar-face``, ``familiar-equation`` and
        ``unfamiliar-equation``. With 2, they are ``familiar`` and ``unfamiliar``.
    effect : float, default=1.0
        Scales the amplitude of the class effects. At 0, no signal component depends on the class.
    subject_fingerprint : float, default=1.0
        Scales the differences between subjects in head geometry and in the power of each source and band.
    trial_fingerprint : float, default=1.0
        Scales a random pattern of band power that is constant within each trial.
    stimulus_fingerprint : float, default=1.0
        Scales each image's band power, amplitude envelope and evoked response, which all subjects share.
    blinks : float, default=12.0
        The number of blinks per minute.
    line_noise : float, default=5.0
        The mean amplitude of the line noise, in µV.
    labels : {"stimulus", "trial", "subject"}, default="stimulus"
        The level at which the label is assigned. With ``"trial"``, subjects share no images and the trials
        have no ``stimulus`` column. With ``"subject"``, all trials of a subject have the same class.
    seed : int, default=0
        The seed of all random streams.

    Attributes
    ----------
    class_names : tuple of str
        The names of the classes.

    Raises
    ------
    InputError
        If ``classes`` or ``labels`` is not an allowed value, or ``subjects`` or ``trials_per_class`` is less
        than 1.

    Notes
    -----
    Each component has its own random stream, for each subject. A simulation with ``blinks=0`` or
    ``effect=0`` therefore gives the same recordings without that component, and subtracting the two
    isolates it. A subject's data does not depend on ``subjects``.

    Examples
    --------
    >>> simulation = Simulation(subjects=2, trials_per_class=3, classes=2)
    >>> simulation.class_names
    ('familiar', 'unfamiliar')
    >>> simulation.generate_signal(0).data.shape
    (14, 7168)
    """

    subjects: int = 8
    trials_per_class: int = 20
    classes: Literal[2, 4] = 4
    effect: float = 1.0
    subject_fingerprint: float = 1.0
    trial_fingerprint: float = 1.0
    stimulus_fingerprint: float = 1.0
    blinks: float = 12.0
    line_noise: float = 5.0
    labels: Literal["stimulus", "trial", "subject"] = "stimulus"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.classes not in (2, 4):
            raise InputError(f"Simulation: classes must be 2 or 4, not {self.classes!r}.")
        if self.labels not in ("stimulus", "trial", "subject"):
            raise InputError(
                f"Simulation: labels must be 'stimulus', 'trial' or 'subject', not {self.labels!r}."
            )
        for name, value in (("subjects", self.subjects), ("trials_per_class", self.trials_per_class)):
            if value < 1:
                raise InputError(f"Simulation: {name} must be at least 1, not {value!r}.")

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names of the classes."""
        if self.classes == 2:
            return ("familiar", "unfamiliar")
        return ("familiar-face", "unfamiliar-face", "familiar-equation", "unfamiliar-equation")

    def make_recordings(self) -> list[Recording]:
        """Create the recordings without generating their samples.

        Returns
        -------
        list of Recording
            One per subject. ``Recording.load`` generates the samples.
        """
        hidden_columns = ["image_index", "stimulus"] if self.labels == "trial" else ["image_index"]
        recordings = []
        for subject_index in range(self.subjects):
            subject = f"{subject_index + 1:02}"
            trials = self._make_trials(subject_index).drop(columns=hidden_columns)
            recording = Recording(
                name=f"simulated-{subject}_raw.fif",
                load=partial(self.generate_signal, subject_index),
                sfreq=SFREQ,
                channels=CHANNELS,
                duration=self._n_samples / SFREQ,
                trials=trials,
                identity={"subject": subject},
                events=trials["label"].value_counts().sort_index().to_dict(),
            )
            recordings.append(recording)
        return recordings

    def write(self, folder: str | Path) -> Path:
        """Write one FIF file per subject, and a manifest with one row per trial.

        Parameters
        ----------
        folder : str or Path
            The output directory. It is created if necessary, and files with the same names are overwritten.

        Returns
        -------
        Path
            The path of ``manifest.csv`` in that directory.
        """
        import mne

        output_directory = Path(folder)
        output_directory.mkdir(parents=True, exist_ok=True)
        trial_tables = []
        for recording in self.make_recordings():
            info = mne.create_info(list(CHANNELS), SFREQ, "eeg")
            info["description"] = "Simulated by eegfold"
            raw = mne.io.RawArray(recording.load().data.astype(float) * 1e-6, info, verbose="error")
            trials = recording.trials
            raw.set_annotations(mne.Annotations(trials["onset"], trials["duration"], list(trials["label"])))
            raw.save(output_directory / recording.name, overwrite=True, verbose="error")
            trial_tables.append(trials.assign(path=recording.name, **recording.identity))
        manifest_path = output_directory / "manifest.csv"
        pd.concat(trial_tables).set_index("path").to_csv(manifest_path)
        return manifest_path

    def generate_signal(self, subject_index: int) -> Signal:
        """Generate the samples of one subject.

        Parameters
        ----------
        subject_index : int
            Zero-based.

        Returns
        -------
        Signal
            With ``data`` of shape (14, n_samples), float32, in µV.
        """
        trials = self._make_trials(subject_index)
        head_rng = self._make_rng("head", subject_index)
        mixing_matrix = generate_mixing_matrix(head_rng, self.subject_fingerprint)
        log_gains = (
            0.2 * self.subject_fingerprint * (head_rng.normal(size=_GAIN_SHAPE) + 0.5 * head_rng.normal())
        )

        # The background is stationary, because drift would distinguish the blocks and therefore the classes.
        background_rng = self._make_rng("background", subject_index)
        sources = generate_cortical_noise(background_rng, log_gains, self._n_samples)
        # Cross-fade from the background to each trial's own activity at constant power.
        trial_sources = _get_trial_view(sources)
        trial_sources *= np.sqrt(1 - _TRIAL_TAPER**2)
        trial_sources += _TRIAL_TAPER * self._generate_trial_sources(subject_index, trials, log_gains)
        self._add_class_effects(trial_sources, subject_index, trials)

        data = mixing_matrix @ sources
        data += 1.5 * background_rng.standard_normal(data.shape, dtype=np.float32)  # Sensor noise.
        data += np.outer(_BLINK_TOPOGRAPHY.astype(np.float32), self._generate_blinks(subject_index))
        data += self._generate_line_noise(subject_index)
        return Signal(data, SFREQ, CHANNELS, segments=np.array([[0, self._n_samples]]))

    @property
    def _n_samples(self) -> int:
        """The length of a recording, which ends with one interval that has no trial."""
        return (self.classes * self.trials_per_class + 1) * _ONSET_INTERVAL

    def _make_rng(self, stream: str, subject_index: int | None) -> np.random.Generator:
        """Create the generator of one stream for one subject, or for all if ``subject_index`` is None."""
        subject_key = 0 if subject_index is None else subject_index + 1
        return np.random.default_rng([self.seed, _RANDOM_STREAMS.index(stream), subject_key])

    def _make_trials(self, subject_index: int) -> pd.DataFrame:
        """Create one subject's trial table, with a random order of blocks and of images in each block."""
        rng = self._make_rng("order", subject_index)
        n_trials = self.classes * self.trials_per_class
        block_direction = rng.choice([1, -1])
        blocks = np.array_split(np.arange(n_trials), 2)[::block_direction]
        image_indices = np.concatenate([rng.permutation(block) for block in blocks])
        if self.labels == "subject":
            class_indices = np.full(n_trials, subject_index % self.classes)
        elif self.classes == 2:
            class_indices = image_indices % 2
        else:
            is_equation = image_indices >= n_trials // 2
            class_indices = 2 * is_equation + image_indices % 2
        return pd.DataFrame(
            {
                "onset": (_N_PAUSE_SAMPLES + np.arange(n_trials) * _ONSET_INTERVAL) / SFREQ,
                "duration": TRIAL_SECONDS,
                "label": [self.class_names[index] for index in class_indices],
                "block": ["1"] * (n_trials // 2) + ["2"] * (n_trials // 2),
                "stimulus": [f"image-{index + 1:03}" for index in image_indices],
                "image_index": image_indices,
            }
        )

    def _generate_trial_sources(
        self, subject_index: int, trials: pd.DataFrame, subject_log_gains: NDArray[np.float64]
    ) -> Samples:
        """Generate activity of shape (n_trials, n_sources, n_trial_samples) with all three fingerprints."""
        trial_rng = self._make_rng("trials", subject_index)
        stimulus_rng = self._make_rng("stimuli", subject_index if self.labels == "trial" else None)
        image_indices = trials["image_index"].to_numpy()
        shape = (len(trials), *_GAIN_SHAPE)
        log_gains = subject_log_gains + 0.3 * self.trial_fingerprint * trial_rng.normal(size=shape)
        log_gains += 0.36 * self.stimulus_fingerprint * stimulus_rng.normal(size=shape)[image_indices]
        log_envelopes = generate_band_limited_noise(stimulus_rng, shape[:2], (0.3, 1.3))[image_indices]
        evoked = generate_band_limited_noise(stimulus_rng, shape[:2], (1, 8))[image_indices]
        sources = generate_cortical_noise(trial_rng, log_gains, N_TRIAL_SAMPLES)
        sources *= np.exp(0.2 * self.stimulus_fingerprint * log_envelopes)
        return sources + 4 * self.stimulus_fingerprint * evoked

    def _add_class_effects(self, trial_sources: Samples, subject_index: int, trials: pd.DataFrame) -> None:
        """Add ``CLASS_EFFECTS`` in place to sources of shape (n_trials, n_sources, n_trial_samples)."""
        rng = self._make_rng("effect", subject_index)
        for condition, effect in CLASS_EFFECTS.items():
            mask = np.array([condition in label.split("-") for label in trials["label"]])
            noise = generate_band_limited_noise(rng, (len(trials),), effect.frequency_range)
            oscillations = effect.rms * _TRIAL_TAPER * noise
            erp = effect.erp_peak * np.exp(
                -0.5 * ((_TRIAL_TIMES - effect.erp_latency) / effect.erp_width) ** 2
            )
            trial_sources[mask, CHANNELS.index(effect.channel)] += self.effect * oscillations[mask]
            trial_sources[mask, CHANNELS.index(effect.erp_channel)] += self.effect * erp

    def _generate_blinks(self, subject_index: int) -> Samples:
        """Generate the blink signal at Fp1 in µV. Blink times are independent of the trials."""
        rng = self._make_rng("blinks", subject_index)
        waveform = np.zeros(self._n_samples, dtype=np.float32)
        for _ in range(round(self.blinks * self._n_samples / SFREQ / 60)):
            phase = np.linspace(0, 1, round(rng.uniform(0.3, 0.45) * SFREQ))
            start = rng.integers(self._n_samples - len(phase))
            # The exponent 0.7 skews the pulse, because the eyelid closes faster than it opens.
            waveform[start : start + len(phase)] += rng.uniform(120, 220) * np.sin(np.pi * phase**0.7) ** 2
        return waveform

    def _generate_line_noise(self, subject_index: int) -> Samples:
        """Generate line noise of shape (n_channels, n_samples) in µV, with a random amplitude per channel."""
        sinusoid = np.sin(2 * np.pi * LINE_FREQUENCY / SFREQ * np.arange(self._n_samples)).astype(np.float32)
        amplitudes = self.line_noise * self._make_rng("line", subject_index).uniform(0.5, 1.5, len(CHANNELS))
        return np.outer(amplitudes.astype(np.float32), sinusoid)


def _get_trial_view(sources: Samples) -> Samples:
    """Return a writable view of the trials, of shape (n_trials, n_sources, n_trial_samples)."""
    return sources.reshape(len(sources), -1, _ONSET_INTERVAL)[:, :-1, _N_PAUSE_SAMPLES:].swapaxes(0, 1)
