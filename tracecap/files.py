"""Writing files so that nothing is lost.

A crash leaves the whole file or none, no output replaces an input, and two writers never meet.
"""

import errno
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from filelock import FileLock

from tracecap.errors import InputError

PARTIAL_SUFFIX = ".partial"

# The first release put the writer's process id in the name, and took no lock.
_PARTIAL = re.compile(r"\.(?:tracecap|(\d+))-\w+\.partial")
_IRREPLACEABLE = {
    "a key": re.compile(rb"\s*-----BEGIN [A-Z ]*KEY-----"),
    "a stored trace": re.compile(rb"\x89HDF\r\n\x1a\n"),
    "a signed chain": re.compile(rb'\{"entry":\{'),
}
_AMENDMENTS = ".amendments.json"


class _Files:
    """Existing files, each known by any name that leads to it."""

    def __init__(self) -> None:
        self._names: dict[tuple[int, int], Path] = {}

    def add(self, path: Path) -> None:
        if os.path.isfile(path):  # noqa: PTH113 (it answers for any text at all)
            status = path.stat()
            self._names[status.st_dev, status.st_ino] = path

    def name_of(self, path: Path) -> Path | None:
        with suppress(OSError, ValueError):
            status = path.stat()
            name = self._names.get((status.st_dev, status.st_ino))
            if name and name.samefile(path):  # a deleted file's number is used again
                return name
        return None


_CALL: ContextVar[tuple[_Files, _Files] | None] = ContextVar("inputs and outputs", default=None)


@contextmanager
def guarding(outputs: Iterable[Path]) -> Iterator[None]:
    """Within this, no file that is passed to `note_input` can be among `outputs`, or be written."""
    inputs, named = _CALL.get() or (_Files(), _Files())
    for path in outputs:
        named.add(path)
    token = _CALL.set((inputs, named))
    try:
        yield
    finally:
        _CALL.reset(token)


def note_input(path: Path) -> None:
    """Readers call this, since one file can lead to another, as a declaration to its profile."""
    if call := _CALL.get():
        inputs, outputs = call
        inputs.add(path)
        if output := outputs.name_of(path):
            _refuse_input(output)


def _refuse_input(path: Path) -> None:
    if (call := _CALL.get()) and (name := call[0].name_of(path)):
        what = "an input" if name == path else f"the input {name}"
        raise InputError(
            f"{path}: would be written over itself, as it is {what}; rename the output"
        )


def refuse_loss(path: Path) -> None:
    """Stop if writing the file `path` would replace an input, a key, a stored trace or a device."""
    if path.is_dir() or not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path}: is not a regular file; name a file to write")
    _refuse_input(path)
    head = b""
    with suppress(PermissionError), path.open("rb") as file:
        head = file.read(256).removeprefix(b"\xef\xbb\xbf")
    kinds = [kind for kind, start in _IRREPLACEABLE.items() if start.match(head)]
    kinds += ["a stored trace's amendments"] * path.resolve().name.endswith(_AMENDMENTS)
    if kinds:
        raise InputError(
            f"{path}: holds {kinds[0]}, and would be written over; "
            "choose another name, or delete it first"
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make an error in writing name `path`, where it names no file or only a partial one."""
    try:
        yield
    except OSError as error:
        is_hidden = PARTIAL_SUFFIX in str(error.filename) and not error.filename2
        if is_hidden or (is_disk_full(error) and not error.filename):
            error.filename = str(path)
        raise


@contextmanager
def partial_in(folder: Path, *, folder_mode: int | None = None) -> Iterator[Path]:
    """A hidden, empty file (or with `folder_mode`, a folder), which is deleted unless renamed.

    It is locked meanwhile, which is how any process on any host tells it from a killed run's.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _remove_stale_once(folder.absolute())
    while True:
        path = folder / f".tracecap-{secrets.token_hex(8)}{PARTIAL_SUFFIX}"
        if folder_mode is None:
            path.touch(exist_ok=False)
        else:
            path.mkdir(folder_mode)
        try:
            with _lock(path, is_writer=True):
                if path.exists():  # or another run cleared it just before it was locked
                    yield path
                    return
        finally:
            _remove(path)


def scratch_folder() -> AbstractContextManager[Path]:
    """A private temporary folder. If its run is killed, the next that needs one clears it."""
    return partial_in(Path(tempfile.gettempdir()), folder_mode=0o700)


@contextmanager
def _lock(path: Path, *, is_writer: bool) -> Iterator[bool]:
    """Whether it was taken. Where there are no locks, files are written and never cleared."""
    descriptor, is_taken = None, False
    try:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
                kind = fcntl.LOCK_SH if is_writer else fcntl.LOCK_EX | fcntl.LOCK_NB
                fcntl.flock(descriptor, kind)
                is_taken = True
        yield is_taken
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def remove_stale_partials(folder: Path) -> None:
    """Delete what killed writers left in `folder`. Files of running processes are kept."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        if (match := _PARTIAL.fullmatch(path.name)) and not (match[1] and _is_running(match[1])):
            with _lock(path, is_writer=False) as is_free:
                if is_free:
                    _remove(path)


_remove_stale_once = cache(remove_stale_partials)


def _is_running(process_id: str) -> bool:
    if os.name == "posix":  # elsewhere, signal 0 would end the process
        try:
            os.kill(int(process_id), 0)
        except (ProcessLookupError, OverflowError):
            return False
        except PermissionError:
            pass
    return True


def publish(partial: Path, path: Path) -> None:
    """Give a finished file its name, once its bytes are on disk."""
    _refuse_input(path)
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.replace(path)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write; it becomes `path` if the block succeeds."""
    with writing(path), partial_in(path.parent) as partial:
        yield partial
        publish(partial, path)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


@contextmanager
def locked(folder: Path, job: str, busy: Exception | None = None) -> Iterator[None]:
    """Be the only process doing `job` in `folder`. Wait for another, or raise `busy` if given.

    The lock goes with its process, however that ends, and its hidden file is always empty.
    """
    lock = FileLock(folder / f".{job}.lock", thread_local=False)
    try:
        lock.acquire(blocking=busy is None)
    except TimeoutError as error:
        raise busy or error from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes no open file
            Path(lock.lock_file).unlink()
        lock.release()


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def as_cell(text: str) -> str:
    """Text for a CSV cell, which a spreadsheet will show and not run as a formula."""
    return (
        f"'{text}"
        if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r")
        else text
    )
