"""An invalid model file raises one ``InputError``, and saving never overwrites another kind of file."""

import json
import os
import pickle
import re
import sys
from functools import cache
from io import BytesIO
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
from helpers.saved_models import fit_model, make_custom_model, make_fast_model, score_new_windows
from safetensors import numpy as safetensors
from sklearn.svm import SVC

from eegfold import InputError
from eegfold.persistence import archive
from eegfold.persistence.model_file import load_model, save_model
from eegfold.pipeline.classifier import FittedClassifier

CORRUPT = "corrupt or incomplete"


@cache
def get_fitted_model(model_name):
    return fit_model(make_fast_model(model_name))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.eegfold"


def edit_archive(content, editors, **zip_options):
    """Rewrite a zip. ``editors`` maps a suffix of a member's name to a function of its bytes, or to None to
    drop the member.
    """
    buffer = BytesIO()
    with ZipFile(BytesIO(content)) as old_archive, ZipFile(buffer, "w", **zip_options) as new_archive:
        for name in old_archive.namelist():
            editor = next((editor for suffix, editor in editors.items() if name.endswith(suffix)), bytes)
            if editor is not None:
                new_archive.writestr(name, editor(old_archive.read(name)))
    return buffer.getvalue()


def save_edited_model(model_name, path, editors, **zip_options):
    save_model(get_fitted_model(model_name), path)
    path.write_bytes(edit_archive(path.read_bytes(), editors, **zip_options))


def make_json_editor(**fields):
    return lambda content: json.dumps(json.loads(content) | fields)


def make_regex_editor(pattern, replacement):
    def edit_content(content):
        edited, n_replacements = re.subn(pattern.encode(), replacement.encode(), content, count=1)
        assert n_replacements == 1
        return edited

    return edit_content


def make_array_part_editors(key, edit_array):
    def edit_content(content):
        arrays = safetensors.load(content)
        return safetensors.save(arrays | {key: edit_array(arrays[key])})

    return {"arrays.safetensors": edit_content}


def make_skops_schema_editors(editor):
    return {".skops": lambda content: edit_archive(content, {"schema.json": editor})}


def make_skops_array_editors(is_selected, edit_array):
    """Return editors that apply ``edit_array`` to each array in a skops part that ``is_selected``."""

    def edit_content(content):
        array, buffer = np.load(BytesIO(content)), BytesIO()
        np.save(buffer, edit_array(array) if is_selected(array) else array, allow_pickle=True)
        return buffer.getvalue()

    return {".skops": lambda content: edit_archive(content, {".npy": edit_content})}


def make_unrelated_zip():
    buffer = BytesIO()
    with ZipFile(buffer, "w") as file:
        file.writestr("card.json", "{}")
    return buffer.getvalue()


def assert_load_fails(path, message):
    with pytest.raises(InputError, match=message) as error:
        load_model(path)
    assert str(path) in str(error.value)
    assert "\n" not in str(error.value)


def assert_load_fails_before_predicting(path, monkeypatch):
    calls = []
    monkeypatch.setattr(FittedClassifier, "predict_scores", lambda *args: calls.append(args))
    assert_load_fails(path, CORRUPT)
    assert calls == []


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,2\n", pickle.dumps([1]), make_unrelated_zip()],
    ids=["empty", "csv", "pickle", "zip"],
)
def test_other_file_types_are_neither_loaded_nor_overwritten(content, path):
    path.write_bytes(content)
    assert_load_fails(path, "is not an eegfold model")
    with pytest.raises(InputError, match="exists and is not an eegfold model"):
        save_model(get_fitted_model("lda"), path)
    assert path.read_bytes() == content


def test_missing_file_and_directory_are_rejected(path):
    assert_load_fails(path, "No such file")
    assert_load_fails(path.parent, "is not an eegfold model")
    with pytest.raises(InputError, match="is not an eegfold model"):
        archive.check_destination(path.parent)
    path.touch()
    with pytest.raises(InputError, match="is a file, not a directory"):
        archive.check_destination(path / "nested.eegfold")


def test_save_model_replaces_an_existing_model_atomically(path, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError(28, "No space left on device")

    save_model(get_fitted_model("lda"), path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(InputError, match="No space left"):
            save_model(get_fitted_model("knn"), path)
    assert load_model(path).pipeline.trainer.model.name == "lda"
    save_model(get_fitted_model("knn"), path)
    assert load_model(path).pipeline.trainer.model.name == "knn"
    assert list(path.parent.iterdir()) == [path]


def test_truncated_file_is_rejected(path):
    save_model(get_fitted_model("lda"), path)
    content = path.read_bytes()
    for n_bytes in [*range(50, len(content), 211), len(content) - 1]:
        path.write_bytes(content[:n_bytes])
        assert_load_fails(path, CORRUPT)


def test_flipped_bit_is_rejected_or_has_no_effect(path):
    save_model(get_fitted_model("lda"), path)
    content, expected = path.read_bytes(), score_new_windows(get_fitted_model("lda"))
    central_directory_offset = content.index(b"PK\x01\x02")
    offsets = [*range(0, central_directory_offset, 101), *range(central_directory_offset, len(content), 5)]
    n_rejected = 0
    for offset in offsets:
        corrupted = bytearray(content)
        corrupted[offset] ^= 1 << offset % 8
        path.write_bytes(corrupted)
        try:
            np.testing.assert_array_equal(score_new_windows(load_model(path)), expected)
        except InputError:
            n_rejected += 1
    assert n_rejected > len(offsets) / 2


@pytest.mark.parametrize("part", ["eegfold.json", "study.toml", "model.json", "arrays.safetensors", ".skops"])
def test_part_with_invalid_content_is_rejected(part, path):
    save_edited_model("tree", path, {part: lambda content: b"[1]"})
    assert_load_fails(path, CORRUPT)


def test_arrays_of_another_model_are_rejected(path):
    save_model(get_fitted_model("logreg"), path)
    other_arrays = ZipFile(BytesIO(path.read_bytes())).read("arrays.safetensors")
    save_edited_model("lda", path, {"arrays.safetensors": lambda content: other_arrays})
    assert_load_fails(path, CORRUPT)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        pytest.param('"attributes": {', '"attributes": {"predict_proba": 1, ', id="extra attribute"),
        pytest.param(r', "shrinkage_": [^,}]+', "", id="missing attribute"),
        pytest.param('"params": {"shrinkage"', '"params": {"predict_proba"', id="unknown hyperparameter"),
    ],
)
def test_estimator_state_outside_the_declared_schema_is_rejected(pattern, replacement, path, monkeypatch):
    save_edited_model("lda", path, {"model.json": make_regex_editor(pattern, replacement)})
    assert_load_fails_before_predicting(path, monkeypatch)


def test_newer_format_version_and_unknown_model_ask_for_an_upgrade(path):
    save_edited_model("lda", path, {"eegfold.json": make_json_editor(format_version=4), "model.json": None})
    assert_load_fails(path, "format version 4, but this eegfold reads versions up to 3. Upgrade")
    save_edited_model("lda", path, {"model.json": make_json_editor(registry_name="transformer")})
    assert_load_fails(path, "no model 'transformer'. Upgrade")


def test_missing_extra_is_reported(path, monkeypatch):
    save_edited_model("lda", path, {"model.json": make_json_editor(registry_name="dnn")})
    monkeypatch.setattr("eegfold.utils.errors.find_spec", lambda module: None)
    assert_load_fails(path, r"'dnn' needs torch, which is not installed.*\[deep\]")


def test_library_versions_are_reported_only_if_predictions_change(path):
    old_card = {"eegfold.json": make_json_editor(library_versions={"scikit-learn": "1.0"})}
    set_old_version = make_regex_editor(r'(_sklearn_version"[^}]*"content": )"\S*"', r'\1"\\"1.0\\""')
    save_edited_model("tree", path, old_card | make_skops_schema_editors(set_old_version))
    np.testing.assert_array_equal(
        score_new_windows(load_model(path)), score_new_windows(get_fitted_model("tree"))
    )

    save_edited_model("ridge", path, old_card | make_array_part_editors("estimator.coef_", np.negative))
    assert_load_fails(
        path, r"predictions have changed.*scikit-learn 1.0 \(installed: [\d.]+.*\). Install those versions"
    )


def test_uncompressed_size_is_bounded(path, monkeypatch):
    compress_skops_part = {".skops": lambda content: edit_archive(content, {}, compression=ZIP_DEFLATED)}
    save_edited_model("tree", path, compress_skops_part)
    assert_load_fails(path, CORRUPT)
    save_edited_model("lda", path, {}, compression=ZIP_BZIP2)
    assert_load_fails(path, CORRUPT)
    pad_study = {"study.toml": lambda content: content + b" " * 2**21}
    save_edited_model("lda", path, pad_study, compression=ZIP_DEFLATED)
    monkeypatch.setattr(archive, "MAX_UNCOMPRESSED_BYTES", 2**20)
    assert_load_fails(path, "exceeds the limit")


@pytest.mark.parametrize("loader", ["ObjectNode", "FunctionNode", "TypeNode", "ConstructorFromReduceNode"])
def test_module_named_in_the_file_is_not_imported(loader, path, monkeypatch):
    (path.parent / "untrusted_module.py").write_text("class Untrusted: pass")
    monkeypatch.syspath_prepend(path.parent)
    editor = make_json_editor(__module__="untrusted_module", __class__="Untrusted", __loader__=loader)
    save_edited_model("tree", path, make_skops_schema_editors(editor))
    assert_load_fails(path, "refers to 'untrusted_module.Untrusted', which eegfold does not load")

    editor = make_json_editor(estimator={"kind": "untrusted_module:Untrusted", "attributes": {}})
    save_edited_model("lda", path, {"model.json": editor})
    assert_load_fails(path, CORRUPT)
    assert "untrusted_module" not in sys.modules


@pytest.mark.parametrize("loader", ["LossNode", "ObjectNode", "ListNode"])
def test_allowed_name_is_rejected_with_a_loader_for_other_types(loader, path):
    editor = make_json_editor(__module__="numpy", __class__="ndarray", __loader__=loader)
    save_edited_model("tree", path, make_skops_schema_editors(editor))
    assert_load_fails(path, "refers to 'numpy.ndarray', which eegfold does not load")


def test_old_skops_protocol_is_rejected(path):
    save_edited_model("tree", path, make_skops_schema_editors(make_json_editor(protocol=0)))
    assert_load_fails(path, CORRUPT)


def test_one_differing_reference_prediction_is_tolerated_but_two_are_not(path):
    def save_with_changed_references(n_windows):
        def edit_content(content):
            record = json.loads(content)
            references = record["reference_predictions"]
            references[:n_windows] = np.roll(references[:n_windows], 1, axis=1).tolist()
            return json.dumps(record)

        save_edited_model("svm-rbf", path, {"model.json": edit_content})

    save_with_changed_references(1)
    expected = score_new_windows(get_fitted_model("svm-rbf"))
    np.testing.assert_array_equal(score_new_windows(load_model(path)), expected)
    save_with_changed_references(2)
    assert_load_fails(path, CORRUPT)


def test_pickled_array_is_not_unpickled(path, monkeypatch):
    save_edited_model(
        "tree", path, make_skops_array_editors(lambda array: True, lambda array: np.array([{}]))
    )
    calls = []
    monkeypatch.setattr(pickle, "load", lambda *args, **kwargs: calls.append(args))
    assert_load_fails(path, CORRUPT)
    assert calls == []


@pytest.mark.parametrize(
    ("model_name", "field", "value"),
    [
        ("tree", "left_child", 10**6),
        ("forest", "right_child", 0),
        ("extra-trees", "feature", 12),
        ("gradient-boosting", "feature", -7),
        ("hist-boosting", "left", 10**6),
        ("hist-boosting", "feature_idx", 12),
    ],
)
def test_sklearn_tree_with_an_invalid_index_is_rejected(model_name, field, value, path, monkeypatch):
    def edit_root_node(nodes):
        nodes[field][0] = value
        return nodes

    editors = make_skops_array_editors(lambda array: field in (array.dtype.names or ()), edit_root_node)
    save_edited_model(model_name, path, editors)
    assert_load_fails_before_predicting(path, monkeypatch)


@pytest.mark.parametrize(
    ("model_name", "part", "pattern", "replacement"),
    [
        ("lightgbm", ".txt", r"left_child=-?\d+", "left_child=0"),
        ("lightgbm", ".txt", r"right_child=-?\d+", "right_child=-99"),
        ("lightgbm", ".txt", r"split_feature=\d+", "split_feature=12"),
        ("xgboost", "-1.json", r'"left_children":\[\d+', '"left_children":[9999'),
        ("xgboost", "-1.json", r'"split_indices":\[\d+', '"split_indices":[12'),
        ("xgboost", "-1.json", r'"tree_info":\[\d+', '"tree_info":[3'),
    ],
)
def test_booster_with_an_invalid_index_is_rejected(model_name, part, pattern, replacement, path, monkeypatch):
    save_edited_model(model_name, path, {part: make_regex_editor(pattern, replacement)})
    assert_load_fails_before_predicting(path, monkeypatch)


def test_boosting_stages_that_do_not_match_the_classes_are_rejected(path):
    saved_model = fit_model(make_fast_model("gradient-boosting"))
    estimator = saved_model.pipeline.classifier.estimator
    estimator.estimators_ = estimator.estimators_[:, :2]
    with pytest.raises(InputError, match="trees per boosting stage does not match"):
        save_model(saved_model, path)


def test_svm_with_missing_coefficients_is_rejected(path, monkeypatch):
    save_model(fit_model(make_custom_model(SVC())), path)
    editors = make_skops_array_editors(
        lambda array: array.ndim == 2 and len(array) == 2, lambda array: array[:, :1]
    )
    path.write_bytes(edit_archive(path.read_bytes(), editors))
    assert_load_fails_before_predicting(path, monkeypatch)


@pytest.mark.parametrize(
    "edit_labels", [lambda labels: labels + 1, lambda labels: labels[1:]], ids=["range", "size"]
)
def test_knn_with_invalid_labels_is_rejected(edit_labels, path, monkeypatch):
    save_edited_model("knn", path, make_array_part_editors("estimator._y", edit_labels))
    assert_load_fails_before_predicting(path, monkeypatch)
