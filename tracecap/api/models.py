"""The Python API's functions. `tracecap` exports them; docs/python-api.md describes them."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from tracecap.api.arguments import Expect
from tracecap.classifiers import evaluation, model_file, registry
from tracecap.classifiers.classification import Classification, classify_windows
from tracecap.classifiers.fitting import fit_model
from tracecap.classifiers.model import Model
from tracecap.classifiers.options import FitOptions
from tracecap.datasets.sources import ReadOptions, find_traces
from tracecap.datasets.store.trace_file import write_traces
from tracecap.features.extract import extract
from tracecap.parallel import Workers
from tracecap.trace import Trace

Location = str | PathLike[str]
ModelArgument = Annotated[
    Model | str | PathLike[str],
    Expect((Model, str, PathLike), "a Model from `tracecap.train`, or the path of its file"),
]


def as_model(model: ModelArgument) -> Model:
    return model if isinstance(model, Model) else model_file.load_model(model)


def _paths(where: Location | Iterable[Location]) -> list[Path]:
    return [Path(where)] if isinstance(where, str | PathLike) else [Path(each) for each in where]


def read(
    path: Location, *, rate_hz: float | None = None, channel: str | None = None
) -> list[Trace]:
    """The traces in a file of any known format, or in a corpus. Samples stay on disk."""
    options = ReadOptions(rate_hz=rate_hz, channel=channel)
    return [ref.open() for ref in find_traces([Path(path)], options)]


def write(trace: Trace, path: Location) -> None:
    """Store a trace as a trace file. A folder of them is a corpus."""
    write_traces(Path(path), [trace])


def train(
    corpus: Location | Iterable[Location],
    *,
    classifier: str = registry.DEFAULT,
    analysis_rate_hz: float | None = None,
    window_s: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Model:
    """Fit and calibrate a model, as `tracecap train` does."""
    options, workers = FitOptions(classifier, analysis_rate_hz, window_s, seed=seed), Workers(jobs)
    return fit_model(*options.prepare(_paths(corpus), workers), workers)


def evaluate(
    corpus: Location | Iterable[Location],
    *,
    hold_out: str = "family",
    classifier: str = registry.DEFAULT,
    analysis_rate_hz: float | None = None,
    window_s: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> dict[str, Any]:
    """Grouped cross-validation. Returns what `tracecap evaluate --json` prints."""
    options, workers = FitOptions(classifier, analysis_rate_hz, window_s, seed=seed), Workers(jobs)
    examples, recipe = options.prepare(_paths(corpus), workers)
    return evaluation.evaluate(examples, recipe, hold_out, workers).summary()


def classify(trace: Trace, model: Model) -> Classification:
    """Label a trace. The result has `label`, `probabilities`, `reason` and `timeline`."""
    return classify_windows(model, extract(trace, model.analysis), trace.meta, trace.source)
