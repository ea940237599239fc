"""Which files in a folder hold traces."""

import os
from pathlib import Path

from tracecap.datasets import paper
from tracecap.datasets.exported import EXPORT_SUFFIX
from tracecap.datasets.formats import sidecapture
from tracecap.datasets.store.amendments import SUFFIX
from tracecap.datasets.store.trace_file import is_trace_file
from tracecap.errors import InputError

_OTHER_SUFFIXES = (
    *(".md", ".toml", ".html", ".pdf", ".png", ".jpg", ".bmp", ".py", ".sh", ".yaml", ".set"),
    *(".safetensors", ".pem", ".pub", ".incomplete", SUFFIX, EXPORT_SUFFIX),
)
_OTHER_STEMS = ("readme", "license", "licence", "manifest")
# A capture that comes as two files is opened through one: the other's suffix maps to its own.
_PAIRS = {".sigmf-data": ".sigmf-meta", ".Wfm.bin": ".bin", ".csv": ".Wfm.csv"}


def files_under(path: Path) -> list[Path]:
    """`path` itself, or the files below it that may hold traces, in a stable order."""
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    seen: set[Path] = set()
    for root, folders, names in os.walk(path, onerror=_raise, followlinks=True):
        folder = Path(root)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if folder.resolve() in seen:  # a link back to a folder above
            folders.clear()
            continue
        seen.add(folder.resolve())
        if "channels" in folders and (captures := sidecapture.captures(folder)):
            files += captures
            folders.clear()
        elif not set(folders) & set(paper.TOP_FOLDERS) and folder.name not in paper.TOP_FOLDERS:
            present = set(names)
            files += [folder / name for name in sorted(names) if _may_be_trace(name, present)]
    return files


def files_to_analyse(path: Path) -> list[Path]:
    """As `files_under`, but in a corpus only trace files count, and not tables or models."""
    files = files_under(path)
    stored = [file for file in files if file.suffix == ".h5"]
    return stored if path.is_dir() and any(map(_is_ours_or_damaged, stored)) else files


def _is_ours_or_damaged(path: Path) -> bool:
    try:
        return is_trace_file(path)
    except InputError:
        return True


def _may_be_trace(name: str, present: set[str]) -> bool:
    if name.startswith(".") or name.lower().endswith(_OTHER_SUFFIXES):
        return False
    return name.lower().split(".")[0] not in _OTHER_STEMS and not any(
        name.endswith(second) and name.removesuffix(second) + first in present
        for second, first in _PAIRS.items()
    )


def _raise(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}") from error
