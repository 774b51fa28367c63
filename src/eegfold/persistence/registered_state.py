"""Storage of a registered scikit-learn estimator that contains a user's own classes and functions.

The file holds attributes only. It refers to a class or function by a key, which is looked up among those
that the registered estimator contains, and never imported. The encodings are:

- ``{"code": key}``: the class or function itself;
- ``{"instance": key, "attributes": {...}}``: an instance of the class;
- ``{"partial": [function, args, keywords]}``: a ``functools.partial``.
"""

from functools import partial
from inspect import isfunction
from types import MethodType, ModuleType
from typing import Any


def collect_code(estimator: Any) -> dict[str, Any]:
    """Collect the classes and functions within an unfitted estimator.

    Parameters
    ----------
    estimator : estimator
        The registered estimator.

    Returns
    -------
    dict
        By qualified name without the module, so that code may move from a script to a package. Equal
        names, as those of lambdas, are made unique in the order of their occurrence.
    """
    code: dict[str, Any] = {}
    visited_ids: set[int] = set()

    def add_code(value: Any) -> None:
        if find_code_key(value, code) is None:
            key = getattr(value, "__qualname__", value.__name__)
            while key in code:
                key += "'"
            code[key] = value

    def visit(value: Any) -> None:
        if id(value) in visited_ids or isinstance(value, ModuleType | MethodType):
            return
        visited_ids.add(id(value))
        children: Any = ()
        if isinstance(value, partial):
            children = [value.func, *value.args, *value.keywords.values()]
        elif callable(value) and hasattr(value, "__name__"):
            add_code(value)
        elif isinstance(value, dict):
            children = value.values()
        elif isinstance(value, list | tuple):
            children = value
        elif hasattr(value, "__dict__"):
            add_code(type(value))
            children = vars(value).values()
        for child in children:
            visit(child)

    visit(estimator)
    return code


def find_code_key(value: Any, code: dict[str, Any]) -> str | None:
    """Return the key of ``value`` in the result of `collect_code`, or None."""
    return next((key for key, member in code.items() if member is value), None)


def restore_instance(cls: Any, attributes: dict[str, Any]) -> Any:
    """Create an instance of a registered class from its stored attributes, which must not shadow a method."""
    if shadowed_names := [name for name in attributes if isfunction(getattr(cls, name, None))]:
        raise ValueError(f"the stored attributes {shadowed_names} are methods of {cls.__name__}")
    instance = object.__new__(cls)
    vars(instance).update(attributes)
    return instance
