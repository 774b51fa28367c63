"""Simulated recordings whose design can suggest a class effect where there is none.

Each function takes a random generator and ``effect``, which scales a 10 Hz oscillation at parietal channels
in class ``b``, and returns a source and the options for ``eegfold.run``.
"""

import mne
import numpy as np
from designs.tables import draw_balanced_labels

CHANNELS = ["Fp1", "Fp2", "F7", "Fz", "F8", "C3", "Cz", "C4", "P3", "P4", "O1", "O2"]
CLASS_NAMES = np.array(["a", "b"])
SFREQ = 128


def draw_background(rng, seconds, sfreq=SFREQ, exponent=1.0):
    """Draw 1/f**exponent noise of shape (n_channels, n_samples), with a standard deviation of 10 µV."""
    n_samples = round(seconds * sfreq)
    amplitudes = np.maximum(np.fft.rfftfreq(n_samples, 1 / sfreq), 0.5) ** (-exponent / 2)
    samples = np.fft.irfft(np.fft.rfft(rng.normal(size=(len(CHANNELS), n_samples))) * amplitudes, n_samples)
    return 10 * samples / samples.std()


def make_raw(samples, onsets, durations, labels, effect, sfreq=SFREQ):
    """Add the class effect to ``samples`` (µV), and wrap them with one annotation per trial."""
    times = np.arange(samples.shape[1]) / sfreq
    for onset, duration, label in np.broadcast(onsets, durations, labels):
        in_trial = (onset <= times) & (times < onset + duration)
        samples[8:10, in_trial] += 3 * effect * label * np.sin(2 * np.pi * 10 * times[in_trial])
    raw = mne.io.RawArray(samples * 1e-6, mne.create_info(CHANNELS, sfreq, "eeg"), verbose="error")
    return raw.set_annotations(mne.Annotations(onsets, durations, CLASS_NAMES[labels]))


def simulate_trial_durations(rng, effect):
    """Stationary noise, with trials of 2 s in one class and 7 s in the other."""
    source = {}
    for subject in range(10):
        labels = draw_balanced_labels(rng, 1, 40)
        durations = np.where(labels, 7.0, 2.0)
        onsets = 2 + np.cumsum(durations + 1) - durations
        source[subject] = make_raw(draw_background(rng, 226), onsets, durations, labels, effect)
    return source, {"events": "a,b", "clean": False}


def simulate_file_lengths(rng, effect):
    """Resting recordings with blinks last 25 s in one class and 75 s in the other, and are cleaned."""
    blink_map = np.array([1, 1, 0.4, 0.35, 0.4, 0.15, 0.15, 0.15, 0.05, 0.05, 0, 0])
    source = {}
    for subject in range(12):
        label = subject % 2
        seconds = 75 if label else 25
        samples = draw_background(rng, seconds)
        blink_onsets = rng.random(samples.shape[1]) < 0.25 / SFREQ
        samples += np.outer(blink_map, np.convolve(blink_onsets, 70 * np.hanning(40), "same"))
        source[subject] = make_raw(samples, [0], [seconds], [label], effect)
    return source, {"events": "a,b"}


def simulate_sampling_rates(rng, effect):
    """White noise, recorded at 200 Hz in one class and at 400 Hz in the other."""
    source = {}
    for subject in range(16):
        label = subject % 2
        sfreq = 400 if label else 200
        samples = draw_background(rng, 15, sfreq, exponent=0) * rng.lognormal(0, 0.1)
        source[subject] = make_raw(samples, [0], [15], [label], effect, sfreq)
    return source, {"events": "a,b", "clean": False}


def simulate_channel_sets(rng, effect):
    """One class lacks the occipital channels, and each recording has the average reference of its own."""
    source = {}
    for subject in range(16):
        label = subject % 2
        samples = draw_background(rng, 15)
        samples[-2:] *= 3
        raw = make_raw(samples, [0], [15], [label], effect).pick(CHANNELS[:-2] if label else CHANNELS)
        source[subject] = raw.set_eeg_reference(verbose="error")
    return source, {"events": "a,b", "clean": False}


def simulate_gaze(rng, effect):
    """The class sets the direction of a saccade, which appears at F7 and F8 with opposite signs."""
    source = {}
    for subject in range(8):
        labels, samples = draw_balanced_labels(rng, 1, 30), draw_background(rng, 96)
        onsets = 3 + 3 * np.arange(30)
        for onset, label in zip(onsets, labels, strict=True):
            start = round((onset + 0.25) * SFREQ)
            samples[[2, 4], start : start + SFREQ // 2] += np.array([[20], [-20]]) * (2 * label - 1)
        source[subject] = make_raw(samples, onsets, 0, labels, effect)
    # Only the features of ERP epochs let lda see the sign. Without tmax, these events start long trials.
    return source, {"events": "a,b", "tmax": 0.8, "clean": False}


def simulate_muscle(rng, effect):
    """One class has broadband muscle activity above 20 Hz at the lateral frontal channels."""
    source = {}
    for subject in range(8):
        labels, samples = draw_balanced_labels(rng, 1, 24), draw_background(rng, 76)
        onsets = 2 + 3 * np.arange(24)
        for onset in onsets[labels == 1]:
            burst = np.diff(rng.normal(0, 3, (2, 2 * SFREQ + 1)))
            samples[[2, 4], onset * SFREQ : (onset + 2) * SFREQ] += burst
        source[subject] = make_raw(samples, onsets, 2, labels, effect)
    return source, {"events": "a,b", "clean": False}
