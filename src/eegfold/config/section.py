"""The base class and field types shared by all settings sections."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Section(BaseModel):
    """One table of the study file: immutable, and rejecting unknown keys.

    The docstrings of a subclass and of its fields form the settings reference (``make docs``), and their
    first paragraphs are the help text of generated study files.
    TOML has no null value, so None always means "not set: infer it from the data".
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )


def split_commas(value: object) -> object:
    """Split a comma-separated string into its non-empty items; return any other value unchanged."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
"""A list of names, which may also be given as the string ``a,b,c``."""
