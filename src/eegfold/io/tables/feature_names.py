"""Parsing of feature names, such as ``Fp1_alpha_psd``, into channel, band and kind."""

import re
from functools import cache

from eegfold.io.columns import normalize_column_name
from eegfold.utils.channels import find_standard_name

FeatureDescription = tuple[str | None, str | None, str | None]
"""The channel, band and kind of a feature. An unknown part is None."""

_NUMBERED_CHANNEL_PATTERN = re.compile(r"(eeg|exg)?(ch|chan|channel|electrode|eeg)\d+")
_STANDARD_BAND = r"(?:(?:low|high)[-_ ]?)?(?:delta|theta|alpha|beta|gamma|mu|sigma)[12lh]?"
_BAND_FIRST_PATTERN = re.compile(
    rf"(?:(?P<kind>.+?)[-_. ])??(?P<band>{_STANDARD_BAND})[-_. ](?P<channel>[^-_. ]+)", re.I
)
_CHANNEL_FIRST_PATTERN = re.compile(
    rf"(?P<channel>.+?)[-_. ](?P<band>{_STANDARD_BAND})(?:[-_. ](?P<kind>.+))?", re.I
)
_CUSTOM_BAND_PATTERN = re.compile(r"(?P<channel>[^_]+)_(?P<band>[^_]+)(?:_(?P<kind>.+))?")


@cache
def parse_feature_name(name: str) -> FeatureDescription | None:
    """Extract the channel, band and kind from a column name.

    Parameters
    ----------
    name : str
        A column name such as ``Fp1_alpha_psd``, ``Alpha_TP9`` or ``F3-F4_alpha``.

    Returns
    -------
    tuple of (channel, band, kind) or None
        None unless the name contains a recognized channel, or a standard band after any channel name.
    """
    channel_first_match = _CHANNEL_FIRST_PATTERN.fullmatch(name)
    matches = [_BAND_FIRST_PATTERN.fullmatch(name), channel_first_match, _CUSTOM_BAND_PATTERN.fullmatch(name)]
    for match in filter(None, matches):
        # An asymmetry feature names two channels, such as F3-F4.
        standard_names = [find_standard_name(channel) for channel in match["channel"].split("-")]
        if all(standard_names):
            return _make_description("-".join(map(str, standard_names)), match)
        if is_numbered_channel(match["channel"]):
            return _make_description(match["channel"], match)
    if channel_first_match:
        return _make_description(channel_first_match["channel"], channel_first_match)
    return None


def is_numbered_channel(name: str) -> bool:
    """Return whether a name is a generic channel name, such as ``ch1`` or ``EEG Channel 2``."""
    return _NUMBERED_CHANNEL_PATTERN.fullmatch(normalize_column_name(name)) is not None


def _make_description(channel: str, match: re.Match[str]) -> FeatureDescription:
    """Combine ``channel`` with the matched band and kind. A standard band is converted to lower case."""
    band = match["band"]
    if re.fullmatch(_STANDARD_BAND, band, re.I):
        band = band.lower()
    return channel, band, match["kind"]
