"""One look for every plot. Figures are made without pyplot, so no display is needed."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from tracecap.errors import InputError
from tracecap.files import atomic_path

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    "training": "#d55e00",
    "inference": "#0072b2",
    "non_ai": "#009e73",
    "unknown": "#999999",
}
INK = "#222b35"
CLASS_NAMES = {
    "training": "training",
    "inference": "inference",
    "non_ai": "non-AI",
    "unknown": "unknown",
}
IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_DPI = 130


@contextmanager
def styled_figure(width_in: float = 9.0, height_in: float = 3.2) -> Iterator[Figure]:
    """A figure to draw on inside the block."""
    settings = {
        "axes.edgecolor": "#8a939d",
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10,
        "font.size": 9,
        "grid.color": "#e6e9ec",
        "legend.frameon": False,
        "lines.linewidth": 1.1,
    }
    with mpl.rc_context(settings):  # type: ignore[arg-type,unused-ignore]
        yield Figure((width_in, height_in), layout="constrained")


def plain(text: str) -> str:
    """Text from a file, for a title or a tick: Matplotlib would read "$" as mathematics."""
    return text.replace("$", r"\$")


def image_bytes(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=_DPI)
    return buffer.getvalue()


def check_image_path(path: Path) -> None:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{path}: is not a picture's name; expected {', '.join(IMAGE_SUFFIXES)}")


def save_figure(figure: Figure, path: Path) -> None:
    check_image_path(path)
    with atomic_path(path) as partial:
        partial.write_bytes(image_bytes(figure, path.suffix[1:].lower()))
