"""Terminal output of ``train``, ``predict`` and ``live``."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from eegfold.api.prediction_files import get_trials_path
from eegfold.cli.display import format_counts, make_console, show_findings
from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.containers.schema import TARGET_COLUMN
from eegfold.persistence.model_file import SavedModel
from eegfold.probability.text import describe_probabilities
from eegfold.streaming.compatibility import find_live_incompatibility
from eegfold.streaming.prediction import Prediction
from eegfold.utils.text import format_count, format_list

if TYPE_CHECKING:
    import pandas as pd

    from eegfold.api.prediction_summary import Predictions

_MAX_TRIALS = 20


def show_trained_model(model: SavedModel, out: Path) -> None:
    """Print the verdict and the findings of a model that was written to ``out``."""
    card, console = model.card, make_console()
    console.print(f"\n{card.verdict}\n", style="bold red" if card.leakage else "bold")
    show_findings(model.training_findings)
    if card.probability_calibration:
        console.print(describe_probabilities(card.probability_calibration))
    commands = "predict" if find_live_incompatibility(model.pipeline) else "predict and live"
    name, windows = model.pipeline.trainer.model.name, format_count(card.counts["window"], "window")
    console.print(f"Fitted {name} on all {windows}, and wrote {out} for {commands}.", soft_wrap=True)


def show_predictions(predictions: Predictions, model: SavedModel, out: Path | None) -> None:
    """Print the first trials, the class counts, the agreement with any labels, and the model's score."""
    console, trials = make_console(), predictions.trials
    if len(trials):
        console.print(_make_trial_table(trials.head(_MAX_TRIALS), len(model.card.class_names)))
    if len(trials) > _MAX_TRIALS:
        console.print(f"and {format_count(len(trials) - _MAX_TRIALS, 'more trial')}", style="dim")
    level, table = ("trial", trials) if len(trials) else ("window", predictions.windows)
    if model.target is None:
        class_counts = format_counts(table["predicted"].value_counts(sort=False).to_dict())
        console.print(f"\nPredicted, of {format_count(len(table), level)}: {class_counts}.", style="bold")
        agreement = predictions.agreement.drop_duplicates(keep="last")
        for level, count, accuracy, balanced_accuracy in agreement.itertuples():
            console.print(
                f"Agreement with the labels of {format_count(count, level)}: {accuracy:.1%} "
                f"({balanced_accuracy:.1%} balanced)."
            )
    else:
        mean = table["predicted"].mean()
        console.print(
            f"\nMean predicted {model.target}, of {format_count(len(table), level)}: {mean:.4g}.",
            style="bold",
        )
        for level, row in predictions.agreement.drop_duplicates(keep="last").iterrows():
            scores = (
                f"{METRIC_SPECS[name].label} {METRIC_SPECS[name].format_value(value)}"
                for name, value in row.drop("count").dropna().items()
            )
            console.print(
                f"Agreement with the values of {format_count(int(row['count']), level)}: {', '.join(scores)}."
            )
    console.print(_format_stored_score(model))
    if calibration := model.card.probability_calibration:
        console.print(f"Decisions: {format_counts(table['decision'].value_counts(sort=False).to_dict())}.")
        console.print(describe_probabilities(calibration))
    for finding in predictions.findings:
        if finding.code == "personalized":
            console.print(finding.message)
    show_findings([finding for finding in predictions.findings if finding.code != "personalized"])
    if out:
        paths = f"{out} and {get_trials_path(out)}" if len(trials) else str(out)
        console.print(f"Wrote {paths}", soft_wrap=True)
    if predictions.report_paths:
        console.print(f"Wrote {format_list(predictions.report_paths)}", soft_wrap=True)


class LiveDisplay:
    """A context manager that shows live predictions: as bars on a terminal, else as one line per window.

    Parameters
    ----------
    model : SavedModel
        The model whose cross-validated score is printed first.
    """

    def __init__(self, model: SavedModel) -> None:
        self._model = model
        self._console = make_console()
        self._bars = Live(console=self._console, auto_refresh=False)
        self._n_windows = self._n_rejected = self._n_labeled = self._n_correct = 0

    def __enter__(self) -> None:
        self._console.print(_format_stored_score(self._model), style="dim")
        if self._model.target is None:
            self._console.print(describe_probabilities(self._model.card.probability_calibration), style="dim")
        if self._console.is_terminal:
            self._bars.start()

    def __exit__(self, *exception_info: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def show_status(self, message: str) -> None:
        """Print a status message of the stream, and clear the bars, which are now out of date."""
        self._bars.update("", refresh=True)
        self._console.print(message, style="yellow")

    def show_prediction(self, prediction: Prediction) -> None:
        """Show the class scores of one window."""
        self._count_prediction(prediction)
        predicted = prediction.predicted
        outcome = f"{self._model.target} {predicted:.4g}" if isinstance(predicted, float) else predicted
        line = f"{prediction.stop:8.2f} s  {outcome or 'rejected as an artifact'}"
        if prediction.label:
            line += f"  (label: {prediction.label})"
        scores = prediction.scores if isinstance(predicted, str) else {}
        if not self._console.is_terminal:
            self._console.print(line, *(f" {name} {score:.2f}" for name, score in scores.items()))
            return
        bars = Table.grid(padding=(0, 2))
        for name, score in scores.items():
            bar = ProgressBar(1, score, width=40, finished_style="bar.complete")
            bars.add_row(name, bar, f"{score:4.0%}", style="bold" if name == prediction.predicted else "dim")
        self._bars.update(Group(line, bars), refresh=True)

    def show_summary(self, out: Path | None) -> None:
        """Print the number of windows, their agreement with any labels, and the log file ``out``."""
        text = f"{format_count(self._n_windows, 'window')}, {self._n_rejected:,} rejected."
        if self._n_labeled:
            text += (
                f" Agreement with the labels of {self._n_labeled:,}: {self._n_correct / self._n_labeled:.1%}."
            )
        if out and self._n_windows:
            text += f" Wrote {out}"
        self._console.print(text, soft_wrap=True)

    def _count_prediction(self, prediction: Prediction) -> None:
        self._n_windows += 1
        if prediction.predicted is None:
            self._n_rejected += 1
        elif prediction.label in self._model.card.class_names:
            self._n_labeled += 1
            self._n_correct += prediction.predicted == prediction.label


def _format_stored_score(model: SavedModel) -> str:
    from eegfold.results.conclusion import list_blocking_reasons

    score, leakage = model.card.score, model.card.leakage
    if score is None:
        return f"{model.pipeline.trainer.model.name} has no score."
    spec = METRIC_SPECS[score.metric]
    baseline = "the training mean scores" if spec.is_regression else "chance is"
    procedure = f"the selection that chose {score.model}" if score.is_nested else score.model
    text = (
        f"In cross-validation, {procedure} scored {spec.format_value(score.value)} {spec.label} "
        f"{format_level(score.level)} "
        f"under the {score.protocol} protocol (95% CI {spec.format_value(score.ci_low)} to "
        f"{spec.format_value(score.ci_high)}; {baseline} {spec.format_value(score.chance)})."
    )
    reasons = list_blocking_reasons(None, model.card.findings)
    return " ".join([*reasons, f"{text} That score is leaky: {leakage}." if leakage else text])


def _make_trial_table(trials: pd.DataFrame, n_classes: int) -> Table:
    cells = trials.filter(["trial", "stimulus", "start", "label", "predicted", "decision"]).astype(object)
    cells = cells.rename(columns={"stimulus": "item"})
    cells["start"] = trials["start"].map("{:.1f}".format, na_action="ignore")
    if n_classes:
        cells["score"] = trials.iloc[:, -n_classes:].max(axis=1).map("{:.0%}".format, na_action="ignore")
    else:
        for name, values in trials.filter(
            ["predicted", "interval_low", "interval_high", TARGET_COLUMN]
        ).items():
            cells[name] = values.map("{:.4g}".format, na_action="ignore").astype(object)
    n_used = trials["windows"] - trials["rejected"]
    cells["windows"] = n_used.astype(str) + " of " + trials["windows"].astype(str)
    cells = cells.dropna(axis="columns", how="all").fillna("")
    table = Table(*cells.columns, box=None, pad_edge=False)
    for row in cells.itertuples(index=False):
        table.add_row(*row)
    return table
