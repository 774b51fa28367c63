"""Discovery of a dataset's files, and selection among its released variants."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.io.paths import compute_file_hashes
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import make_natural_sort_key

logger = logging.getLogger(__name__)

_MAX_PROBED_FILES = 3


@dataclass(frozen=True)
class DatasetQuery:
    """The path and settings with which the user selects a dataset's files.

    Attributes
    ----------
    path : Path
        The dataset's root directory, one of its subdirectories or one of its files.
    pattern : str or None
        The setting ``source.pattern``, which filters the files in a directory.
    features : tuple of str
        The requested feature sets. Empty if the user did not specify any.
    """

    path: Path
    pattern: str | None
    features: tuple[str, ...]

    def find_files(
        self,
        subdirectory: str,
        name_pattern: str,
        has_expected_content: Callable[[Path], bool] | None = None,
    ) -> list[Path]:
        """Find the files of one variant of a dataset.

        Parameters
        ----------
        subdirectory : str
            A glob for the files' directory, relative to the dataset's root. Empty for the root itself.
        name_pattern : str
            A regular expression for the file names.
        has_expected_content : callable, optional
            Identifies the files by content if they were moved out of ``subdirectory``. By default, such
            files are not accepted.

        Returns
        -------
        list of Path
            In natural sort order.
        """
        candidates = self._list_candidates(subdirectory, name_pattern)
        files = sorted(filter(Path.is_file, candidates), key=make_natural_sort_key)
        files_in_subdirectory = [
            file for file in files if not subdirectory or file.parent.match(subdirectory)
        ]
        if files_in_subdirectory:
            return files_in_subdirectory
        if has_expected_content and has_matching_file(files, has_expected_content):
            return files
        return []

    def _list_candidates(self, subdirectory: str, name_pattern: str) -> set[Path]:
        """List the paths with a matching name, for ``path`` at any level from the root to a single file."""
        if not self.path.is_dir():
            return {self.path} if re.fullmatch(name_pattern, self.path.name) else set()
        parts = Path(subdirectory).parts
        candidates: set[Path] = set()
        for depth in range(len(parts) + 1):
            entries = self.path.glob("/".join([*parts[depth:], "*"]))
            candidates.update(entry for entry in entries if re.fullmatch(name_pattern, entry.name))
        if candidates and self.pattern:
            # The dataset defines the identities, so a placeholder such as {subject} is only a wildcard.
            glob = re.sub(r"\*?(\{\w+\}\*?)+", "*", self.pattern)
            candidates &= set(self.path.glob(glob))
        return candidates


@dataclass(frozen=True)
class DatasetVariant:
    """One form in which a dataset was released, such as its features or its raw signals.

    Attributes
    ----------
    title : str
        The name of the variant in messages.
    files : sequence of Path
        The files that were found. Empty if the variant is absent.
    read_files : callable
        Reads ``files`` and returns a `Source`.
    feature_sets : tuple of str
        The precomputed feature sets that it contains. Empty for signals, from which any can be computed.
    """

    title: str
    files: Sequence[Path]
    read_files: Callable[[Sequence[Path]], Source]
    feature_sets: tuple[str, ...] = ()

    def is_compatible(self, features: Sequence[str]) -> bool:
        """Return whether this variant can provide all of the feature sets in ``features``."""
        return not self.feature_sets or set(features) <= set(self.feature_sets)


def has_matching_file(files: Sequence[Path], predicate: Callable[[Path], bool]) -> bool:
    """Return whether any of the first few files satisfies ``predicate``.

    Several files are probed so that one damaged file does not prevent the detection of a dataset.

    Parameters
    ----------
    files : sequence of Path
        The candidate files.
    predicate : callable
        Tests a file's content. An ``InputError`` counts as False.

    Returns
    -------
    bool
        True if a probed file matches.
    """
    for file in files[:_MAX_PROBED_FILES]:
        try:
            if predicate(file):
                return True
        except InputError:
            logger.debug("Cannot probe %s", file, exc_info=True)
    return False


def read_preferred_variant(
    dataset_name: str,
    query: DatasetQuery,
    variants: Sequence[DatasetVariant],
    find_sidecars: Callable[[Path], list[Path]] | None = None,
) -> Source | None:
    """Read the first variant that is present and can provide the requested features.

    Parameters
    ----------
    dataset_name : str
        The name of the dataset in messages.
    query : DatasetQuery
        The user's path and requested features.
    variants : sequence of DatasetVariant
        In order of preference.
    find_sidecars : callable, optional
        Returns the additional files that are read with a data file, such as its ratings. They are hashed too.

    Returns
    -------
    Source or None
        None if no variant is present. If several are, a finding names the one that was read.

    Raises
    ------
    InputError
        If only precomputed features are present and they are not the requested ones.
    """
    present_variants = [variant for variant in variants if variant.files]
    if not present_variants:
        return None
    selected = next((variant for variant in present_variants if variant.is_compatible(query.features)), None)
    if selected is None:
        titles = " and ".join(variant.title for variant in present_variants)
        raise InputError(
            f"{query.path} contains {dataset_name}'s {titles} but no signals, so the features "
            f"'{','.join(query.features)}' cannot be computed. Omit {format_option('features')}, "
            "or pass the directory that contains the signals."
        )
    source = selected.read_files(selected.files)

    files = []
    for file in selected.files:
        files += [file, *(find_sidecars(file) if find_sidecars else [])]
    # A sidecar can be outside the user's path, so hashes are keyed relative to the common parent directory.
    root = Path(os.path.commonpath([query.path, *files]))
    source = replace(source, hashes=compute_file_hashes(files, root))

    other_titles = [
        variant.title for variant in present_variants if set(variant.files).isdisjoint(selected.files)
    ]
    if not other_titles:
        return source
    message = (
        f"Read {dataset_name}'s {selected.title}. The directory also contains its "
        f"{' and '.join(other_titles)}; to use another variant, pass that variant's directory as the source."
    )
    finding = Finding("source", "info", message, code="dataset_variant_selected")
    return replace(source, findings=[finding, *source.findings])
