"""What the name of a metadata column says about its relation to the label.

The data cannot tell a recording site that coincides with the diagnosis from a renamed copy of the diagnosis,
or a confound from a symptom score that follows from the class. Only the name can.
"""

import re
from collections.abc import Iterable
from typing import Literal

ColumnKind = Literal["nuisance", "outcome", "unknown"]

_OUTCOME_WORDS = re.compile(
    r"label|class|target|y|condition|cond|category|diagnosis|dx|disease|disorder|status|outcome|task|event"
    r"|marker|trigger|rating|rated|score|response|answer|rt|reaction|accuracy|correct|severity|symptom"
    r"|valence|arousal|dominance|liking|familiarity|emotion"
)
_WEAK_OUTCOME_WORDS = re.compile(r"group|type|state|patient|case|control|value|code")
"""These also occur in the names of nuisance variables, such as ``age_group`` and ``device_type``."""
_NUISANCE_WORDS = re.compile(
    r"site|center|centre|hospital|clinic|institution|lab|laboratory|location|room|city|country|batch"
    r"|device|headset|amplifier|amp|cap|system|scanner|machine|hardware|software|firmware|manufacturer|vendor"
    r"|equipment|montage|reference|electrode|channel|impedance|sampling|sfreq|srate|fs"
    r"|operator|technician|experimenter|run|session|visit|day|date|year|month|hour|time|order|acq|acquisition"
    r"|age|sex|gender|handedness|education|ethnicity|medication"
)
_DEFINING_CLASS_WORDS = {
    "age": re.compile(r"young(er)?|old(er)?|elderly|senior|child(ren)?|kid|infant|adult|adolescent|teen"),
    "sex|gender": re.compile(r"(fe)?male|(wo)?m[ae]n|boy|girl"),
    "medication": re.compile(r"(un)?medicated|drug|placebo|on|off"),
}
"""For a nuisance word, the words in class names that make it the subject of the study."""


def classify_column(name: str, class_names: Iterable[str]) -> ColumnKind:
    """Classify a metadata column by the words in its name.

    Parameters
    ----------
    name : str
    class_names : iterable of str
        The classes of the task.

    Returns
    -------
    {"nuisance", "outcome", "unknown"}
        ``"outcome"`` for a column that restates the label or follows from it, and ``"nuisance"`` for a
        property of the acquisition or of the person.
    """
    words, class_words = _split_words(name), _split_words(" ".join(class_names))

    def matches(pattern: re.Pattern[str] | str, candidates: list[str]) -> bool:
        """Return whether one of ``candidates``, or its singular, is a word of ``pattern``."""
        return any(
            re.fullmatch(pattern, form) for word in candidates for form in (word, word.removesuffix("s"))
        )

    is_studied = any(
        matches(column_pattern, words) and matches(class_pattern, class_words)
        for column_pattern, class_pattern in _DEFINING_CLASS_WORDS.items()
    )
    if is_studied or matches(_OUTCOME_WORDS, words):
        return "outcome"
    if matches(_NUISANCE_WORDS, words):
        return "nuisance"
    return "outcome" if matches(_WEAK_OUTCOME_WORDS, words) or set(words) & set(class_words) else "unknown"


def _split_words(text: str) -> list[str]:
    """Split ``text`` into lowercase words at punctuation, digits and camel-case boundaries."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]
