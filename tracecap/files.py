"""Writing files so that a crash leaves the whole file or none, and two writers never meet."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PARTIAL_SUFFIX = ".partial"


def partial_path(folder: Path) -> Path:
    """A hidden name in `folder` for a file that is still being written."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".{os.getpid()}-{secrets.token_hex(6)}{PARTIAL_SUFFIX}"


def publish(partial: Path, path: Path) -> None:
    """Give a finished file its name, once its bytes are on disk."""
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.replace(path)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write; it becomes `path` if the block succeeds."""
    partial = partial_path(path.parent)
    try:
        yield partial
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def remove_stale_partials(folder: Path) -> None:
    """Delete what killed writers left in `folder`. Files of running processes are kept."""
    if os.name != "posix":  # elsewhere, signal 0 would end the process
        return
    for partial in folder.glob(f".*-*{PARTIAL_SUFFIX}"):
        try:
            os.kill(int(partial.name[1:].split("-")[0]), 0)
        except ProcessLookupError:
            partial.unlink(missing_ok=True)
        except (PermissionError, ValueError, OverflowError):
            continue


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
