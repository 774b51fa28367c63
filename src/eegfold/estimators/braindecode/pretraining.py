"""The data on which the published encoders were pretrained, and its overlap with a study's data."""

import re
from typing import NamedTuple

from eegfold.containers.findings import Finding
from eegfold.containers.source import Source


class _Corpus(NamedTuple):
    """The pretraining data that an encoder's paper lists, with the data sets that eegfold recognises."""

    summary: str
    citation: str
    datasets: tuple[str, ...]


_CORPORA = {
    "cbramod": _Corpus("the Temple University Hospital (TUH) EEG corpus", "Wang et al., 2025", ("TUH",)),
    "labram": _Corpus(
        "about 2,500 hours of EEG, including PhysioNet's motor imagery set, the SEED series and parts of TUH",
        "Jiang et al., 2024",
        ("PhysionetMI", "SEED", "SEED-IV", "BI2015a", "TUH"),
    ),
    # Its paper excludes the data sets on which it is evaluated: PhysionetMI, FACED and BNCI2014_001.
    "reve": _Corpus(
        "92 data sets, including TUH and many from MOABB and OpenNeuro",
        "El Ouahidi et al., 2025",
        (
            *("AlexMI", "BNCI2014_004", "BNCI2015_001", "BNCI2015_004", "Cho2017", "Lee2019_MI", "Liu2024"),
            *("Ofner2017", "Shin2017A", "Weibo2014", "Zhou2016", "Schirrmeister2017", "Dreyer2023"),
            *("Kalunga2016", "Lee2019_SSVEP", "Nakanishi2015", "BI2014a", "BI2014b", "BI2015a", "BI2015b"),
            *(
                "BNCI2014_008",
                "BNCI2014_009",
                "BNCI2015_003",
                "EPFLP300",
                "Sosulski2019",
                "Lee2019_ERP",
                "TUH",
            ),
        ),
    ),
}
_FILE_PATTERNS = {
    "PhysionetMI": re.compile(r"S\d{3}R\d{2}\.edf"),
    "TUH": re.compile(r"([a-z]{8}|\d{8})_s\d{3}_t\d{3}\.edf"),
}
_SIGNATURES = {
    "PhysionetMI": (160, 64, {"T9", "T10", "Iz"}),
    "Kalunga2016": (256, 8, {"Oz", "O1", "O2", "PO3", "POz", "PO7", "PO8", "PO4"}),
}
"""The sampling rate, the number of channels and characteristic ones, which survive renaming the files."""


def check_pretraining_overlap(model_name: str, class_name: str, source: Source) -> Finding:
    """Report whether the published weights of an architecture have seen the data of ``source``.

    Parameters
    ----------
    model_name : str
        The model's name in the results.
    class_name : str
        Its braindecode class.
    source : Source

    Returns
    -------
    Finding
        A warning with the code ``pretraining_overlap``, or else a note on what was not checked.
    """
    corpus = _CORPORA.get(class_name.lower())
    overlap = sorted(_identify_datasets(source) & set(corpus.datasets)) if corpus else []
    details = {"model": model_name, "datasets": overlap}
    if corpus and overlap:
        message = (
            f"Model '{model_name}': this data appears to be from {' and '.join(overlap)}, which is among the "
            f"pretraining data of the published {class_name} weights ({corpus.citation}). If the checkpoint "
            "derives from them, the encoder may have seen the test recordings, without their labels, so its "
            "score can be too high for new subjects. Confirm it on other data."
        )
        return Finding("leakage", "warning", message, code="pretraining_overlap", details=details)
    origin = (
        f"the published {class_name} weights were pretrained on {corpus.summary} ({corpus.citation}). This "
        "data is not recognised as part of that, but only some data sets can be recognised"
        if corpus
        else "the data on which its checkpoint was trained is unknown"
    )
    message = f"Model '{model_name}': {origin}. Check that the checkpoint has not seen these subjects."
    return Finding("leakage", "info", message, code="pretraining_data", details=details)


def _identify_datasets(source: Source) -> set[str]:
    """Collect candidate names from the reader's description, the file names and the recording setup."""
    names = set(re.findall(r"[\w-]+", source.description))
    names |= {name.rstrip("ABC") for name in names if name.startswith("Dreyer2023")}
    for recording in source.recordings:
        for name, pattern in _FILE_PATTERNS.items():
            if any(pattern.fullmatch(file.name) for file in recording.files):
                names.add(name)
        for name, (sfreq, n_channels, channels) in _SIGNATURES.items():
            has_setup = (recording.sfreq, len(recording.channels)) == (sfreq, n_channels)
            if has_setup and channels <= set(recording.channels):
                names.add(name)
    return names
