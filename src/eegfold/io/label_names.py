"""The entries of ``source.events`` that name labels from paths or columns, and not events."""

from collections.abc import Collection

from eegfold.io.events import match_events


def split_declared_names(
    declared_classes: dict[str, str], event_names: Collection[str], label_names: Collection[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Decide for each entry of ``source.events`` whether it selects events, renames labels, or both.

    An entry refers to labels if it matches a label but no event. If entries match both, they also rename
    the labels, provided that they rename something and leave no label out.

    Parameters
    ----------
    declared_classes : dict of str to str
        The setting.
    event_names : collection of str
        The events in the data.
    label_names : collection of str
        The labels that come from paths, manifests or the column ``source.label``.

    Returns
    -------
    event_classes : dict of str to str
        The entries that select events.
    class_by_label : dict of str to str
        The class of each selected label, as the data spells it. Empty if no entry refers to labels.
    """
    event_matches = match_events(declared_classes, event_names)
    label_matches = match_events(declared_classes, label_names)
    class_by_label = {
        label: declared_classes[name] for name, labels in label_matches.items() for label in labels
    }
    label_entries = [name for name, labels in label_matches.items() if labels and not event_matches[name]]
    has_new_names = any(name != declared_classes[name] for name, labels in label_matches.items() if labels)
    if label_entries:
        # One entry that can only be a label shows that the others are labels too.
        return {
            name: value for name, value in declared_classes.items() if not label_matches[name]
        }, class_by_label
    if has_new_names and class_by_label.keys() == set(label_names):
        return declared_classes, class_by_label
    return declared_classes, {}
