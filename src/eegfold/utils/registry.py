"""A table of built-in methods that users and installed packages can extend."""

import logging
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from eegfold.utils.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

logger = logging.getLogger(__name__)

_NAME_PATTERN = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")

type PickledPlugins = Mapping[tuple[str, str], bytes]
"""Registered methods by entry point group and name, as a worker process receives them."""

_received_plugins: ContextVar[PickledPlugins | None] = ContextVar("received_plugins", default=None)
_registries: list[Registry[Any]] = []


class Registry[Entry](dict[str, Entry]):
    """Built-in entries by name. Indexing, ``get`` and ``in`` also find plugins; iteration does not.

    A plugin is registered by a call, or declared by an entry point whose module makes that call. Entry
    points are read only when a name is not found otherwise, and only that name's module is imported.

    Parameters
    ----------
    entries : mapping
        The built-in entries.
    kind : str
        What an entry is called in messages.
    group : str
        The entry point group.
    resolve_name : callable, optional
        Returns the entry of a parametrised name, or None if the name is not of that form.

    Attributes
    ----------
    plugins : dict
        The entries that were registered in this process.
    """

    def __init__(
        self,
        entries: Mapping[str, Entry],
        *,
        kind: str,
        group: str,
        resolve_name: Callable[[str], Entry | None] = lambda name: None,
    ) -> None:
        super().__init__(entries)
        self.kind, self.group, self._resolve_name = kind, group, resolve_name
        self.plugins: dict[str, Entry] = {}
        _registries.append(self)

    def __missing__(self, name: str) -> Entry:
        if payload := (_received_plugins.get() or {}).get((self.group, name)):
            return _unpickle_plugin(payload)
        if name in self.plugins:
            return self.plugins[name]
        return self._resolve_name(name) or self._load_entry_point(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (
            self.is_built_in(name)
            or name in self.plugins
            or (self.group, name) in (_received_plugins.get() or {})
            or self._resolve_name(name) is not None
            or name in self.find_entry_points()
        )

    def get(self, name: str, default: Any = None) -> Any:
        """Return the entry ``name``, or ``default`` if there is none or its plugin fails to load."""
        try:
            return self[name] if name else default
        except KeyError, InputError:
            logger.debug("The %s '%s' is not available.", self.kind, name, exc_info=True)
            return default

    def is_built_in(self, name: str) -> bool:
        """Return whether eegfold itself defines ``name``."""
        return super().__contains__(name)

    def list_names(self) -> list[str]:
        """List the names of the built-in entries and of the plugins, without importing any."""
        return list(dict.fromkeys([*self, *self.plugins, *self.find_entry_points()]))

    def add_plugin(self, name: str, entry: Entry) -> None:
        """Register ``entry``. It replaces a plugin of the same name, as when a notebook cell is run again."""
        if not (isinstance(name, str) and _NAME_PATTERN.fullmatch(name)):
            raise InputError(
                f"{name!r} cannot name a {self.kind}. Use lower-case letters, digits and hyphens, as in "
                "'my-method'."
            )
        if self.is_built_in(name) or name == "all":
            raise InputError(f"eegfold has a {self.kind} called '{name}'. Give yours another name.")
        self.plugins[name] = entry

    def find_entry_points(self) -> dict[str, list[EntryPoint]]:
        """Find the entry points of the installed packages by name, without importing them."""
        return _find_entry_points(self.group, tuple(sys.path))

    def describe_provider(self, name: str) -> str:
        """Name the package, with its version, that declares the plugin ``name``; empty if none does."""
        distributions = [entry_point.dist for entry_point in self.find_entry_points().get(name, [])]
        return " and ".join(f"{package.name} {package.version}" for package in distributions if package)

    def _load_entry_point(self, name: str) -> Entry:
        """Import the module that an installed package declares for ``name``, and return what it registers."""
        entry_point, *duplicates = self.find_entry_points()[name]
        if duplicates:
            cause = "more than one package declares it"
        else:
            try:
                entry_point.load()
            except (Exception, SystemExit) as error:  # A plugin is arbitrary code.
                logger.debug("Loading %s raised an exception.", entry_point, exc_info=True)
                first_line = str(error).partition("\n")[0].rstrip(".")
                cause = f"importing {entry_point.value} raised {type(error).__name__}: {first_line}"
            else:
                if name in self.plugins:
                    return self.plugins[name]
                cause = f"{entry_point.value} registers no {self.kind} of that name"
        raise InputError(
            f"The {self.kind} '{name}' from {self.describe_provider(name)} cannot be loaded: {cause}. Fix or "
            "uninstall the package.",
            code="broken_plugin",
        )


def pickle_plugins() -> PickledPlugins:
    """Serialise the plugins, which workers look up by name. A worker unpickles only those that it uses."""
    import cloudpickle

    payloads = {}
    for registry in _registries:
        for name, entry in registry.plugins.items():
            try:
                payloads[registry.group, name] = cloudpickle.dumps(entry)
            except Exception as error:  # It must not fail the runs that do not use it.
                payloads[registry.group, name] = pickle.dumps(
                    f"The {registry.kind} '{name}' cannot be sent to a worker process: {error}. Create that "
                    "object inside the function, or define the function in a module."
                )
    return payloads


@contextmanager
def use_pickled_plugins(payloads: PickledPlugins) -> Iterator[None]:
    """Make the result of `pickle_plugins` available in the block."""
    token = _received_plugins.set(payloads)
    try:
        yield
    finally:
        _received_plugins.reset(token)


@lru_cache(maxsize=4)
def _find_entry_points(group: str, search_path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    """Read the metadata of every installed package. Cached until ``search_path`` changes, as that is slow."""
    from importlib.metadata import entry_points

    entry_points_by_name: dict[str, list[EntryPoint]] = {}
    for entry_point in entry_points(group=group):
        entry_points_by_name.setdefault(entry_point.name, []).append(entry_point)
    return entry_points_by_name


@lru_cache(maxsize=32)
def _unpickle_plugin(payload: bytes) -> Any:
    """Restore an entry that the main process sent, or raise the error that it sent instead."""
    entry = pickle.loads(payload)
    if isinstance(entry, str):
        raise InputError(entry, code="broken_plugin")
    return entry
