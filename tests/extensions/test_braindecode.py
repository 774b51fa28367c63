"""braindecode's classes, with small random checkpoints that the tests save. Nothing is downloaded."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers.plugins import CHANNELS, make_power_study
from scipy.signal import resample_poly

import eegfold
from eegfold.containers.source import Source
from eegfold.estimators.braindecode.checkpoint import Checkpoint
from eegfold.estimators.braindecode.classifiers import FrozenEncoder
from eegfold.estimators.braindecode.pretraining import check_pretraining_overlap
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext

pytest.importorskip("eegfold.estimators.braindecode.layers")
import torch
from braindecode import models

TRIALS, OPTIONS = make_power_study(sfreq=100, seconds=2.2, channels=[*CHANNELS, "E99"])
SIGNALS = TRIALS[:3].astype(np.float32) + 500
SMALL_ARGUMENTS = {
    "CBraMod": {"n_layer": 1, "dim_feedforward": 8, "emb_dim": 16},
    "Labram": {"num_layers": 1, "mlp_ratio": 0.1},
    "REVE": {"embed_dim": 512, "depth": 1, "heads": 1, "head_dim": 8, "mlp_dim_ratio": 0.1},
}


@pytest.fixture(autouse=True)
def provide_position_bank(tmp_path, monkeypatch, run_without_workers):
    """REVE would otherwise download its electrode positions."""
    positions = {name: [0.02 * index, 0.01, 0.08] for index, name in enumerate(CHANNELS)}
    (tmp_path / "reve_positions.json").write_text(json.dumps(positions))
    monkeypatch.setenv("REVE_POSITIONS_PATH", str(tmp_path))


def save_checkpoint(class_name, directory, **arguments):
    torch.manual_seed(0)
    arguments = {"n_chans": 4, "n_times": 400} | SMALL_ARGUMENTS.get(class_name, {}) | arguments
    model = getattr(models, class_name)(n_outputs=5, **arguments).eval()
    model.save_pretrained(directory)
    return model


def embed_signals(class_name, location, signals=SIGNALS):
    encoder = FrozenEncoder(class_name, Checkpoint.from_location(str(location)))
    return encoder.compute_embeddings(signals, tuple(OPTIONS["channels"]), 100)


@pytest.mark.parametrize("class_name", SMALL_ARGUMENTS)
def test_encoder_gets_its_rate_unit_length_and_channels(class_name, tmp_path):
    model = save_checkpoint(class_name, tmp_path / "weights")
    n_channels = 5 if class_name == "CBraMod" else 4
    inputs = SIGNALS[:, :n_channels].astype(float)
    inputs = resample_poly(inputs - inputs.mean(axis=2, keepdims=True), 2, 1, axis=2, padtype="line")
    if class_name == "REVE":
        inputs = inputs[..., :380] / inputs[..., :380].std(axis=(1, 2), keepdims=True)
        keywords = {"pos": model.get_positions(CHANNELS).expand(3, -1, -1)}
    else:
        inputs, keywords = inputs[..., :400] / 100, {"ch_names": CHANNELS} if class_name == "Labram" else {}
    with torch.no_grad():
        tokens = model(torch.tensor(inputs).float(), return_features=True, **keywords)["features"]
    expected = tokens.reshape(3, n_channels, 2, -1).mean(dim=2)
    np.testing.assert_allclose(embed_signals(class_name, tmp_path / "weights"), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_class_gets_the_input_of_its_checkpoint(tmp_path):
    chs_info = [{"ch_name": name} for name in ("Pz", "C3")]
    model = save_checkpoint("EEGNet", tmp_path, n_chans=2, n_times=150, sfreq=100, chs_info=chs_info)
    inputs = torch.tensor(SIGNALS - SIGNALS.mean(axis=2, keepdims=True))[:, [3, 0], :150]
    with torch.no_grad():
        logits = model.final_layer(torch.tensor(embed_signals("EEGNet", tmp_path)).reshape(3, 16, 1, -1))
        np.testing.assert_allclose(logits, model(inputs), atol=1e-3)


@pytest.mark.parametrize("suffix", ["", "+finetune"])
def test_saved_model_needs_no_checkpoint(suffix, tmp_path):
    save_checkpoint("Labram", tmp_path / "Weights", n_times=800)
    name, path = f"braindecode:LaBraM@{tmp_path / 'Weights'}{suffix}", tmp_path / "model.eegfold"
    settings = OPTIONS["settings"] | {"models.params": {name: {"max_epochs": 1} if suffix else {"C": 0.1}}}
    model = eegfold.train(TRIALS, path, models=name, **OPTIONS | {"settings": settings})
    source = {key: OPTIONS[key] for key in ("rows", "sfreq", "channels", "jobs")}
    expected = eegfold.predict(model, TRIALS, **source).windows["score_b"]
    shutil.rmtree(tmp_path / "Weights")
    np.testing.assert_allclose(
        eegfold.predict(path, TRIALS, **source).windows["score_b"], expected, atol=1e-5
    )
    assert model.card.score.model == f"braindecode:LaBraM@local{suffix}"
    assert [
        item.details["unused_channels"] for item in model.training_findings if item.code == "encoder_input"
    ] == [["E99"]]


def test_fine_tuning_starts_from_the_checkpoint(tmp_path):
    pretrained = save_checkpoint("CBraMod", tmp_path).proj_out[0].weight
    model = MODELS[f"braindecode:CBraMod@{tmp_path}+finetune"].override_params({"max_epochs": 1})
    estimator = model.build_estimator(BuildContext(seed=1, sfreq=100)).fit(SIGNALS, np.array([0, 1, 0]))
    change = (estimator.network_[0].model.proj_out[0].weight - pretrained).abs().max().item()
    assert change == pytest.approx(1e-4, rel=0.05)  # Adam's first step equals the learning rate.


def test_embeddings_are_cached_until_the_weights_change(tmp_path, monkeypatch):
    save_checkpoint("CBraMod", tmp_path / "weights")
    window_counts, compute_embeddings = [], FrozenEncoder.compute_embeddings

    def count_windows(encoder, signals, *arguments):
        window_counts.append(len(signals))
        return compute_embeddings(encoder, signals, *arguments)

    monkeypatch.setattr(FrozenEncoder, "compute_embeddings", count_windows)
    options = OPTIONS | {"models": f"braindecode:CBraMod@{tmp_path / 'weights'}", "cache": str(tmp_path)}
    for _ in range(2):
        assert eegfold.run(TRIALS, **options).headline.value > 0.7
    assert window_counts.count(len(TRIALS)) == 1
    save_checkpoint("CBraMod", tmp_path / "weights", emb_dim=8)
    eegfold.run(TRIALS, **options)
    assert window_counts.count(len(TRIALS)) == 2


def test_architecture_is_trained_with_early_stopping(tmp_path):
    name = "braindecode:ShallowFBCSPNet"
    params = {"max_epochs": 12, "learning_rate": 0.01, "n_filters_time": 2, "n_filters_spat": 4}
    options = OPTIONS | {"settings": OPTIONS["settings"] | {"models.params": {name: params}}}
    assert eegfold.train(TRIALS, tmp_path / "model.eegfold", models=name, **options).card.score.value > 0.8
    estimator = eegfold.load_model(tmp_path / "model.eegfold").pipeline.classifier.estimator
    assert (estimator.network_[1].model.n_filters_time, len(estimator.validation_losses_)) == (2, 12)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ShallowFBCSPNett", {}, "Did you mean 'ShallowFBCSPNet'"),
        ("CBraMod", {"window": 0.5}, "at least 1 s, but they last 0.5 s"),
        ("ShallowFBCSPNet", {"window": 0.2}, "cannot classify windows of 5 channels and 20 samples"),
        ("EEGNet", {"settings": {"models.params.braindecode:EEGNet.dropout": 0}}, "Unknown parameter"),
        ("CBraMod@./absent", {}, "neither a directory nor a hub ID"),
    ],
)
def test_unsuitable_model_is_refused(name, options, message):
    with pytest.raises(eegfold.InputError, match=message):
        eegfold.run(TRIALS, models=f"braindecode:{name}", **OPTIONS | options)


def test_checkpoint_is_only_read_as_data(tmp_path, monkeypatch):
    save_checkpoint("CBraMod", tmp_path)
    requests = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **keywords: requests.append(keywords) or tmp_path
    )
    assert embed_signals("CBraMod", "mock/weights").shape == (3, 5, 16)
    assert requests == [{"allow_patterns": ["config.json", "model.safetensors"]}]

    config = json.loads((tmp_path / "config.json").read_text())
    for changes, message in [({"activation": "this.s"}, "layer of torch.nn"), ({"n_layer": 2}, "lacks the")]:
        (tmp_path / "config.json").write_text(json.dumps(config | changes))
        with pytest.raises(eegfold.InputError, match=message):
            embed_signals("CBraMod", tmp_path)
    assert "this" not in sys.modules
    (tmp_path / "model.safetensors").unlink()
    assert (tmp_path / "pytorch_model.bin").exists()
    with pytest.raises(eegfold.InputError, match="never loaded"):
        embed_signals("CBraMod", tmp_path)


@pytest.mark.parametrize(
    ("description", "file_name", "expected"),
    [
        ("EDF files", "S001R04.edf", ["LaBraM"]),
        ("SEED-IV signals", "1_20160518.mat", ["LaBraM"]),
        ("MOABB dataset Cho2017", "s01.mat", ["REVE"]),
        ("EDF files", "aaaaaaaq_s004_t000.edf", ["CBraMod", "LaBraM", "REVE"]),
        ("FACED processed signals", "sub000.pkl", []),
    ],
)
def test_pretraining_overlap_is_recognised(description, file_name, expected, tmp_path):
    recording = replace(eegfold.Simulation(subjects=1).make_recordings()[0], files=(tmp_path / file_name,))
    source = Source(description, [recording])
    codes = {
        name: check_pretraining_overlap(name, name, source).code for name in ("CBraMod", "LaBraM", "REVE")
    }
    assert [name for name, code in codes.items() if code == "pretraining_overlap"] == expected
