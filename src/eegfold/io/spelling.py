"""Merging of names that differ only in spelling, for labels, identities and other metadata of any source."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.containers.schema import IDENTITIES
from eegfold.containers.windows import convert_to_categorical
from eegfold.io.columns import normalize_column_name
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_list

_KEPT_CODE = "spellings_kept"
_CASE_INSENSITIVE_IDENTITIES = ("dataset", "subject", "session")
_MAX_CODE_LENGTH = 2
"""In characters. Letter case can distinguish names this short, such as the stimuli ``a`` and ``A``."""
_MAX_METADATA_NAMES = 1000
"""A further metadata column with more distinct values holds free text, and is left unchanged."""
_LETTER = r"[^\W\d_]"
# A separator between two digits, and a hyphen before a digit, are significant: 1_2 is not 12, nor -1 1.
_SEPARATOR_PATTERN = re.compile(rf"(?<={_LETTER}) | (?={_LETTER})|(?<={_LETTER})-(?={_LETTER})")
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))


@dataclass
class NameUsage:
    """The occurrences of the names in one column.

    Attributes
    ----------
    counts : Counter
        The number of occurrences of each name, in order of first appearance.
    groups : dict of str to set
        The subjects, or else the recordings, in which each name occurs.
    """

    counts: Counter[str] = field(default_factory=Counter)
    groups: defaultdict[str, set[Hashable]] = field(default_factory=lambda: defaultdict(set))

    def add_name(self, name: str, group: Hashable, count: int = 1) -> None:
        """Record ``count`` occurrences of ``name`` in ``group``."""
        self.counts[name] += count
        self.groups[name].add(group)


def make_spelling_key(name: str, *, match_case: bool = False) -> str:
    """Compute the key that all spellings of a name share.

    Parameters
    ----------
    name : str
    match_case : bool, default=False
        Whether letter case remains significant.

    Returns
    -------
    str
        Independent of the Unicode form, a final full stop, and the separators between words.
    """
    text = unicodedata.normalize("NFKC", name).translate(_INVISIBLE_CHARACTERS)
    text = _SEPARATOR_PATTERN.sub("", " ".join(text.replace("_", " ").split()).removesuffix("."))
    return (text if match_case else text.casefold()) or name


def resolve_spellings(
    usage: NameUsage, column: str, settings: SourceSettings
) -> tuple[dict[str, str], list[Finding]]:
    """Select one spelling for each name in a column.

    Letter case is ignored unless it plausibly distinguishes names: one subject has both cases of a short
    code, or merging would leave a single class. Names that ``settings.events`` lists are never replaced.

    Parameters
    ----------
    usage : NameUsage
    column : str
        The column's role, or its name if it has none.
    settings : SourceSettings

    Returns
    -------
    replacements : dict of str to str
        Maps each variant to the most frequent spelling.
    findings : list of Finding
        The names that were merged, and the similar names that were not.
    """
    if not settings.merge_spellings or (not _has_role(column, settings) and _is_free_text(usage.counts)):
        return {}, []
    requested_names = set(settings.events or ()) if _is_label_column(column, settings) else set()
    names = sorted(usage.counts, key=lambda name: (name not in requested_names, -usage.counts[name]))
    variant_lists = _group_variants(names, match_case=False)
    is_single_class = len(variant_lists) == 1 and _is_label_column(column, settings)

    replacements: dict[str, str] = {}
    distinct_names = []
    for variants in variant_lists:
        if len(variants) == 1:
            continue
        match_case = column not in _CASE_INSENSITIVE_IDENTITIES and (
            is_single_class or _is_case_sensitive_code(variants, usage)
        )
        spellings = _group_variants(variants, match_case=match_case)
        for canonical_name, *others in spellings:
            replacements |= {name: canonical_name for name in others if name not in requested_names}
        if len(spellings) > 1 and not requested_names & set(variants):
            distinct_names.append([canonical_name for canonical_name, *_ in spellings])
    return replacements, _report_spellings(replacements, distinct_names, column, settings)


def merge_table_spellings(
    table: pd.DataFrame, settings: SourceSettings, *, is_whole_source: bool = True
) -> tuple[pd.DataFrame, list[Finding]]:
    """Apply `resolve_spellings` to every text column of a table.

    Parameters
    ----------
    table : DataFrame
        Metadata whose label and identity columns are named after their roles. It is not modified.
    settings : SourceSettings
    is_whole_source : bool, default=True
        If False, names that stay distinct are not reported, because a later pass over all files decides.

    Returns
    -------
    table : DataFrame
    findings : list of Finding
    """
    findings = []
    for column in sorted(list_text_columns(table), key=lambda column: column != "subject"):
        codes, names = pd.factorize(table[column])
        if not _has_role(column, settings) and _is_free_text(names):
            continue
        if len({make_spelling_key(str(name)) for name in names.tolist()}) == len(names):
            continue
        subject_codes = pd.factorize(table["subject"])[0] if "subject" in table else np.zeros_like(codes)
        pairs = pd.DataFrame({"name": codes, "subject": subject_codes})[codes >= 0]
        usage = NameUsage()
        for (code, subject_code), count in pairs.value_counts(sort=False).items():
            usage.add_name(str(names[code]), subject_code, count)
        replacements, column_findings = resolve_spellings(usage, column, settings)
        table = table.assign(**{column: replace_names(table[column], replacements)})
        findings += [finding for finding in column_findings if is_whole_source or finding.code != _KEPT_CODE]
    return table, findings


def list_text_columns(table: pd.DataFrame) -> list[str]:
    """List the text and categorical columns of ``table``, except private ones, which start with ``_``."""
    return [column for column, dtype in table.dtypes.items() if dtype.kind == "O" and column[:1] != "_"]


def replace_names(values: pd.Series, replacements: dict[str, str]) -> pd.Series:
    """Apply ``replacements`` to a text or categorical column, keeping its type."""
    if values.dtype == "category":
        return pd.Series(convert_to_categorical(values.astype("str").replace(replacements)), values.index)
    return values.replace(replacements)


def _group_variants(names: Iterable[str], *, match_case: bool) -> list[list[str]]:
    """Group ``names`` by spelling key, keeping their order."""
    variants_by_key = defaultdict(list)
    for name in names:
        variants_by_key[make_spelling_key(name, match_case=match_case)].append(name)
    return list(variants_by_key.values())


def _is_case_sensitive_code(variants: list[str], usage: NameUsage) -> bool:
    """Return whether a short name, such as ``a`` or ``Stimulus/a``, has several spellings in one group."""
    if len(make_spelling_key(variants[0].rpartition("/")[2])) > _MAX_CODE_LENGTH:
        return False
    groups = [group for name in variants for group in usage.groups[name]]
    return len(set(groups)) < len(groups)


def _is_free_text(names: Collection[object]) -> bool:
    """Return whether a column has too many distinct ``names`` to be a categorical variable."""
    return len(names) > _MAX_METADATA_NAMES


def _is_label_column(column: str, settings: SourceSettings) -> bool:
    """Return whether ``column`` is ``label`` or the column that ``settings.label`` names."""
    return normalize_column_name(column) in ("label", normalize_column_name(settings.label or "label"))


def _has_role(column: str, settings: SourceSettings) -> bool:
    """Return whether ``column`` holds labels or an identity."""
    return column in IDENTITIES or _is_label_column(column, settings)


def _report_spellings(
    replacements: dict[str, str], distinct_names: list[list[str]], column: str, settings: SourceSettings
) -> list[Finding]:
    """Create the findings for merged names, and for the labels and identities that only case separates."""
    findings = []
    has_role = _has_role(column, settings)
    if replacements:
        pairs = format_list(f"'{variant}' as '{name}'" for variant, name in replacements.items())
        message = (
            f"Spellings of '{column}' were merged by reading {pairs}. If they are distinct, set "
            f"{format_setting('source.merge_spellings', False)}."
        )
        findings.append(
            Finding("columns", "warning" if has_role else "info", message, code="spellings_merged")
        )
    if distinct_names and has_role:
        pairs = format_list(" and ".join(f"'{name}'" for name in names) for names in distinct_names)
        message = (
            f"Values of '{column}' that differ only in letter case are treated as distinct: {pairs}. "
            "If they mean the same, spell them identically."
        )
        findings.append(Finding("columns", "warning", message, code=_KEPT_CODE))
    return findings
