"""The registry of cross-validation protocols, from the least to the most strict."""

from dataclasses import KW_ONLY, dataclass, replace

from eegfold.config.evaluation import EvaluationSettings, parse_folds
from eegfold.utils.errors import InputError, make_unknown_name_error

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Protocol:
    """A cross-validation scheme, defined by the identities that it holds out.

    Attributes
    ----------
    name : str
        The name in settings and results, such as ``"subject"`` or ``"trial:each"``.
    description : str
        A noun phrase that can follow "under", such as ``"cross-subject cross-validation"``.
    short_description : str
        The form for chart labels and table cells, such as ``"cross-subject"``.
    test_set : str
        A noun phrase that can follow "tested on", such as ``"held-out subjects"``.
    generalizes_to : str
        The data for which the score estimates performance, such as ``"new subjects"``.
    held_out : tuple of str
        The identities whose groups are never in both training and test rows. Empty for shuffled windows
        and for predefined folds.
    per_subject : bool
        Whether each subject gets a separate model, instead of one pooled model.
    is_chronological : bool
        Whether the training rows precede the test rows in time.
    is_fallback : bool
        Whether a default run uses it only when no stricter protocol is leakage-free.
    is_given : bool
        Whether the folds come with the data, and are scored unchanged.
    folds : int, float, str or None
        The folds from a name such as ``"trial:each"``, which override the settings.
    """

    name: str
    _: KW_ONLY
    description: str
    short_description: str
    test_set: str
    generalizes_to: str
    held_out: tuple[str, ...] = ()
    per_subject: bool = False
    is_chronological: bool = False
    is_fallback: bool = False
    is_given: bool = False
    folds: int | float | str | None = None

    @property
    def base_name(self) -> str:
        """The key in ``PROTOCOLS``: ``name`` without its folds."""
        return self.name.partition(":")[0]

    @property
    def rank(self) -> int:
        """The index in ``PROTOCOLS``. A higher rank is stricter."""
        return list(PROTOCOLS).index(self.base_name)


_PROTOCOLS_BY_STRICTNESS = (
    # Ranked lowest, so that it gives the headline only if no other protocol is leakage-free.
    Protocol(
        "given",
        description="the predefined folds",
        short_description="predefined folds",
        test_set="the predefined test folds",
        generalizes_to="the setting of the original analysis",
        is_given=True,
    ),
    Protocol(
        "within-shuffled",
        description="within-subject, window-wise cross-validation",
        short_description="within-subject, window-wise",
        test_set="shuffled windows (one model per subject)",
        generalizes_to="other windows of the training trials",
        per_subject=True,
    ),
    Protocol(
        "shuffled",
        description="window-wise cross-validation",
        short_description="window-wise",
        test_set="shuffled windows",
        generalizes_to="other windows of the training trials",
    ),
    Protocol(
        "within-trial",
        description="within-subject, trial-wise cross-validation",
        short_description="within-subject, trial-wise",
        test_set="held-out trials (one model per subject)",
        generalizes_to="new trials of the same subject",
        held_out=("trial",),
        per_subject=True,
    ),
    Protocol(
        "trial",
        description="trial-wise cross-validation",
        short_description="trial-wise",
        test_set="held-out trials",
        generalizes_to="new trials of the training subjects",
        held_out=("trial",),
    ),
    Protocol(
        "block",
        description="block-wise cross-validation",
        short_description="block-wise",
        test_set="held-out blocks",
        generalizes_to="new blocks of the experiment",
        held_out=("block",),
        is_fallback=True,
    ),
    Protocol(
        "recording",
        description="cross-recording cross-validation",
        short_description="cross-recording",
        test_set="held-out recordings",
        generalizes_to="new recordings",
        held_out=("recording",),
        is_fallback=True,
    ),
    Protocol(
        "chronological",
        description="within-subject, chronological cross-validation",
        short_description="within-subject, chronological",
        test_set="each subject's later data",
        generalizes_to="later use by the same subject",
        held_out=("trial",),
        per_subject=True,
        is_chronological=True,
        is_fallback=True,
    ),
    Protocol(
        "session",
        description="cross-session cross-validation",
        short_description="cross-session",
        test_set="held-out sessions",
        generalizes_to="new sessions",
        held_out=("session",),
    ),
    Protocol(
        "stimulus",
        description="cross-stimulus cross-validation",
        short_description="cross-stimulus",
        test_set="held-out stimuli",
        generalizes_to="new stimuli",
        held_out=("stimulus",),
    ),
    Protocol(
        "subject",
        description="cross-subject cross-validation",
        short_description="cross-subject",
        test_set="held-out subjects",
        generalizes_to="new subjects",
        held_out=("subject",),
    ),
    Protocol(
        "subject-stimulus",
        description="cross-subject, cross-stimulus cross-validation",
        short_description="cross-subject, cross-stimulus",
        test_set="held-out subjects and held-out stimuli",
        generalizes_to="new subjects and new stimuli",
        held_out=("subject", "stimulus"),
    ),
    Protocol(
        "dataset",
        description="cross-dataset cross-validation",
        short_description="cross-dataset",
        test_set="a held-out dataset",
        generalizes_to="new datasets",
        held_out=("dataset",),
    ),
)

PROTOCOLS = {protocol.name: protocol for protocol in _PROTOCOLS_BY_STRICTNESS}


def find_protocol(name: str) -> Protocol:
    """Look up a protocol by name.

    Parameters
    ----------
    name : str
        A key of ``PROTOCOLS`` in any case, optionally followed by a colon and its folds, as in
        ``"trial:each"``.

    Returns
    -------
    Protocol

    Raises
    ------
    InputError
        If the name is unknown or its folds are invalid.
    """
    base_name, colon, folds = name.strip().lower().partition(":")
    if base_name not in PROTOCOLS:
        raise make_unknown_name_error("protocol", base_name, PROTOCOLS)
    protocol = PROTOCOLS[base_name]
    if not colon:
        return protocol
    if protocol.is_given:
        raise InputError(f"Protocol '{name}': the table defines the folds. Use '{base_name}'.")
    try:
        return replace(protocol, name=f"{base_name}:{folds}", folds=parse_folds(folds))
    except ValueError as error:
        raise InputError(f"Protocol '{name}': after the colon, {error}.") from error


def get_requested_folds(protocol: Protocol, settings: EvaluationSettings) -> int | float | str | None:
    """Return the folds that the protocol's name, ``protocol_folds`` or ``folds`` requests, in that order.

    Parameters
    ----------
    protocol : Protocol
    settings : EvaluationSettings

    Returns
    -------
    int, float, str or None
        A number of folds, a test fraction, ``"each"`` for leave-one-out, or None for the default and for
        predefined folds.
    """
    if protocol.is_given:
        return None
    return protocol.folds or settings.protocol_folds.get(protocol.name) or settings.folds
