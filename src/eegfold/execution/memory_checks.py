"""Refusal of a fit that cannot run in the available memory, before its inputs are computed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.execution.jobs import FitJob
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.transfer.filter_bank import get_covariance_shape
from eegfold.transfer.signals import format_signal_memory_hint
from eegfold.utils.memory import check_memory


def check_covariance_fit_memory(
    pipeline: DecodingPipeline, windows: Windows, splits: Sequence[Split]
) -> None:
    """Raise ``InputError`` if the covariances of ``windows`` and the largest fit on them exceed the memory.

    Covariances grow with the square of the channel count, so they can be much larger than ``windows``. The
    scheduler checks every other model before its first fit.

    Parameters
    ----------
    pipeline : DecodingPipeline
    windows : Windows
        Before ``pipeline.transform``.
    splits : sequence of Split
    """
    model = pipeline.trainer.model
    shape = get_covariance_shape(model.transform_signals, windows, pipeline.study)
    if shape is None:
        return
    placeholder = np.broadcast_to(np.float32(0), shape)  # It allocates nothing.
    job = FitJob(pipeline, replace(windows, signals=placeholder), splits)
    check_memory(
        placeholder.nbytes + max(map(job.estimate_memory, splits), default=0),
        f"One fit of '{model.name}' on {shape[0]:,} windows of {shape[-1]} channels",
        format_signal_memory_hint(),
    )
