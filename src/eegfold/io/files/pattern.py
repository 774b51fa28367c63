"""Path patterns such as ``{subject}/{session}/*.csv``."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath

from eegfold.containers.schema import IDENTITIES
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option

PATTERN_FIELDS = (*IDENTITIES, "label", "run", "task", "group", "site", "device")
"""The fields after ``label`` become further columns of the trials."""
_WILDCARD_REGEXES = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_MAX_WILDCARDS = 12


def match_paths(pattern: str, names: Sequence[str]) -> list[dict[str, str] | None]:
    """Match relative paths with a pattern and extract its fields.

    The file extension is matched case-insensitively. The rest is case-sensitive, so that ``S{subject}/``
    excludes ``scripts/``, unless no path would match.

    Parameters
    ----------
    pattern : str
        Literal text, wildcards, and names of ``PATTERN_FIELDS`` in braces.
    names : sequence of str
        Paths in POSIX form, relative to the source directory.

    Returns
    -------
    list of (dict or None)
        The field values of each path, or None if it does not match.

    Raises
    ------
    InputError
        If ``pattern`` is malformed or ambiguous.
    """
    # macOS stores "ö" as two code points.
    pattern = unicodedata.normalize("NFC", pattern)
    names = [unicodedata.normalize("NFC", name) for name in names]
    regex = re.sub(r"\\\.\w+$", lambda extension: f"(?i:{extension[0]})", _translate_pattern(pattern))
    matches = [re.fullmatch(regex, name) for name in names]
    if not any(matches):
        matches = [re.fullmatch(regex, name, re.IGNORECASE) for name in names]
    return [match.groupdict() if match else None for match in matches]


def suggest_pattern(names: Sequence[str]) -> str:
    """Suggest a pattern with a ``{subject}`` field, for the user to verify.

    Parameters
    ----------
    names : sequence of str
        Paths in POSIX form, relative to the source directory.

    Returns
    -------
    str
        The first directory level that varies is the subject, and the second is the session. If none varies,
        the subject is taken from the file name.
    """
    first_path = PurePosixPath(names[0])
    directory_levels = zip(*(PurePosixPath(name).parent.parts for name in names), strict=False)
    fields = iter(["{subject}", "{session}"])
    parts = [level[0] if len(set(level)) == 1 else next(fields, "*") for level in directory_levels]
    if "{subject}" in parts:
        stem = "*"
    elif "_" in first_path.stem:
        stem = "{subject}_*"
    else:
        stem = "{subject}"
    return "/".join([*parts, stem + first_path.suffix])


def _translate_pattern(pattern: str) -> str:
    """Translate ``pattern`` to a regular expression with one named group per field."""
    option = format_option("pattern", pattern)
    text = pattern.strip().replace("\\", "/").removeprefix("./")
    # The tokens alternate between literal text and a field or wildcard.
    tokens = re.split(r"(\{[^{}]*\}|\*\*+/?|[*?])", text)
    if sum(token != "?" for token in tokens[1::2]) > _MAX_WILDCARDS:
        raise InputError(f"{option} has more than {_MAX_WILDCARDS} fields and wildcards. Use fewer.")
    regex = ""
    defined_fields = set()
    for index, token in enumerate(tokens):
        if index % 2 == 0:
            if "{" in token or "}" in token:
                raise InputError(f"{option} has an unmatched brace. A field looks like {{subject}}.")
            regex += re.escape(token)
        elif token.startswith("{"):
            field = token[1:-1].strip().lower()
            if field not in PATTERN_FIELDS:
                raise make_unknown_name_error(f"{format_option('pattern')} field", field, PATTERN_FIELDS)
            if re.search(rf"[*}}]{re.escape(token)}|{re.escape(token)}[*{{]", text):
                raise InputError(
                    f"{option} does not determine where {token} starts and ends. Put its delimiter, such as "
                    "_ or /, between it and the adjacent field or wildcard."
                )
            regex += f"(?P={field})" if field in defined_fields else f"(?P<{field}>[^/]+?)"
            defined_fields.add(field)
        else:
            regex += _WILDCARD_REGEXES[re.sub(r"\*\*+", "**", token)]
    return regex
