"""Small fitted models for the tests of the model file. Worker processes import this module."""

from dataclasses import replace

from helpers.model_contract import FAST_PARAMS, resolve_flicker_model
from helpers.synthetic_tables import make_windows_with_all_identities

import eegfold
from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.persistence.model_card import ModelCard
from eegfold.persistence.model_file import SavedModel, load_model, save_model
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer


def call_function(function, *args, isolate):
    """Call ``function(*args)``, in a separate worker process if ``isolate`` is true."""
    return Executor(jobs=1).run_task(function, WorkerTask("Test", args), isolate=isolate)


def make_windows(n_classes, seed=0):
    """Simulate windows with features and signals, whose class depends on the stimulus."""
    windows = make_windows_with_all_identities(seed)
    labels = (windows.rows["stimulus"].cat.codes % n_classes).map("class{}".format).astype("category")
    return replace(windows, rows=windows.rows.assign(label=labels))


def make_fast_model(model_name, **params):
    """Return a registered model with hyperparameters that make it fast to fit."""
    model = MODELS[model_name]
    param_names = model.build_estimator(BuildContext()).get_params()
    fast_params = {name: value for name, value in FAST_PARAMS.items() if name in param_names}
    if model_name == "hist-boosting":
        fast_params["max_iter"] = 8
    return replace(model, params={**model.params, **fast_params, **params})


def make_custom_model(estimator):
    """Wrap ``estimator`` as a user's model named "mine"."""
    return ModelSpec("mine", "a user's estimator", estimator)


def fit_model(model, n_classes=3, study=None, windows=None, **trainer_options):
    """Fit ``model`` on simulated windows, and return it with a minimal card."""
    windows = windows or make_windows(n_classes)
    study, model = resolve_flicker_model(study or Study(), model, windows)
    pipeline = DecodingPipeline(study, Trainer(model, PROTOCOLS["subject"], **trainer_options))
    transformed = pipeline.transform(windows)
    pipeline = pipeline.fit(transformed)
    card = ModelCard(
        source="simulated",
        channels=transformed.channels,
        sfreq=transformed.sfreq,
        feature_names=tuple(transformed.columns["name"]),
        input_shape=pipeline.classifier.prepare_inputs(transformed).shape[1:],
        class_counts=transformed.rows["label"].value_counts(sort=False).to_dict(),
        counts={"window": len(transformed)},
        score=None,
    )
    return SavedModel(pipeline, card)


def score_new_windows(saved_model):
    """Return the scores of windows that the model was not fitted on."""
    pipeline = saved_model.pipeline
    return pipeline.predict_scores(pipeline.transform(make_windows_with_all_identities(seed=1)))


def load_and_score(path):
    """Load a model file, and return the result of ``score_new_windows``."""
    return score_new_windows(load_model(path))


def save_fast_model(model_name, path):
    """Fit a registered model with fast hyperparameters, and save it."""
    save_model(fit_model(make_fast_model(model_name)), path)


def save_binary_and_multiclass(model_name, directory):
    """Save the model for two and for three classes, and return the scores before saving, by path."""
    scores_by_path = {}
    for n_classes in (2, 3):
        saved_model = fit_model(make_fast_model(model_name), n_classes)
        path = directory / f"{model_name}-{n_classes}.eegfold"
        scores_by_path[path] = score_new_windows(saved_model)
        save_model(saved_model, path)
    return scores_by_path


def save_with_gpu_device(model_name, path):
    """Save a model whose device is a missing GPU, and return its scores before saving and after loading."""
    saved_model = fit_model(make_fast_model(model_name))
    scores = score_new_windows(saved_model)
    estimator = saved_model.pipeline.classifier.estimator
    estimator.device = "cuda:7"
    save_model(saved_model, path)
    assert estimator.device == "cuda:7"
    return scores, load_and_score(path)


def predict_windows(model_path, recording_path):
    """Return the window table of ``eegfold.predict``."""
    return eegfold.predict(model_path, recording_path, jobs=1, progress=False).windows
