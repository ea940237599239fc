"""The model file. docs/file-formats.md gives the layout."""

from pathlib import Path

import numpy as np

from tracecap.arrayfile import ArrayFormat, Arrays, checked, prefixed, under
from tracecap.classifiers.model import Model, ModelInfo
from tracecap.classifiers.registry import predictor_type
from tracecap.features.extract import WindowFeatures
from tracecap.trace import LABELS

FORMAT = ArrayFormat("model", 2)


def is_model_file(path: Path) -> bool:
    return FORMAT.matches(path)


def save_model(model: Model, path: str | Path) -> None:
    """Write a model as plain arrays and JSON. The same model always gives the same bytes."""
    arrays = {
        **prefixed("predictor", model.predictor.arrays()),
        **prefixed("windows", model.windows.arrays()),
        **({} if model.held_out is None else {"held_out": model.held_out}),
    }
    FORMAT.write(Path(path), model.info, arrays)


def load_model(path: str | Path) -> Model:
    """Read a model file. It may come from anyone: nothing in it is run, and all is checked.

    A model that needs a user's code can only be described until `restoring.with_code` has it.
    """
    info, arrays = FORMAT.read(Path(path), ModelInfo)
    try:
        return _assemble(info, arrays)
    except ValueError as error:
        raise FORMAT.damaged(Path(path), error) from error


def _assemble(info: ModelInfo, arrays: Arrays) -> Model:
    features = info.analysis.features
    per_class = (info.classes, info.calibration.thresholds, info.calibration.priors)
    if any(len(each) != len(set(info.classes)) for each in per_class):
        raise ValueError("its classes and thresholds disagree")
    count = sum(reference.windows for reference in info.references)
    width = features.descriptors(np.zeros((1, len(features.names)), np.float32)).shape[1]
    stored = under("windows", arrays)
    windows = WindowFeatures(
        checked(stored, "start_s", "f", count),
        checked(stored, "end_s", "f", count),
        checked(stored, "mean", "f", count),
        checked(stored, "rms", "f", count),
        checked(stored, "values", "f", count, width),
    )
    held_out = None
    if info.calibration.held_out != "nothing":
        held_out = checked(arrays, "held_out", "f", count, len(LABELS))
    predictor = predictor_type(info.predictor).load(
        under("predictor", arrays), len(features.names), len(info.classes)
    )
    return Model(info, predictor, windows, held_out)
