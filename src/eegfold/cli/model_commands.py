"""The commands that save and apply a model. Imports are local, so that ``--help`` starts quickly."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from eegfold.cli.commands import SourceArgument, app
from eegfold.cli.options import add_shared_options, make_option
from eegfold.cli.streams import is_stdout_broken

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A .eegfold file that train wrote.")]
ContinuousOption = Annotated[
    bool, typer.Option("--continuous", help="Ignore the file's events, and slide a window over all of it.")
]


@app.command("train")
@add_shared_options("Source", "Run", "Seed", "Compute")
def train_model(
    source: SourceArgument,
    options: dict[str, Any],
    out: Annotated[Path, make_option("--out", "FILE", "The .eegfold file to write.")],
    live: Annotated[
        bool, typer.Option("--live", help="Use only causal processing, as live requires.")
    ] = False,
    task: Annotated[str | None, make_option("--task", "NAME", "One of the study's tasks.")] = None,
) -> None:
    """Cross-validate a pipeline, fit it on all the data, and save it."""
    from eegfold.api.train import execute_training
    from eegfold.cli.display import show_plan
    from eegfold.cli.model_display import show_trained_model

    model = execute_training(
        source, options, out, live=live, task=task, on_plan=show_plan, return_fitted=False
    )
    show_trained_model(model, out)
    has_failures = any(finding.code == "model_failed" for finding in model.card.findings)
    raise typer.Exit(1 if has_failures else 0)


@app.command("predict")
@add_shared_options("Source", "Compute")
def predict_source(
    model: ModelArgument,
    source: SourceArgument,
    options: dict[str, Any],
    out: Annotated[Path | None, make_option("--out", "FILE", "A CSV file for the windows.")] = None,
    continuous: ContinuousOption = False,
    personalize: Annotated[
        int | None,
        typer.Option(
            "--personalize",
            "--personalise",
            metavar="N",
            help="Adapt to each subject with their first N labelled trials per class, which are not scored.",
        ),
    ] = None,
    report: Annotated[
        Path | None,
        make_option("--report", "FILE", "An HTML page that assesses the person; one each if several."),
    ] = None,
) -> None:
    """Apply a saved model to new recordings or tables, with the windows and features of its training."""
    from eegfold.api.predict import predict
    from eegfold.cli.model_display import show_predictions
    from eegfold.persistence.model_file import load_model

    saved_model = load_model(model)
    predictions = predict(
        saved_model, source, out, continuous=continuous, personalize=personalize, report=report, **options
    )
    show_predictions(predictions, saved_model, out)


@app.command("live")
@add_shared_options("Source")
def predict_stream(
    model: ModelArgument,
    options: dict[str, Any],
    stream: Annotated[str | None, make_option("--stream", "NAME", "The LSL stream of EEG.")] = None,
    markers: Annotated[
        str | None, make_option("--markers", "NAME", "An LSL stream of events that start trials.")
    ] = None,
    channels: Annotated[
        str | None, make_option("--channels", "A,B,…", "Names for all the stream's channels.")
    ] = None,
    replay: Annotated[
        str | None, make_option("--replay", "FILE", "A recording to use instead of a stream.")
    ] = None,
    speed: Annotated[
        float, make_option("--speed", "FACTOR", "Replay speed; 0 is as fast as possible.")
    ] = 1.0,
    continuous: ContinuousOption = False,
    publish: Annotated[
        str | None,
        make_option(
            "--publish", "NAME", "Send the scores as an LSL stream, which the whole network can read."
        ),
    ] = None,
    seconds: Annotated[
        float | None, make_option("--seconds", "N", "Stop after N seconds instead of at Ctrl-C.")
    ] = None,
    out: Annotated[
        Path | None, make_option("--out", "FILE", "Also write the predictions to a new CSV file.")
    ] = None,
) -> None:
    """Show a saved model's class probabilities for a Lab Streaming Layer stream."""
    from eegfold.api.live import live
    from eegfold.api.prediction_files import check_live_log_path, log_predictions
    from eegfold.cli.model_display import LiveDisplay
    from eegfold.persistence.model_file import load_model

    saved_model = load_model(model)
    if out:
        check_live_log_path(out)
    if (stream or publish) and find_spec("mne_lsl"):
        from eegfold.streaming.lsl import disable_liblsl_logging

        disable_liblsl_logging()
    display = LiveDisplay(saved_model)
    predictions = live(
        saved_model,
        stream,
        replay=replay,
        markers=markers,
        channels=channels,
        publish=publish,
        seconds=seconds,
        speed=speed,
        continuous=continuous,
        on_status=display.show_status,
        **options,
    )
    if out:
        predictions = log_predictions(predictions, out, saved_model.card.class_names)
    with display, suppress(KeyboardInterrupt):
        for prediction in predictions:
            display.show_prediction(prediction)
            if is_stdout_broken() and not (out or publish):
                break  # A stream never ends, and nothing else was asked for.
    display.show_summary(out)
