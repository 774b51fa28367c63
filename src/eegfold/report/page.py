"""Rendering of the sections as one HTML file, with each chart and named table also in its own file."""

import gc
import logging
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from eegfold.containers.redaction import NameFilter
from eegfold.report.blocks import Chart, MethodsText, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.style import PAGE_WIDTH, render_svg, use_report_style
from eegfold.report.dataset import describe_dataset, is_simulated
from eegfold.report.redaction import PSEUDONYMS_FILE, assign_pseudonyms, redact_results, tabulate_pseudonyms
from eegfold.report.sections import (
    audit,
    calibration,
    classes,
    covariates,
    events,
    explanation,
    failures,
    findings,
    learning_curve,
    methods,
    mvpa,
    protocols,
    published,
    quality,
    regression,
    reliability,
    scores,
    search,
    settings,
    statistics,
    subjects,
    summary,
)
from eegfold.report.tables import format_columns, get_leaky_mask, render_csv, render_latex
from eegfold.results.results import Results
from eegfold.utils.spreadsheet import escape_formulas

logger = logging.getLogger(__name__)

SECTION_MODULES = (
    summary,
    findings,
    covariates,
    search,
    protocols,
    published,
    scores,
    calibration,
    classes,
    reliability,
    subjects,
    audit,
    statistics,
    mvpa,
    learning_curve,
    explanation,
    failures,
    events,
    quality,
    methods,
    settings,
)
"""The modules that build the sections, in page order."""

REGRESSION_SECTION_MODULES = tuple(
    regression if module is scores else module
    for module in SECTION_MODULES
    if module not in (published, calibration, classes, reliability, subjects)
)

_PAGE_WIDTH_PIXELS = 1040
_MAX_SLUG_LENGTH = 80
_MAX_ERROR_LENGTH = 300


def write_report(results: Results, directory: Path) -> None:
    """Write ``report.html``, ``methods.txt``, ``figures/*.svg``, ``tables/*.csv`` and ``tables/*.tex``.

    Parameters
    ----------
    results : Results
        The results of a run. Absolute paths are never shown. If its study sets ``report.anonymize``, neither
        are names, and ``pseudonyms.csv`` is written too.
    directory : Path
        An existing directory to write to.
    """
    pseudonyms = assign_pseudonyms(results) if results.study.report.anonymize else None
    if pseudonyms:
        escape_formulas(tabulate_pseudonyms(pseudonyms)).to_csv(directory / PSEUDONYMS_FILE, index=False)
    results = redact_results(results, pseudonyms)
    modules = REGRESSION_SECTION_MODULES if results.study.is_regression else SECTION_MODULES
    builders = {module.TITLE: partial(module.build_section, results) for module in modules}
    title = f"EEG {'regression' if results.study.is_regression else 'classification'} report"
    with use_report_style(), _disable_garbage_collection():
        write_page(
            builders, directory, describe_dataset(results), simulated=is_simulated(results), title=title
        )


def write_page(
    builders: Mapping[str, Callable[[], ReportSection | None]],
    directory: Path,
    subtitle: str = "",
    *,
    simulated: bool = False,
    title: str = "EEG classification report",
) -> None:
    """Build and render each section, and write the page and the files that it links to.

    If a section raises an exception, the traceback is logged and the section is replaced by one line that
    names the error. The other sections are unaffected.

    Parameters
    ----------
    builders : mapping of str to callable
        For each section title, in page order, a function that returns the section, or None to omit it.
    directory : Path
        An existing directory to write to.
    subtitle : str
        The line below the page title.
    simulated : bool
        Whether to label the data as simulated.
    title : str
    """
    renderer = _PageRenderer(directory)
    for section_title, build_section in builders.items():
        try:
            if section := build_section():
                renderer.render_section(section)
        except Exception as error:
            logger.exception("The %s section of the report could not be rendered.", section_title)
            renderer.pending_files.clear()
            renderer.render_section(_make_error_section(section_title, error))
        # Outside the try block, because a write error such as a full disk must reach the caller.
        renderer.write_pending_files()
    renderer.render_page(title, subtitle, simulated)
    renderer.write_pending_files()


def _make_error_section(title: str, error: Exception) -> ReportSection:
    """Make the one-line replacement for a section that raised ``error``."""
    description = (
        NameFilter({}).filter_text(f"{type(error).__name__}: {error}").splitlines()[0][:_MAX_ERROR_LENGTH]
    )
    message = f"The {title} section could not be rendered: {description}"
    return ReportSection(title, [Paragraph(message, "warning")])


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Suspend cyclic garbage collection, which would repeatedly scan the many small Matplotlib objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _make_slug(text: str) -> str:
    """Reduce ``text`` to lower-case letters, digits and hyphens."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:_MAX_SLUG_LENGTH]


def _highlight_options(text: str) -> Markup:
    """Escape ``text`` and wrap each command-line option in ``<code>``, which prevents line breaks in it."""
    return Markup(re.sub(r"(?<![\w-])--[a-z][a-z-]+", r"<code>\g<0></code>", escape(text)))


class _PageRenderer:
    """Renders sections to HTML, and collects the files that their blocks export."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.section_html: dict[str, Markup] = {}
        self.pending_files: dict[str, str] = {}
        self._used_stems: set[str] = set()
        self._environment = Environment(
            loader=PackageLoader("eegfold.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.filters.update(
            make_slug=_make_slug,
            highlight_options=_highlight_options,
            format_columns=format_columns,
            get_leaky_mask=get_leaky_mask,
            get_type_name=lambda block: type(block).__name__,
            export_chart=self._export_chart,
            export_table=self._export_table,
            export_methods=self._export_methods,
        )

    def render_section(self, section: ReportSection) -> None:
        """Render ``section`` into ``section_html``, and add its exports to ``pending_files``."""
        html = self._environment.get_template("blocks.html").render(blocks=section.blocks)
        self.section_html[section.title] = Markup(html)

    def render_page(self, title: str, subtitle: str, simulated: bool) -> None:
        """Add ``report.html``, with all sections rendered so far, to ``pending_files``."""
        script = (files("eegfold.report") / "templates" / "page.js").read_text("utf-8")
        self.pending_files["report.html"] = self._environment.get_template("page.html").render(
            sections=self.section_html,
            page_title=title,
            subtitle=subtitle,
            simulated=simulated,
            script=script,
            # The Content Security Policy allows only the script with this hash, and no external resource.
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        )

    def write_pending_files(self) -> None:
        """Write and clear ``pending_files``."""
        for relative_path, text in self.pending_files.items():
            path = self.directory / relative_path
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text.encode(errors="replace"))
        self.pending_files.clear()

    def _export_chart(self, chart: Chart) -> dict[str, object]:
        """Export ``chart`` as SVG, and return its path, its base64 data and its width in pixels."""
        svg = render_svg(chart.figure)
        path = f"{self._reserve_stem('figures', chart.name)}.svg"
        self.pending_files[path] = svg
        return {
            "path": path,
            "data": b64encode(svg.encode()).decode(),
            "width": round(_PAGE_WIDTH_PIXELS * chart.figure.get_figwidth() / PAGE_WIDTH),
        }

    def _export_table(self, table: ReportTable) -> dict[str, str]:
        """Export ``table`` as CSV and LaTeX, and return the path of each format."""
        stem = self._reserve_stem("tables", table.name)
        self.pending_files[f"{stem}.csv"] = render_csv(table)
        self.pending_files[f"{stem}.tex"] = render_latex(table)
        return {"CSV": f"{stem}.csv", "LaTeX": f"{stem}.tex"}

    def _export_methods(self, methods_text: MethodsText) -> str:
        """Export the methods text with its references, and return the path."""
        parts = [*methods_text.paragraphs, "References", *methods_text.references]
        self.pending_files["methods.txt"] = "\n\n".join(parts) + "\n"
        return "methods.txt"

    def _reserve_stem(self, subdirectory: str, name: str) -> str:
        """Return an unused relative path without a suffix, numbered if ``name`` has a duplicate slug."""
        stem = base_stem = f"{subdirectory}/{_make_slug(name) or 'unnamed'}"
        number = 1
        while stem in self._used_stems:
            number += 1
            stem = f"{base_stem}-{number}"
        self._used_stems.add(stem)
        return stem
