"""Conversion of the events and labels of new data to the classes of a saved model."""

import logging
from collections.abc import Iterable

import pandas as pd

from eegfold.io.events import match_events
from eegfold.persistence.model_file import SavedModel
from eegfold.targets.labels import compute_task_labels, regroup_labels
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)


def match_training_events(
    saved_model: SavedModel, event_names: Iterable[str], *, is_renamed: bool = False
) -> dict[str, str]:
    """Find the label that training gave to each event, allowing for differences in spelling.

    Parameters
    ----------
    saved_model : SavedModel
        The model.
    event_names : iterable of str
        The event names in the new data.
    is_renamed : bool, default=False
        Whether ``source.events`` has already mapped the names to labels, so that the training's mapping
        must not be applied again.

    Returns
    -------
    dict of str to str
        The label of each event that the model knows.
    """
    card, study = saved_model.card, saved_model.pipeline.study
    labels_by_class = study.tasks[card.task].classes if card.task else None
    if labels_by_class:
        labels = [label for class_labels in labels_by_class.values() for label in class_labels]
    else:
        labels = card.class_names or list(card.event_labels)
    label_by_training_event = {label: label for label in labels}
    if not is_renamed:
        label_by_training_event |= study.source.events or {}
    return {
        event_name: label_by_training_event[training_event]
        for training_event, matches in match_events(label_by_training_event, event_names).items()
        for event_name in matches
    }


def convert_to_classes(metadata: pd.DataFrame, saved_model: SavedModel, *, is_renamed: bool) -> pd.Series:
    """Derive the true classes of new data in the same way as in training.

    Parameters
    ----------
    metadata : DataFrame
        Trials or windows, with a ``label`` column and any column that the model's task reads.
    saved_model : SavedModel
        The model.
    is_renamed : bool
        Whether ``source.events`` has already mapped the event names to labels.

    Returns
    -------
    Series of str
        The class of each row. A label that the model does not know is unchanged. All values are missing
        if ``metadata`` lacks the task's column.
    """
    labels = metadata["label"].astype("str")
    label_by_event = match_training_events(saved_model, labels.dropna().unique(), is_renamed=is_renamed)
    labels = labels.map(label_by_event).astype("str").fillna(labels)
    if saved_model.card.task is None or saved_model.target is not None:
        return labels
    task = saved_model.pipeline.study.tasks[saved_model.card.task]
    try:
        labels = (
            compute_task_labels(metadata.assign(label=labels), task).astype("str").set_axis(metadata.index)
        )
    except InputError:
        logger.debug("The new data lacks the task's column, so it has no labels.", exc_info=True)
        return pd.Series(index=metadata.index, dtype="str")
    # regroup_labels rejects a label that does not occur, but new data need not contain every label.
    # Each is therefore mapped separately.
    classes = labels
    for class_name, class_labels in (task.classes or {}).items():
        for label in class_labels:
            try:
                classes = regroup_labels(labels, {class_name: (label,)}).astype("str").fillna(classes)
            except InputError:
                logger.debug("The new data has no label %r.", label, exc_info=True)
    return classes
