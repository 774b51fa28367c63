"""Settings of the readers."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat

from eegfold.config.section import Names, Section, split_commas


def _parse_name_mapping(value: object) -> object:
    """Parse ``NAME=NEW_NAME`` items, given as a list or a comma-separated string, into a dict."""
    if isinstance(value, str):
        value = [item for item in value.split(",") if item.strip()]
    if not isinstance(value, list | tuple):
        return value
    mapping: dict[str, str] = {}
    for item in value:
        name, separator, new_name = (text.strip() for text in str(item).rpartition("="))
        if not separator:
            name = new_name
        if not name or not new_name:
            raise ValueError(f"'{item}' should be NAME or NAME=NEW_NAME")
        if mapping.setdefault(name, new_name) != new_name:
            raise ValueError(f"'{name}' is given twice, as '{mapping[name]}' and as '{new_name}'")
    return mapping


NameMapping = Annotated[dict[str, str], BeforeValidator(_parse_name_mapping)]
"""A mapping of names, which may also be given as the string ``a=x,b=y``. A bare ``a`` means ``a=a``."""

ChannelTypes = Annotated[dict[str, Literal["eeg", "eog", "misc"]], BeforeValidator(_parse_name_mapping)]
Axis = Literal["trials", "channels", "samples"]


def _check_axes(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Raise ``ValueError`` unless ``axes`` name the channels and the samples, and no axis twice."""
    if len(set(axes)) != len(axes) or not {"channels", "samples"} <= set(axes):
        raise ValueError("list channels, samples and, for epoched data, trials once each, in stored order")
    return axes


Axes = Annotated[tuple[Axis, ...], BeforeValidator(split_commas), AfterValidator(_check_axes)]


def _parse_integer(value: object) -> object:
    """Parse a decimal, hexadecimal or binary integer that is given as text."""
    return int(value, 0) if isinstance(value, str) else value


TriggerMask = Annotated[int, BeforeValidator(_parse_integer), Field(gt=0, lt=2**32)]


class SourceSettings(Section):
    """Where the data is and how to read it.

    To combine several sources, give each a table `[datasets.NAME]` with these keys, in place of
    `[source]`. Its `events` map its own classes to the common ones. Recordings are reduced to their common
    channels and the lowest sampling rate, and feature tables to their common features. To mix the two,
    first export the recordings with `eegfold features`.
    """

    path: str | None = None
    """A directory, a file or `moabb:NAME`. In a study file, a path is relative to that file."""
    pattern: str | None = None
    """Selects files and extracts identities from their paths, such as `{subject}/{session}/*.csv`.

    It matches whole paths below the source directory, and a warning names files of the same type that it
    excludes. `{subject}`, `{session}`, `{dataset}`, `{recording}`, `{block}`, `{trial}`, `{stimulus}` and
    `{label}` match text within one name, which becomes that identity. `{run}`, `{task}`, `{group}`,
    `{site}` and `{device}` become further columns. `*` and `?` match within one name, and `**/` any number
    of directories. A run number in a file name, as in `anna_run2.edf`, becomes the column `run`.
    """
    manifest: str | None = None
    """A table with one row per file or per event: `path`, `onset`, `duration`, `label` and identities.

    `path` starts at the source directory or at the manifest's, and only listed files are read. Rows with
    an `onset` replace the file's own events. Further columns stay with the trials. A table without `path`
    is a participants table.
    """
    events: Annotated[NameMapping, Field(min_length=1)] | None = None
    """The events that start a trial, and the class of each, such as `T1=left,T2=right`.

    `T1,T2` keeps the names, and several events may share a class: `11=face,12=face,21=house`. Letter case,
    spaces and leading zeros do not matter: `1`, `S1` and `Stimulus/S  1` all find BrainVision's marker,
    and `left` finds `visual/left`. A warning counts omitted events that resemble a selected one, such as
    `target/response` or `Target_2` beside `target`, or 257 beside 1. If the labels come from paths or a
    column, `1=rest,2=task` renames them and excludes the others.

    By default, every event becomes a class if there are 2 to 12 event types, each recurs within a
    recording, none coincide, and none is named like a response, cue, fixation, start or end. Of
    BrainVision's markers only the stimuli count, and of BioSig's trials (768) only the cues. Epoched data
    keeps its epochs and their names. Boundaries, gaps and `BAD` annotations are never trials.
    """
    label: str | None = None
    """The column that holds the class label.

    Each event with a value is a trial. If the column describes the file and `events` is not given, the
    whole recording is.
    """
    columns: NameMapping = {}
    """The table column that has each role, such as `{trial = "GroupID", info = "age"}`.

    Besides the identities and times, the roles are `info` (describes the trials, and is neither a feature
    nor EEG), `features` (is a feature whatever its name and values, which makes the table a feature
    table), `fold` (predefined folds) and `marker` (the trigger: a column, a channel of integer codes or an
    XDF stream).
    """
    merge_spellings: bool = True
    """Treat labels and identities that differ only in spelling, such as `Left` and `left`, as the same.

    Letter case, the Unicode form, a final full stop and separators between words do not matter, in tables,
    paths and recordings alike: `Left hand`, `left_hand` and `left-hand` are one class, and `Clip 3` is
    `clip3`. The most frequent spelling is used, and the finding `spellings_merged` lists the others.
    Letter case still distinguishes events that `events` lists separately and, with the finding
    `spellings_kept`, names of one or two characters within a subject (`a` and `A`) and labels that would
    otherwise form a single class (`WORD` and `word`). It never distinguishes data sets, subjects or
    sessions.
    """
    sfreq: PositiveFloat | None = None
    """Sampling rate in Hz, for data that does not declare it."""
    unit: Literal["V", "mV", "uV", "nV"] | None = None
    """The unit of the stored samples, for data that declares none or a wrong one.

    It overrides the header, and is required if the typical amplitude, measured on a few seconds of each
    recording, is outside 0.2 to 3,000 µV. The usual cause is an EDF file of microvolts with a blank unit.
    """
    rename: NameMapping = {}
    """New names for channels, such as `{P = "P7"}`.

    As text, it is `OLD=NEW`, or `source.rename.EXG1=M1`. The new name determines the channel's type.
    """
    channels: Names | None = None
    """The channels to read, after renaming. By default, all EEG channels.

    Listed channels are used whatever their type.
    """
    channel_types: ChannelTypes = {}
    """The type (`eeg`, `eog` or `misc`) of channels whose name does not show it, such as `{EXG1 = "eog"}`.

    As text, it is `X1=eeg,EXG3=eog`.
    """
    variable: str | None = None
    """The variable that holds the samples, for `.npz` and `.mat` files that have several candidates."""
    axes: Axes | None = None
    """The stored order of the axes of an array file or headerless text, such as `trials,channels,samples`."""
    channel_names: Names | None = None
    """A name for each channel of an array file or headerless text, or the variable that holds the names."""
    tmin: float | None = None
    """The time in seconds of a trial's first sample relative to its event, for arrays of trials."""
    trigger_mask: TriggerMask | None = None
    """The bits of a trigger channel or marker column that hold the event code, such as `255` or `0xFF`.

    The bits are not shifted.
    """
    keep_rejected: bool = False
    """Use the trials that a GDF or EEGLAB file marks as rejected.

    Otherwise GDF's code 1023 drops the events from that trial's 768 to the next, its codes 257 to 265 with
    a duration are bad segments, and EEGLAB's `EEG.reject.rejmanual` drops the marked epochs.
    """
    stream: str | None = None
    """The name of the EEG stream, for XDF files that hold several."""
    allow_truncated: bool = False
    """Accept truncated files and use the samples that they contain.

    This applies to EDF, BDF, BrainVision and XDF.
    """
    _covariate_columns: tuple[str, ...] = ()

    @property
    def covariate_columns(self) -> tuple[str, ...]:
        """The columns of ``evaluation.covariates``, which a table may lack but must not treat as EEG."""
        return self._covariate_columns

    def reserve_covariates(self, names: tuple[str, ...] | None) -> Self:
        """Return a copy whose ``covariate_columns`` are ``names``."""
        settings = self.model_copy()
        settings._covariate_columns = names or ()
        return settings
