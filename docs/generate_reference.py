"""Generate docs/reference from the docstrings, registries and command definitions. Run ``make docs``."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from textwrap import dedent, indent
from typing import Any

from typer.main import get_command

import eegfold
from eegfold import cli
from eegfold.config.cleaning import RecordingOverrides
from eegfold.config.loader import OPTIONS, find_option_name
from eegfold.config.study import Study
from eegfold.config.tasks import Task
from eegfold.datasets.registry import DATASET_READERS
from eegfold.estimators.braindecode import registry as braindecode_registry
from eegfold.estimators.registry import MODELS
from eegfold.estimators.regressors import REGRESSORS
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.features.registry import FEATURE_SETS
from eegfold.io.formats.registry import FORMATS
from eegfold.model_selection.protocols import PROTOCOLS

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
NOTICE = "*Generated from the source by `make docs`. To change this page, edit the docstrings.*"

FORMAT_MODULES = {
    "Which files are read": "io.files.discovery",
    "Participants": "io.files.participants",
    "Event files": "io.files.event_sidecars",
    "Trigger channels": "io.triggers",
    "Channel types": "io.channel_types",
    "BIDS": "io.files.sidecars",
    "XDF": "io.formats.xdf",
    "Array files": "io.arrays.reader",
    "Table files": "io.tables.loader",
    "Column names": "io.columns",
    "Event times": "io.tables.event_times",
    "Feature tables": "io.tables.feature_table",
    "Sample tables": "io.tables.sample_table",
    "Headset exports": "io.tables.headsets",
}
"""The modules whose docstrings state the rules of reading, by heading."""
RETURNED_TYPES = (
    "results.records:Headline",
    "api.inspection:Inspection",
    "containers.event_counts:EventCounts",
    "api.predict:Predictions",
    "api.compare:Comparison",
    "containers.findings:Finding",
    "containers.findings:ValidationIssue",
    "containers.quality:RecordingQuality",
    "containers.quality:PreprocessingStep",
    "containers.quality:SkippedStep",
    "containers.quality:BadChannel",
)


def parse_docstring(source: object) -> tuple[str, dict[str, str]]:
    """Return the description and the numpydoc sections of ``source``, with Markdown's code spans."""
    text = re.sub(r":\w+:`", "`", inspect.cleandoc(source.__doc__ or "")).replace("``", "`")
    description, *parts = re.split(r"(?m)^([A-Z][A-Za-z ]+)\n-{3,}\n", text)
    return description.strip(), dict(zip(parts[::2], map(str.rstrip, parts[1::2]), strict=True))


def get_details(source: object) -> str:
    """Return the description of ``source`` without its first paragraph, which addresses developers."""
    return parse_docstring(source)[0].partition("\n\n")[2]


def format_entries(section: str) -> str:
    """Convert the ``name : type`` entries of a numpydoc section to a list."""
    items = []
    for header, body in re.findall(r"(?m)^(\S.*)((?:\n(?: .*)?$)*)", section):
        names, _, type_name = header.partition(" : ")
        label = ", ".join(f"`{name}`" for name in names.split(", ")) + (f" ({type_name})" * bool(type_name))
        body = dedent(body).strip()
        if re.search(r"(?m)^\w+ : ", body):  # The entries of **options follow its description.
            body, _, nested_entries = body.partition("\n\n")
            body += "\n" + format_entries(nested_entries)
        items.append(format_item(label, body))
    return "\n".join(items)


def format_item(label: str, text: str) -> str:
    """Format a list item, whose ``text`` may have several paragraphs."""
    return f"- {label}: {indent(text, '  ').strip()}" if text else f"- {label}"


def format_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Format a Markdown table."""
    first, *others = (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)
    )
    return "\n".join([first, re.sub(r"[^|]+", "---", first), *others])


def format_names(names: Iterable[str]) -> str:
    """Format ``names`` as code spans."""
    return ", ".join(f"`{name}`" for name in names)


def format_value(value: Any) -> str:
    """Format a default as it is written in a study file."""
    return json.dumps("none" if value is None else value)


def generate_commands() -> Iterator[str]:
    """Yield the blocks of the page. Options that several commands share are listed once."""
    commands = get_command(cli.app).commands
    yield "# Commands"
    yield get_details(cli.main)
    shared_rows = {}
    for name, command in commands.items():
        arguments, rows, panels = [], [], {}
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                arguments.append(parameter.metavar)
                rows.append((f"`{parameter.metavar}`", parameter.help))
                continue
            flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
            usage = f"`{flags} {parameter.metavar}`" if parameter.metavar else f"`{flags}`"
            text = parameter.help + (" Required." if parameter.required else "")
            text += f" By default `{parameter.default}`." if parameter.default else ""
            panel = parameter.rich_help_panel
            panel = "General" if parameter.name in ("assignments", "verbose") else panel
            if panel:
                setting = f"`{OPTIONS[parameter.name]}`" if parameter.name in OPTIONS else ""
                shared_rows.setdefault(panel, {})[usage] = (usage, text, setting)
                panels.setdefault(panel, []).append(flags)
            else:
                rows.append((usage, text))
        yield f"## {name}"
        yield f"`{' '.join(['eegfold', name, *arguments])}`: {inspect.cleandoc(command.help)}"
        yield format_table(["Argument", "Meaning"], rows) if rows else ""
        references = [
            f"the [{panel.lower()} options](#{panel.lower()}-options)"
            if len(flags) > 2
            else format_names(flags)
            for panel, flags in panels.items()
        ]
        yield f"It also takes {', '.join(references)}." if references else ""
    for panel, rows in shared_rows.items():
        yield f"## {panel} options"
        yield format_table(["Option", "Meaning", "[Setting](settings.md)"], rows.values())


def generate_settings() -> Iterator[str]:
    """Yield the blocks of the page: each table of the study file, with its keys."""
    yield "# Settings"
    yield get_details(import_module("eegfold.config.loader"))
    sections = {name: type(value) for name, value in Study() if hasattr(value, "model_dump")}
    sections |= {"tasks.NAME": Task, "cleaning.recordings.NAME": RecordingOverrides}
    for name, section_class in sections.items():
        yield f"## {name}"
        yield parse_docstring(section_class)[0]
        for key, field in section_class.model_fields.items():
            option = find_option_name(f"{name}.{key}")
            notes = [f"`--{option}`"] if option else []
            notes += [f"default `{format_value(field.default)}`"] * (field.default not in (None, (), {}))
            label = f"**`{name}.{key}`**" + (f" ({', '.join(notes)})" if notes else "")
            yield format_item(label, field.description)
    yield "## search"
    yield get_details(import_module("eegfold.config.search"))


def generate_model(spec: ModelSpec, described_classes: set[type]) -> Iterator[str]:
    """Yield the blocks of one model, omitting the docstrings of ``described_classes`` and adding its own."""
    yield f"### {spec.name}"
    if not spec.estimator.startswith("eegfold."):
        defaults, classes = dict(spec.params), []
        yield f"`{spec.estimator.replace(':', '.')}`, with the library's parameters."
    else:
        estimator_class = resolve_name(spec.estimator)
        defaults = estimator_class().get_params() | dict(spec.params)
        bases = [base for base in estimator_class.__mro__[1:] if base.__module__.startswith("eegfold.")]
        classes = [estimator_class, *(base for base in bases if "Parameters" in parse_docstring(base)[1])]
    for described_class in classes:
        if described_class not in described_classes:
            described_classes.add(described_class)
            description, sections = parse_docstring(described_class)
            yield f"`{described_class.__name__}`: {description}"
            yield format_entries(sections.get("Parameters", ""))
        elif described_class is classes[0]:
            yield f"`{described_class.__name__}`, as above."
    # The training set is large, so that the parameters that only such a set gets are listed too.
    context = BuildContext(n_train=10**6, sfreq=250.0)
    adaptive_names = list(spec.get_adaptive_params(context)) if spec.get_adaptive_params else []
    values = [
        f"`{name}` = {format_value(value)}"
        for name, value in defaults.items()
        if name not in (*adaptive_names, "random_state")
    ]
    yield f"Defaults: {', '.join(values)}." if values else ""
    limited_names = list(spec.get_param_limits(context)) if spec.get_param_limits else []
    yield f"Limited by the training set: {format_names(limited_names)}." * bool(limited_names)
    yield f"Chosen for each fit, unless you set them: {format_names(adaptive_names)}." * bool(adaptive_names)


def generate_models() -> Iterator[str]:
    """Yield the blocks of the page: an overview, each model's parameters, and braindecode's names."""
    yield "# Models"
    yield "[Choosing a model](../models.md) explains how they are trained, tuned and compared."
    rows = [
        (
            f"[`{name}`](#{name})",
            spec.summary,
            "signals or features" if spec.uses_segments else spec.input_type,
            "yes" if name in REGRESSORS else "",
            f"`{spec.optional_dependency[1]}`" if spec.optional_dependency else "",
        )
        for name, spec in MODELS.items()
    ]
    yield format_table(["Model", "Method", "Input", "Regression", "Extra"], rows)
    yield "## Classifiers and their parameters"
    described_classes = set()
    for spec in MODELS.values():
        yield from generate_model(spec, described_classes)
    yield "## braindecode"
    forms = braindecode_registry.NAME_FORMS
    yield format_table(["Model", "Method"], [(f"`{name}`", summary) for name, summary in forms.items()])
    yield get_details(braindecode_registry)


def generate_features() -> Iterator[str]:
    """Yield the blocks of the page: each feature set with its definition."""
    yield "# Feature sets"
    yield get_details(import_module("eegfold.features.registry"))
    for name, feature_set in FEATURE_SETS.items():
        yield f"## {name}"
        yield f"`{name}`: {feature_set.summary}."
        yield get_details(feature_set.compute_features)


def generate_protocols() -> Iterator[str]:
    """Yield the blocks of the page: the table of protocols."""
    yield "# Protocols"
    yield (
        "From the least to the most strict. A fallback runs only if it is named, or if no stricter protocol "
        "is leakage-free. [Protocols and leakage](../protocols.md) says which to trust."
    )
    rows = [
        (
            f"`{name}`",
            protocol.short_description + " (fallback)" * protocol.is_fallback,
            protocol.test_set,
            protocol.generalizes_to,
        )
        for name, protocol in PROTOCOLS.items()
    ]
    yield format_table(["Protocol", "Cross-validation", "Tested on", "Generalises to"], rows)


def generate_formats() -> Iterator[str]:
    """Yield the blocks of the page: the recording formats, and the rules of each reader."""
    yield "# File formats"
    rows = [
        (entry.name, format_names(entry.suffixes), format_names(entry.companion_suffixes))
        for entry in FORMATS
    ]
    yield format_table(["Format", "File", "Its other files"], rows)
    yield get_details(import_module("eegfold.io.formats.registry"))
    for heading, module_name in FORMAT_MODULES.items():
        yield f"## {heading}"
        yield get_details(import_module(f"eegfold.{module_name}"))


def generate_datasets() -> Iterator[str]:
    """Yield the blocks of the page: one section per reader module."""
    yield "# Public data sets"
    yield get_details(import_module("eegfold.datasets.registry"))
    names_by_module = {}
    for name, reader in DATASET_READERS.items():
        names_by_module.setdefault(reader.__module__, []).append(name)
    for module_name, names in (names_by_module | {"eegfold.datasets.moabb_adapter": ["MOABB"]}).items():
        yield f"## {' and '.join(names)}"
        yield parse_docstring(import_module(module_name))[0]


def format_signature(name: str, source: Any) -> str:
    """Format the call of a function or class without its type annotations."""
    signature = inspect.signature(source)
    parameters = [value.replace(annotation=value.empty) for value in signature.parameters.values()]
    parameters = [parameter for parameter in parameters if parameter.name != "self"]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return f"`{name}{re.sub(r'<function .*? at 0x\w+>', '...', text)}`"


def generate_object(source: Any, is_exported: bool) -> Iterator[str]:
    """Yield the blocks of a function, or of a class and its documented members."""
    description, sections = parse_docstring(source)
    yield f"### {source.__name__}"
    name = f"eegfold.{source.__name__}" if is_exported else source.__name__
    is_called = is_exported and ("Parameters" in sections or inspect.isfunction(source))
    yield format_signature(name, source) if is_called else f"`{name}`" * is_exported
    yield description
    for title, text in sections.items():
        if title in ("Parameters", "Attributes", "Returns", "Raises"):
            yield f"{title}:\n\n{format_entries(text)}"
        elif title == "Notes":
            yield text
    members = []
    for member_name, member in vars(source).items() if is_exported and inspect.isclass(source) else ():
        if not member_name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
            label = format_signature(member_name, member) if callable(member) else f"`{member_name}`"
            members.append(format_item(label, parse_docstring(member)[0].partition("\n\n")[0]))
    yield "Members:\n\n" + "\n".join(members) if members else ""


def generate_python() -> Iterator[str]:
    """Yield the blocks of the page: the package's names, and the types that they return."""
    yield "# Python API"
    yield "[Using Python](../python.md) has examples."
    exported = [getattr(eegfold, name) for name in eegfold.__all__]
    for heading, is_of_kind in (("Functions", inspect.isfunction), ("Classes", inspect.isclass)):
        yield f"## {heading}"
        for source in filter(is_of_kind, exported):
            yield from generate_object(source, is_exported=True)
    yield "## Returned types"
    for name in RETURNED_TYPES:
        yield from generate_object(resolve_name(f"eegfold.{name}"), is_exported=False)


def render_pages() -> dict[str, str]:
    """Return the text of each page by its file name."""
    generators = (
        *(generate_commands, generate_settings, generate_models, generate_features),
        *(generate_protocols, generate_formats, generate_datasets, generate_python),
    )
    pages = {}
    for generate_blocks in generators:
        title, *blocks = filter(None, generate_blocks())
        name = generate_blocks.__name__.removeprefix("generate_")
        pages[f"{name}.md"] = "\n\n".join([title, NOTICE, *blocks]) + "\n"
    return pages


if __name__ == "__main__":
    REFERENCE_DIRECTORY.mkdir(exist_ok=True)
    for file_name, page_text in render_pages().items():
        (REFERENCE_DIRECTORY / file_name).write_text(page_text, "utf-8", newline="\n")
