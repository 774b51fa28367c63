"""The digest of a user's function, class or estimator, which changes when its code does."""

import dis
import hashlib
import logging
import pickle
import sys
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

logger = logging.getLogger(__name__)


def compute_object_digest(value: object) -> str:
    """Compute the digest of an object, including the code and the global values on which it depends.

    A user's code is hashed as it is in memory, and so are the files of its package. An installed library
    is identified by the modification time and size of its files.

    Parameters
    ----------
    value : object

    Returns
    -------
    str
        32 hexadecimal digits. They are random if a part of ``value`` cannot be hashed, so that no cache
        entry matches.
    """
    stream = BytesIO()
    try:
        _DigestPickler(stream).dump(value)
    except Exception:  # Pickling a user's object can raise anything.
        logger.debug("An instance of %s has no digest, so it is not cached.", type(value), exc_info=True)
        return uuid4().hex
    return hashlib.sha256(stream.getbuffer()).hexdigest()[:32]


class _DigestPickler(pickle.Pickler):
    """Writes a description of code where pickle would write its name. The output is never loaded."""

    def __init__(self, stream: BytesIO) -> None:
        super().__init__(stream)
        self._visited: dict[int, tuple[int, object]] = {}
        self._file_stamps: dict[str, object] = {}

    def persistent_id(self, value: Any) -> Any:
        """Describe code and sets, whose order varies between processes. None selects ordinary pickling."""
        if isinstance(value, str):  # Pickle would record which equal strings are the same object.
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset) and all(isinstance(item, str) for item in value):
            return sorted(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, property):
            return [value.fget, value.fset]
        if not isinstance(value, type | FunctionType | ModuleType):
            is_decorator = isinstance(value, classmethod) or callable(value)
            return [value.__wrapped__] if is_decorator and hasattr(value, "__wrapped__") else None
        if id(value) in self._visited:
            return [self._visited[id(value)][0]]
        self._visited[id(value)] = len(self._visited), value
        module_name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or "builtins"
        is_library = _is_library(module_name)
        description = [module_name, getattr(value, "__qualname__", ""), self._get_file_stamp(module_name)]
        if isinstance(value, FunctionType) and ("<locals>" in value.__qualname__ or not is_library):
            description += [cell.cell_contents for cell in value.__closure__ or ()]
        return description if is_library else [*description, self._describe_code(value)]

    def _describe_code(self, value: type | FunctionType | ModuleType) -> Any:
        """List the members of a user's class or module, or a function's code and all that it refers to."""
        if not isinstance(value, FunctionType):
            members = {name: member for name, member in vars(value).items() if _is_relevant(name, member)}
            return members, getattr(value, "__bases__", ())
        global_names, module_names = _find_references(value.__code__)
        return (
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            {name: value.__globals__[name] for name in global_names if name in value.__globals__},
            [self._get_file_stamp(name) for name in module_names],
        )

    def _get_file_stamp(self, module_name: str) -> object:
        """Identify the files of a module's top-level package, without importing it."""
        package = module_name.partition(".")[0]
        if package in ("", "__main__", "eegfold") or package in sys.stdlib_module_names:
            return None
        if module_name not in self._file_stamps:
            files = [file for name in (package, module_name) if (file := _find_module_file(name))]
            if files and _is_installed(files[0]):
                stamp: object = [(file.stat().st_mtime_ns, file.stat().st_size) for file in files]
            else:
                if files and files[0].name == "__init__.py":
                    files = sorted(files[0].parent.rglob("[!.]*.py"))
                stamp = [hashlib.sha256(file.read_bytes()).digest() for file in files]
            self._file_stamps[module_name] = stamp
        return self._file_stamps[module_name]


def _is_relevant(name: str, member: object) -> bool:
    """Return whether a member of a class or module is its author's, and not added by Python."""
    if name.startswith("__"):
        return isinstance(member, FunctionType) and not name.startswith("__annotate")
    return name != "_abc_impl"


def _find_references(code: CodeType) -> tuple[list[str], list[str]]:
    """List the global names that ``code`` and its nested functions read, and the modules that they import."""
    instructions = list(dis.get_instructions(code))
    global_names = [item.argval for item in instructions if item.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    module_names = [item.argval for item in instructions if item.opname == "IMPORT_NAME"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            nested_global_names, nested_module_names = _find_references(constant)
            global_names += nested_global_names
            module_names += nested_module_names
    return global_names, module_names


def _find_module_file(name: str) -> Path | None:
    """Find the file of an imported module, or of a top-level module that is not imported yet."""
    if name in sys.modules:
        path = getattr(sys.modules[name], "__file__", None)
    else:
        specification = None if "." in name else find_spec(name)
        path = specification.origin if specification else None
    return Path(path) if path and Path(path).is_file() else None


def _is_installed(file: Path) -> bool:
    """Return whether a package manager installed ``file``."""
    return bool({"site-packages", "dist-packages"} & set(file.parts))


def _is_library(module_name: str) -> bool:
    """Return whether a module is eegfold's, Python's or an installed package's."""
    package = module_name.partition(".")[0]
    if package == "__main__":  # The main module of a notebook or a command is an installed file.
        return False
    if package == "eegfold" or package in sys.stdlib_module_names:
        return True
    file = _find_module_file(package)
    return file is not None and _is_installed(file)
