"""Finding a user's code, as `MODULE:NAME` or through an installed package's entry point.

`find` imports code. Give it only a name that the user gave, never one that a model, profile,
bundle or trace holds. Pass names to workers, which find the code again.
"""

import functools
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal, Self

from tracecap.errors import InputError, UserCodeError, unknown_name, warn
from tracecap.files import note_input

Group = Literal["classifiers", "features", "workloads", "strategies", "scopes", "formats"]

NOUNS: dict[Group, str] = {
    "classifiers": "classifier",
    "features": "feature set",
    "workloads": "workload",
    "strategies": "strategy",
    "scopes": "driver",
    "formats": "format",
}
_folders: dict[str, None] = {}
_added: set[str] = set()
_modules: dict[str, tuple[object, object]] = {}
_followed: dict[str, object] = {}


def find(group: Group, name: str, built_in: Collection[str] = ()) -> Any:
    """The user's object of that name, or None if the name is among `built_in`."""
    if name in built_in:
        for point in _points(group).get(name, ()):
            warn(
                f"{_describe(point)} has the name of a built-in {NOUNS[group]}, which is used "
                f"instead; rename the plug-in, or give it as {point.value}"
            )
        return None
    if ":" in name:
        return _load(name, f"the {NOUNS[group]} {name}")
    if name not in _points(group):
        _scan.cache_clear()  # it may have been installed since
    known = _points(group)
    points = known.get(name) or {key.lower(): each for key, each in known.items()}.get(name.lower())
    if not points:
        raise unknown_name(NOUNS[group], name, {*built_in, *installed(group)})
    if len({point.value for point in points}) > 1:
        raise InputError(
            f"{' and '.join(map(_describe, points))} share a name; "
            f"give one as {' or '.join(point.value for point in points)}"
        )
    return _load(f"{points[0].module}:{points[0].attr or ''}", _describe(points[0]), None)


@dataclass(frozen=True, eq=False)
class UserCode:
    """Code that the user gave: a name, which each process looks up, or else an object."""

    group: Group
    name: str
    given: Any = None

    @classmethod
    def of(cls, group: Group, code: object) -> Self:
        if isinstance(code, str):
            return cls(group, code)
        _note(getattr(code, "__module__", None) or "")
        return cls(group, name_of(code), code)

    def __str__(self) -> str:
        return f"the {NOUNS[self.group]} {self.name}"

    def load(self) -> Any:
        return find(self.group, self.name) if self.given is None else self.given


def installed(group: Group) -> list[str]:
    """The names that installed packages register. Nothing is imported."""
    return sorted(_points(group))


def name_of(code: object) -> str:
    """`MODULE:NAME` of a function or class, or of an object's class."""
    while isinstance(code, functools.partial):
        code = code.func
    named: Any = code if hasattr(code, "__qualname__") else type(code)
    module = "tracecap" if str(named.__module__).startswith("tracecap.") else named.__module__
    while module and module.rpartition(".")[2].startswith("_") and "." in module:
        module = module.rpartition(".")[0]  # sklearn.svm, not sklearn.svm._classes
    return f"{module}:{named.__qualname__}"


@contextmanager
def running(what: str) -> Iterator[None]:
    """Around a call of a user's code, such as `running("the classifier mine:Forest")`.

    Its exception becomes a `UserCodeError`, whose traceback survives the way back from a worker.
    """
    try:
        yield
    except UserCodeError:
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        first_line = str(error).partition("\n")[0]
        raise UserCodeError(f"{what} raised {type(error).__name__}: {first_line}", text) from error


@dataclass(frozen=True, eq=False)
class Folders:
    """Unpickled in a worker, lets it import users' code from where it was found here."""

    folders: tuple[str, ...] = field(default_factory=lambda: tuple(_folders))
    versions: dict[str, object] = field(
        default_factory=lambda: {name: version for name, (_, version) in _modules.items()}
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return _follow, (self.folders, self.versions)


def _follow(folders: tuple[str, ...], versions: dict[str, object]) -> Folders:
    """A worker outlives a run, so it may hold a module that was since edited, or a namesake."""
    for folder in set(_added).difference(folders):
        _added.remove(folder)
        sys.path[:] = [each for each in sys.path if each != folder]
    for folder in folders:
        _look_in(folder)
    for name, version in versions.items():
        held = _modules[name][1] if name in _modules else None
        if version not in (_followed.get(name, version), held):
            sys.modules.pop(name, None)
            importlib.invalidate_caches()
        _followed[name] = version
    return Folders(folders, versions)  # a Dask scheduler unpickles it too, and passes it on


def _look_in(folder: str) -> None:
    _folders[folder] = None
    if folder not in sys.path:
        # Last, so that no file there stands in for an installed package.
        sys.path.append(folder)
        _added.add(folder)
        importlib.invalidate_caches()


def _note(name: str) -> None:
    """For workers: where a user's module is, and which version of it this process imported."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if not (spec and spec.has_location) or _modules.get(name, [None])[0] is spec:
        return
    file = Path(spec.origin).absolute()
    is_installed = name.partition(".")[0] == "tracecap" or "site-packages" in file.parts
    if name != "__main__" and file.is_file() and not is_installed:
        _modules[name] = spec, (str(file), file.stat().st_mtime_ns)
        roots = file.parents[name.count(".") + (file.stem == "__init__") :]
        _folders.update(dict.fromkeys(map(str, roots[:1])))


def _load(reference: str, what: str, folder: Path | None = Path()) -> Any:
    module_name, _, attribute = reference.rpartition(":")
    if folder and module_name.endswith(".py"):
        folder, module_name = Path(module_name).parent, Path(module_name).stem
    parts = attribute.split(".") if attribute or folder else []
    if not all(module_name.split(".")) or not all(part.isidentifier() for part in parts):
        raise InputError(f"{what}: expected MODULE:NAME, such as mine:Forest for Forest in mine.py")
    top = module_name.partition(".")[0]
    if folder and top not in sys.modules and importlib.util.find_spec(top) is None:
        if not ((folder / f"{top}.py").is_file() or (folder / top).is_dir()):
            raise InputError(f"{what}: no module {top!r} is installed, or in {folder.resolve()}")
        _look_in(str(folder.resolve()))
    with running(f"importing {what}"):
        found = _import(module_name)
    if found is None:
        raise InputError(f"{what}: there is no module {module_name!r}")
    _note(module_name)
    where = getattr(found, "__file__", None) or module_name
    for part in parts:
        with running(f"importing {what}"):
            holder, found = found, getattr(found, part, None)
        if found is None:
            known = [each for each in dir(holder) if not each.startswith("_")]
            raise InputError(f"{what}: in {where}, {unknown_name('name', part, known)}")
    return found


def _import(name: str) -> Any:
    """None if the module itself is missing. What it fails to import is its own error."""
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise
    note_input(Path(getattr(module, "__file__", None) or ""))
    return module


def _describe(point: EntryPoint) -> str:
    return f"the plug-in {point.name!r} of {point.dist.name if point.dist else point.module}"


def _points(group: Group) -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for point in _scan(tuple(sys.path)):
        if point.group == f"tracecap.{group}":
            found.setdefault(point.name, []).append(point)
    return found


@functools.lru_cache(maxsize=1)
def _scan(_path: tuple[str, ...]) -> list[EntryPoint]:
    """Reading every package's metadata is slow, so it is done once for each search path."""
    everything = entry_points()
    return [point for group in NOUNS for point in everything.select(group=f"tracecap.{group}")]
