"""Content hashes of a fit's arguments and of the code that it runs."""

import ast
import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from types import CodeType, MethodType
from typing import Any

import joblib
import numpy as np
import pandas as pd
from pydantic import BaseModel

import ehrprep

PACKAGES = {"ehrstudy": Path(__file__).parents[1], "ehrprep": Path(ehrprep.__file__).parent}
LIBRARIES = (
    *("tensorflow", "tensorflow-probability", "tensorflow-privacy", "dp-accounting"),
    *("numpy", "scipy", "pandas", "scikit-learn"),
)
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


class Digester:
    """Hashes values by content, and each object once however many jobs share it."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each object, so ids stay unique
        self._open: set[int] = set()  # a notebook's functions and classes may refer to themselves

    def __call__(self, value: Any) -> str:
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        digest = self._digest(value)
        if not self._open:
            self._seen[id(value)] = (value, digest)
        return digest

    def _digest(self, value: Any) -> str:
        kind = type(value)
        if value is None or isinstance(value, str | bytes | int | float | np.generic):
            return _join([kind.__name__, repr(value)])
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            content = hashlib.sha256(np.ravel(value).view(np.uint8).data).hexdigest()
            return _join([str(value.dtype), str(value.shape), content])
        if isinstance(value, pd.DataFrame | pd.Series):
            rows = pd.util.hash_pandas_object(value).to_numpy()
            return _join([repr(list(pd.DataFrame(value).dtypes.items())), self(rows)])
        if isinstance(value, Mapping):
            return _join(["mapping", *map(self, value.items())])
        if isinstance(value, list | tuple):
            return _join([kind.__name__, *map(self, value)])
        if isinstance(value, set | frozenset):
            return _join(["set", *sorted(map(self, value))])
        if (parts := _code_parts(value)) is not None:
            return self(parts)
        if inspect.ismodule(value):
            return _module(value.__name__)
        if inspect.isfunction(value) or inspect.isclass(value):
            return self._definition(value)
        if hasattr(value, "get_params"):  # scikit-learn's fitted attributes end in an underscore
            fitted = any(name.endswith("_") for name in vars(value))
            return self((kind, value.__getstate__() if fitted else value.get_params(deep=False)))
        if isinstance(fingerprint := getattr(value, "fingerprint", None), str):
            return self((kind, fingerprint, getattr(value, "public", None)))
        if dataclasses.is_dataclass(value):
            return self((kind, [getattr(value, field.name) for field in dataclasses.fields(value)]))
        if isinstance(value, BaseModel):
            return self((kind, dict(value)))
        return self((kind, value.__getstate__())) if _is_local(kind) else joblib.hash(value)

    def _definition(self, value: Any) -> str:
        """A function or class: by its module's code, or without one by all that it refers to."""
        if not _is_local(value):
            return _join([value.__qualname__, _module(value.__module__)])
        if id(value) in self._open:
            return value.__qualname__
        self._open.add(id(value))
        parts = _class_parts(value) if inspect.isclass(value) else _function_parts(value)
        digest = self((value.__qualname__, parts, _library_versions()))
        self._open.remove(id(value))
        return digest


def _join(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _is_local(definition: Any) -> bool:
    return definition.__module__ in ("__main__", None) or "<" in definition.__qualname__


def _code_parts(value: Any) -> Any:
    """What compiled or wrapped code is made of, or None for any other value."""
    match value:
        case CodeType():
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        case functools.partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case property(fget=inner) | functools.cached_property(func=inner):
            return [inner]
        case object(__wrapped__=inner) if not inspect.isfunction(value):
            return [inner]
    return None


def _class_parts(kind: type) -> Any:
    """Its bases and members, without what Python adds to every class."""
    members = {
        name: member
        for name, member in sorted(vars(kind).items())
        if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
    }
    return kind.__bases__, members


def _function_parts(function: Any) -> Any:
    """Its code and defaults, and the variables and this project's modules that it uses."""
    code, scope = function.__code__, function.__globals__
    used = {name: scope[name] for name in _names(code, "LOAD_GLOBAL") if name in scope}
    ours = [name for name in _names(code, "IMPORT_NAME") if name.partition(".")[0] in PACKAGES]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return code, function.__defaults__, function.__kwdefaults__, cells, used, [*map(_module, ours)]


def _names(code: CodeType, operation: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == operation)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner, operation)


def _module(name: str) -> str:
    """Hash a module by its name, its code and the numerical libraries' versions."""
    # A file edited since this process first saw it may not be the code that is loaded. The pair
    # keeps such results apart from those of both the old code and the new.
    return _join([name, *sorted({_first_seen(name), code_digest(name)}), _library_versions()])


def code_digest(module: str) -> str:
    """Hash a module and what it imports, directly or not, from this project or its own package.

    Comments, docstrings and layout do not count. Data files that lie beside a module, and that it
    names, do. Of an installed library, only the version counts.
    """
    top = module.partition(".")[0]
    package = sys.modules.get(top)
    home = Path(getattr(package, "__file__", None) or _INSTALLED[0])
    if top not in PACKAGES and any(map(home.is_relative_to, _INSTALLED)):
        return str(getattr(package, "__version__", ""))
    packages = {**PACKAGES, top: home.parent if home.stem == "__init__" else home.with_suffix("")}
    digests: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        path = None if name in digests else _source_file(name, packages)
        if path is not None:
            parent = name if path.stem == "__init__" else name.rpartition(".")[0]
            code, imports, strings = _parse(path.read_bytes(), parent)
            data = [file for file in sorted(path.parent.iterdir()) if file.name in strings]
            digests[name] = _join(
                [code, *(joblib.hash(f.read_bytes()) for f in data if f.is_file())]
            )
            pending.extend(imports)
    return _join(digests[name] for name in sorted(digests))


_first_seen = functools.cache(code_digest)


@functools.cache
def _library_versions() -> str:
    return " ".join(map(metadata.version, LIBRARIES))


def _source_file(module: str, packages: Mapping[str, Path]) -> Path | None:
    top, *rest = module.split(".")
    if top not in packages:
        return None
    stem = packages[top].joinpath(*rest)
    return next(
        (path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None
    )


@functools.cache
def _parse(source: bytes, package: str) -> tuple[str, list[str], set[str]]:
    """A module's code without its docstrings, the names it imports, and its string constants."""
    nodes, shape = list[Any]([ast.parse(source)]), list[Any]()
    for node in nodes:  # one pass over a list that grows, where `ast.walk` and `ast.dump` are slow
        if type(node) is ast.Expr and isinstance(getattr(node.value, "value", None), str):
            node.value.value = ""  # type: ignore[attr-defined]
        shape.append(type(node).__name__)
        for field in node._fields:
            value = getattr(node, field)
            items = value if type(value) is list else [value]
            nodes += [item for item in items if isinstance(item, ast.AST)]
            shape.append([... if isinstance(item, ast.AST) else item for item in items])
    strings = {it.value for it in nodes if type(it) is ast.Constant and type(it.value) is str}
    return _join([repr(shape)]), list(_imports(nodes, package)), strings


def _imports(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            anchor = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            origin = ".".join(filter(None, [*anchor, node.module]))
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
