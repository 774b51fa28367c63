"""The names in format version 3 of the model file.

If a test here fails after a rename, users' files would no longer load. Restore the name, or increase
``FORMAT_VERSION``, add a step to ``persistence.migrations``, and then update these tables.
"""

import json
from zipfile import ZipFile

import pytest
from helpers.saved_models import call_function, fit_model, make_fast_model, save_fast_model

from eegfold.estimators.registry import MODELS
from eegfold.persistence.model_file import save_model
from eegfold.persistence.schema import FORMAT_VERSION
from eegfold.persistence.serialization import OBJECT_KINDS

CARD_KEYS = """
    format_version eegfold_version library_versions created_at source channels sfreq feature_names input_shape
    class_counts counts score leakage verdict findings task event_labels trial_seconds feature_means
    feature_stds
    training_hashes probability_calibration personalization typical_range prediction_interval
"""
MODEL_KEYS = """
    name registry_name summary params tuned_params protocol balanced seed purge_gap param_grid calibration
    classes class_indices class_weights feature_mean feature_scale estimator reference_predictions
"""
KINDS = """
    tied-gaussian-mixture tangent-space xdawn-covariances xdawn-filters dummy ridge linear-svm kernel-svm
    naive-bayes nearest-neighbors label-binarizer standard-scaler
"""

LOGISTIC_PARAMS = "C max_iter tol"
LOGISTIC_ATTRIBUTES = "coef_ intercept_ n_iter_"
MIXTURE_SCHEMA = (
    "moments shrinkage whole_trial",
    "log_prior_ stimulus_labels_ trial_mixture_ window_mixture_",
)
NEURAL_PARAMS = "batch_size device dropout learning_rate max_epochs patience random_state weight_decay"
NEURAL_ATTRIBUTES = "network_ validation_losses_"
CONTRASTIVE_SCHEMA = (
    f"{NEURAL_PARAMS} hidden sfreq calibration excerpt_seconds temperature max_pairs encoder_epochs "
    "encoder_learning_rate encoder_patience encoder_weight_decay",
    f"{NEURAL_ATTRIBUTES} encoder_ encoder_losses_ scaler_",
)
# The hyperparameters, and the fitted attributes other than classes_ and n_features_in_.
ESTIMATOR_SCHEMAS = {
    "auto": (
        "balanced logit_scale random_state",
        "coefs_ intercept_ scaling_states_ view_correlations_ view_weights_ views_",
    ),
    "logreg": (LOGISTIC_PARAMS, LOGISTIC_ATTRIBUTES),
    "lda": ("shrinkage", "coef_ intercept_ shrinkage_"),
    "svm-rbf": (
        "C break_ties cache_size class_weight coef0 decision_function_shape degree device gamma kernel "
        "max_iter probability random_state shrinking tol verbose",
        "center_ dual_coef_ gamma_ intercept_ n_iter_ support_labels_ support_vectors_ svc_",
    ),
    "riemann": (LOGISTIC_PARAMS, f"{LOGISTIC_ATTRIBUTES} tangent_mean_ tangent_space_"),
    "xdawn": (f"{LOGISTIC_PARAMS} n_filters", f"{LOGISTIC_ATTRIBUTES} tangent_mean_ tangent_space_ xdawn_"),
    "csp": ("n_filters", "band_indices_ coef_ filters_ intercept_"),
    "fbcsp": ("n_filters n_selected random_state", "band_indices_ coef_ filters_ intercept_"),
    "mdm": ("", "means_"),
    "fbcca": ("class_names frequencies", "coef_ intercept_"),
    "trca": ("bands class_names ensemble frequencies sfreq", "coef_ filters_ intercept_ templates_"),
    "transfer-lda": ("damping shrinkage stimulus_penalty", "coef_ intercept_"),
    "mixture": MIXTURE_SCHEMA,
    "trial-mixture": MIXTURE_SCHEMA,
    "stimulus-probe": (
        "n_directions shrinkage",
        "directions_ mean_ scale_ standardize_within_trials_ stimulus_class_probabilities_ templates_ "
        "window_step_",
    ),
    "dnn": (f"{NEURAL_PARAMS} hidden", NEURAL_ATTRIBUTES),
    "cnn": (f"{NEURAL_PARAMS} hidden layout filters", NEURAL_ATTRIBUTES),
    "lstm": (f"{NEURAL_PARAMS} hidden layout units", NEURAL_ATTRIBUTES),
    "eegnet": (f"{NEURAL_PARAMS} sfreq filters depth", NEURAL_ATTRIBUTES),
    "clisa": CONTRASTIVE_SCHEMA,
    "daest": CONTRASTIVE_SCHEMA,
}
# For the other models, the "kind" or the "library" that identifies the stored estimator.
THIRD_PARTY_FORMATS = {
    "dummy": "dummy",
    "ridge": "ridge",
    "svm-linear": "linear-svm",
    "knn": "nearest-neighbors",
    "naive-bayes": "naive-bayes",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    **dict.fromkeys(["tree", "forest", "extra-trees", "gradient-boosting", "hist-boosting"], "scikit-learn"),
}


def make_keys(layer_names, suffixes="weight bias"):
    return {f"{layer}.{suffix}" for layer in layer_names.split() for suffix in suffixes.split()}


DENSE_KEYS = make_keys("0 3 6")
ENCODER_KEYS = make_keys("scaling", "center scale") | make_keys("temporal")
TORCH_KEYS = {
    "dnn": {"network_": DENSE_KEYS},
    "cnn": {"network_": {"0.grid.layout"} | make_keys("0.filters 1 4")},
    "lstm": {
        "network_": {"0.grid.layout"}
        | make_keys("0.lstm", "weight_ih_l0 weight_hh_l0 bias_ih_l0 bias_hh_l0")
        | make_keys("1 4")
    },
    "eegnet": {
        "network_": make_keys("0", "center scale")
        | make_keys("1", "spatial temporal separable pointwise output.weight output.bias")
        | make_keys(
            "1.first_pooling.0 1.second_pooling.0", "weight bias running_mean running_var num_batches_tracked"
        )
    },
    "clisa": {"network_": DENSE_KEYS, "encoder_": ENCODER_KEYS | make_keys("spatial")},
    "daest": {
        "network_": DENSE_KEYS,
        "encoder_": ENCODER_KEYS
        | make_keys("spatial.0 spatial.1 spatial.2 spatial.3 attention.1 attention.5"),
    },
}


def read_json_part(path, part_name):
    with ZipFile(path) as archive:
        return json.loads(archive.read(part_name))


def save_and_read_estimator(model_name, directory):
    path = directory / "model.eegfold"
    call_function(save_fast_model, model_name, path, isolate=MODELS[model_name].imports_torch)
    return read_json_part(path, "model.json")["estimator"]


def test_parts_and_top_level_keys(tmp_path):
    path = tmp_path / "model.eegfold"
    save_fast_model("lda", path)
    with ZipFile(path) as archive:
        assert archive.namelist() == ["eegfold.json", "study.toml", "model.json", "arrays.safetensors"]
    card = read_json_part(path, "eegfold.json")
    assert card["format_version"] == FORMAT_VERSION == 3
    assert card.keys() == set(CARD_KEYS.split())
    assert read_json_part(path, "model.json").keys() == set(MODEL_KEYS.split())
    assert OBJECT_KINDS.keys() == set(KINDS.split())


def test_every_registered_model_has_a_pinned_schema():
    assert ESTIMATOR_SCHEMAS.keys() | THIRD_PARTY_FORMATS.keys() == MODELS.keys()


@pytest.mark.parametrize("model_name", ESTIMATOR_SCHEMAS)
def test_stored_names_of_builtin_estimator(model_name, tmp_path):
    stored = save_and_read_estimator(model_name, tmp_path)
    param_names, attribute_names = ESTIMATOR_SCHEMAS[model_name]
    assert stored["kind"] == "model"
    assert stored["params"].keys() == set(param_names.split())
    assert stored["attributes"].keys() == {"classes_", "n_features_in_", *attribute_names.split()}
    for attribute_name, expected_keys in TORCH_KEYS.get(model_name, {}).items():
        assert stored["attributes"][attribute_name]["weights"].keys() == expected_keys


def test_stored_names_of_gaussian_mixture(tmp_path):
    stored = save_and_read_estimator("mixture", tmp_path)["attributes"]["window_mixture_"]
    assert stored["kind"] == "tied-gaussian-mixture"
    assert stored["attributes"].keys() == {"coef", "intercept", "component_stimuli"}


@pytest.mark.parametrize("model_name", THIRD_PARTY_FORMATS)
def test_format_of_third_party_estimator(model_name, tmp_path):
    stored = save_and_read_estimator(model_name, tmp_path)
    assert stored.get("kind", stored.get("library")) == THIRD_PARTY_FORMATS[model_name]


def test_undeclared_attribute_is_not_stored(tmp_path):
    saved_model = fit_model(make_fast_model("lda"))
    saved_model.pipeline.classifier.estimator.cached_ = 1
    save_model(saved_model, tmp_path / "model.eegfold")
    assert (
        "cached_" not in read_json_part(tmp_path / "model.eegfold", "model.json")["estimator"]["attributes"]
    )
