"""The encoders and projection heads of CLISA and DAEST, and their contrastive loss.

Kernel sizes are defined as durations, so they follow the sampling rate. The names of parameters, buffers
and submodules are keys in model files. Renaming one needs a migration.
"""

from math import e, pi

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from eegfold.estimators.neural.networks import RobustChannelScaler, count_samples

_N_FILTERS = 16
N_ENCODER_FEATURES = _N_FILTERS**2
_KERNEL_SECONDS = 0.24
_POOL_SECONDS = 0.12
_DAEST_DILATIONS = (1, 3, 6, 12)
"""In samples at ``_DAEST_SFREQ``."""
_DAEST_SFREQ = 125
_MIN_VARIANCE = 1e-20


class StratifiedNormalization(nn.Module):
    """Standardise each map over time and over the excerpts of one subject, which are half of the batch."""

    def forward(self, maps: Tensor) -> Tensor:
        """Normalise maps of shape (2 * n_stimuli, n_maps, n_times)."""
        maps_by_subject = maps.unflatten(0, (2, -1))
        centered = maps_by_subject - maps_by_subject.mean(dim=(1, 3), keepdim=True)
        std = centered.square().mean(dim=(1, 3), keepdim=True).clamp_min(_MIN_VARIANCE).sqrt()
        return (centered / (std + 0.001)).flatten(0, 1)


class ContrastiveEncoder(nn.Module):
    """Base class of the encoders. ``forward`` computes the features of each window independently.

    Parameters
    ----------
    signals : ndarray of shape (n_windows, n_channels, n_times)
        The training windows, from which the channel scaling is estimated.
    sfreq : float
        The sampling rate in Hz.
    n_excerpt_times : int
        The number of samples in a training excerpt.

    Attributes
    ----------
    projector : torch.nn.Sequential
        The projection head. It is used only in training.
    """

    projector: nn.Sequential

    def __init__(self, signals: NDArray[np.float32], sfreq: float, n_excerpt_times: int) -> None:
        super().__init__()
        self.scaling = RobustChannelScaler(signals)
        self.input_normalization = StratifiedNormalization()
        kernel_size = min(count_samples(_KERNEL_SECONDS, sfreq), signals.shape[2], n_excerpt_times)
        self.temporal = nn.Conv2d(1, _N_FILTERS, (1, kernel_size), padding=(0, (kernel_size - 1) // 2))
        # With this padding, a kernel of even size shortens the signal by one sample.
        n_filtered_times = n_excerpt_times - (kernel_size + 1) % 2
        self.pool_size = min(count_samples(_POOL_SECONDS, sfreq), n_filtered_times)
        self.n_pooled_times = n_filtered_times // self.pool_size

    def compute_maps(self, signals: Tensor) -> Tensor:
        """Map scaled signals (batch_size, n_channels, n_times) to (batch_size, 256, n_filtered_times)."""
        raise NotImplementedError

    def project_excerpts(self, excerpts: Tensor) -> Tensor:
        """Map a contrastive batch (2 * n_stimuli, n_channels, n_times) to one unit vector per excerpt."""
        maps = self.compute_maps(self.input_normalization(self.scaling(excerpts)))
        return functional.normalize(self.projector(maps).flatten(1))


class CLISAEncoder(ContrastiveEncoder):
    """Spatial filters followed by temporal filters. For the parameters, see ``ContrastiveEncoder``."""

    def __init__(self, signals: NDArray[np.float32], sfreq: float, n_excerpt_times: int) -> None:
        super().__init__(signals, sfreq, n_excerpt_times)
        self.spatial = nn.Conv1d(signals.shape[1], _N_FILTERS, kernel_size=1)
        self.projector = nn.Sequential(
            nn.ELU(),
            nn.AvgPool1d(self.pool_size),
            StratifiedNormalization(),
            nn.Conv1d(N_ENCODER_FEATURES, 2 * _N_FILTERS, kernel_size=1, groups=_N_FILTERS),
            nn.ELU(),
            _build_depthwise_convolution(2 * _N_FILTERS, min(6, self.n_pooled_times), depth=2),
            nn.ELU(),
            StratifiedNormalization(),
        )

    def compute_maps(self, signals: Tensor) -> Tensor:
        return self.temporal(self.spatial(signals).unsqueeze(1)).flatten(1, 2)

    def forward(self, windows: Tensor) -> Tensor:
        """Return the differential entropy of each map, of shape (batch_size, 256)."""
        variance = self.compute_maps(self.scaling(windows)).var(dim=2, correction=0)
        return 0.5 * torch.log(2 * pi * e * variance.clamp_min(_MIN_VARIANCE))


class DAESTEncoder(ContrastiveEncoder):
    """Temporal filters, dilated spatial filters and attention. For the parameters, see the base class."""

    def __init__(self, signals: NDArray[np.float32], sfreq: float, n_excerpt_times: int) -> None:
        super().__init__(signals, sfreq, n_excerpt_times)
        dilations = [count_samples(dilation / _DAEST_SFREQ, sfreq) for dilation in _DAEST_DILATIONS]
        self.spatial = nn.ModuleList(
            nn.Conv1d(
                _N_FILTERS * signals.shape[1],
                4 * _N_FILTERS,
                kernel_size=3,
                padding=dilation,
                dilation=dilation,
                groups=_N_FILTERS,
            )
            for dilation in dilations
        )
        causal_padding = nn.ConstantPad1d((self.pool_size - 1, 0), 0.0)
        self.attention = nn.Sequential(
            causal_padding,
            _build_depthwise_convolution(N_ENCODER_FEATURES, self.pool_size),
            nn.ReLU(),
            causal_padding,
            nn.AvgPool1d(self.pool_size, stride=1),
            nn.Conv1d(N_ENCODER_FEATURES, N_ENCODER_FEATURES, kernel_size=1),
            nn.Sigmoid(),
        )
        kernel_size = min(3, (self.n_pooled_times + 1) // 2)
        self.projector = nn.Sequential(
            nn.AvgPool1d(self.pool_size),
            StratifiedNormalization(),
            _build_depthwise_convolution(N_ENCODER_FEATURES, kernel_size, depth=2),
            nn.ReLU(),
            _build_depthwise_convolution(2 * N_ENCODER_FEATURES, kernel_size, depth=2),
            nn.ReLU(),
            StratifiedNormalization(),
        )

    def compute_maps(self, signals: Tensor) -> Tensor:
        filtered = self.temporal(signals.unsqueeze(1)).flatten(1, 2)
        hidden = torch.cat([convolution(filtered) for convolution in self.spatial], dim=1)
        return self.attention(hidden) * hidden.relu()

    def forward(self, windows: Tensor) -> Tensor:
        """Return the mean of each map over time, of shape (batch_size, 256)."""
        return self.compute_maps(self.scaling(windows)).mean(dim=2)


def compute_contrastive_loss(projections: Tensor, temperature: float) -> Tensor:
    """Compute the normalised temperature-scaled cross-entropy (NT-Xent) of a contrastive batch.

    For excerpt ``i`` with positive pair ``j``, the loss is
    ``-log(exp(z_i · z_j / T) / sum(exp(z_i · z_k / T) for k != i))``.

    Parameters
    ----------
    projections : Tensor of shape (2 * n_stimuli, n_dimensions)
        The unit vectors ``z``. Rows ``i`` and ``i + n_stimuli`` are a positive pair.
    temperature : float
        The temperature ``T``.

    Returns
    -------
    Tensor
        The mean loss over the excerpts, as a scalar.
    """
    indices = torch.arange(len(projections), device=projections.device)
    similarity = (projections @ projections.T).masked_fill(indices[:, None] == indices, -torch.inf)
    return functional.cross_entropy(similarity / temperature, indices.roll(len(indices) // 2))


def _build_depthwise_convolution(n_maps: int, kernel_size: int, depth: int = 1) -> nn.Conv1d:
    """Build a convolution that applies ``depth`` filters to each map separately."""
    return nn.Conv1d(n_maps, depth * n_maps, kernel_size, groups=n_maps)
