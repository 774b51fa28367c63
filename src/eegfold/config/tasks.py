"""Settings of a task."""

from typing import Self

from pydantic import model_validator

from eegfold.config.section import Names, Section


class Task(Section):
    """What to predict. With nothing set, the classes are the labels as they were read.

    Without tasks there is one, called `label`. One run cannot mix tasks that have a `target` with tasks
    that have classes.
    """

    classes: dict[str, Names] | None = None
    """The labels that make up each class. Trials with other labels are excluded."""
    column: str | None = None
    """A trial column to use instead of the label."""
    threshold: float | None = None
    """Binarizes a numeric `column` into `high` (above the threshold) and `low`."""
    highest: Names | None = None
    """Numeric columns, such as ratings. The class is the column with the highest value; ties are excluded."""
    target: str | None = None
    """A numeric column to predict by regression, instead of classes. Trials without a value are excluded.

    Decimal commas are read, and a trial has one value.
    """
    protocols: Names | None = None
    """The subset of the study's protocols to run for this task."""
    optional: bool = False
    """Skip the task, instead of raising an error, if the data lacks its classes."""

    @model_validator(mode="after")
    def _validate_target_definition(self) -> Self:
        """Reject combinations of fields that do not define exactly one class per trial."""
        if self.target is not None and (self.classes or self.column or self.highest):
            raise ValueError(
                "target is for regression, and cannot be combined with classes, column or highest"
            )
        if self.threshold is not None and self.column is None:
            raise ValueError("a threshold needs a column")
        if self.highest is not None and (self.column is not None or len(self.highest) < 2):
            raise ValueError("highest takes two or more columns, and cannot be combined with column")
        all_labels = [label for labels in (self.classes or {}).values() for label in labels]
        if len(set(all_labels)) < len(all_labels):
            raise ValueError("a label may belong to one class only")
        return self
