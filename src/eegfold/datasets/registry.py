"""The registry of public datasets, and detection of the one that a source refers to.

These data sets are recognised in their released layouts. Pass the root, one of the directories below, or
one subject's file; labels, subjects and stimuli need no options. eegfold includes none of the data: get it
from its authors, under their terms, and cite them.

**Only FACED's feature readers have been run on the real release.** The others are tested on simulated
files of the documented layout, and MOABB on its simulated data set, so compare what ``eegfold inspect``
prints with the data set's documentation.

- Each clip is one trial, and the clip is its stimulus. No filter or window spans two clips.
- Ratings become trial columns, from which a task can make other classes or a target.
- A renamed directory is recognised by its file names and the shapes of their arrays.
- ``source.pattern`` selects among the files, as in ``EEG_Features/DE/sub00*``. Identities, sampling rates
  and units still come from the data set.
- Pickles may contain only numeric arrays. Reading one never runs code from it.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.containers.source import Source
from eegfold.datasets.deap import read_deap
from eegfold.datasets.discovery import DatasetQuery
from eegfold.datasets.dreamer import read_dreamer
from eegfold.datasets.faced import read_faced
from eegfold.datasets.moabb_adapter import MOABB_PREFIX, read_moabb_dataset
from eegfold.datasets.seed import SEED, SEED_IV

DATASET_READERS: dict[str, Callable[[DatasetQuery], Source | None]] = {
    "FACED": read_faced,
    "DEAP": read_deap,
    "SEED": SEED.read_source,
    "SEED-IV": SEED_IV.read_source,
    "DREAMER": read_dreamer,
}
"""The readers, in the order in which they are tried. Each returns None if it does not recognize the path."""


def is_moabb_source(source: str) -> bool:
    """Return whether a source has the form ``moabb:NAME``, in any letter case."""
    return source.lower().startswith(MOABB_PREFIX)


def read_dataset(
    source: str, settings: SourceSettings, features: Sequence[str] | None = None
) -> Source | None:
    """Read a public dataset, if ``source`` refers to one.

    Parameters
    ----------
    source : str
        An absolute path, or ``moabb:NAME``.
    settings : SourceSettings
        ``pattern`` selects among the dataset's files. ``manifest`` disables the detection of a path.
    features : sequence of str, optional
        The requested feature sets, which select between a dataset's released features and its signals.

    Returns
    -------
    Source or None
        None if no reader recognizes the path.

    Raises
    ------
    InputError
        If the dataset is recognized but cannot be read.
    """
    if is_moabb_source(source):
        return read_moabb_dataset(source[len(MOABB_PREFIX) :].strip(), settings)
    if settings.manifest:
        return None
    query = DatasetQuery(Path(source), settings.pattern, tuple(features or ()))
    for reader in DATASET_READERS.values():
        if (dataset := reader(query)) is not None:
            return dataset
    return None
