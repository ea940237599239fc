"""Fitting, testing and applying models."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Protocol, overload, runtime_checkable

import numpy as np
from pydantic import Field

from tracecap.api.arguments import (
    Count,
    Expect,
    FeatureSetArgument,
    Location,
    Output,
    Positive,
    Seed,
    Traces,
    checked,
    listed,
    read_options,
)
from tracecap.audit.policy import POLICY
from tracecap.audit.scoring.activity import load_of, shows_level
from tracecap.audit.scoring.idle import idle_of
from tracecap.classifiers import adaptation, evaluation, model_file, reference
from tracecap.classifiers.calibration import CONFIDENCE
from tracecap.classifiers.classification import Classification, classify_windows, unanswered
from tracecap.classifiers.classification import rows_of as rows_of
from tracecap.classifiers.examples import Example, labelled, load_examples
from tracecap.classifiers.fitting import Recipe, fit_model
from tracecap.classifiers.model import Model, level_unit
from tracecap.classifiers.options import FitOptions
from tracecap.classifiers.registry import CLASSIFIERS, DEFAULT
from tracecap.classifiers.restoring import with_code
from tracecap.classifiers.tables.reading import Table, blanks, refuse_table
from tracecap.datasets.sources import TraceRef, find_traces
from tracecap.datasets.splits import Fold, groups_of, repeated_folds
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis, watts_per_unit
from tracecap.features.cache import cached_extract
from tracecap.features.extract import WindowFeatures, extract, run_of
from tracecap.features.levels import Levels
from tracecap.features.logger import Logger
from tracecap.parallel import Workers
from tracecap.trace import Trace, TraceMeta
from tracecap.words import users_code

ModelArgument = Annotated[
    Model | Location,
    Expect((Model, str, PathLike), "a Model from `tracecap.train`, or the path of its file"),
]


@runtime_checkable
class _Fits(Protocol):
    def fit(self, X: Any, y: Any, /) -> Any: ...


ClassifierArgument = Annotated[
    str | _Fits | Callable[[], Any],
    Expect(
        (str, _Fits, Callable),
        f"a classifier's name: {', '.join(CLASSIFIERS)} or MODULE:NAME; or an estimator",
    ),
]
Confidence = Annotated[float, Field(ge=0.5, le=0.999)]
# These two show the order of the arguments, which is the usual mistake.
_ToClassify = Annotated[
    Traces,
    Expect((PathLike, Trace, Iterable), "a Trace, a path or a list, as in classify(trace, model)"),
]
_ToSave = Annotated[Model, Expect((Model,), "a Model, as in save_model(model, path)")]


class ClassificationList(list[Classification]):
    """A list of results that prints in a few lines, however many it holds."""

    def __repr__(self) -> str:
        if len(self) < 2 or not all(isinstance(each, Classification) for each in self):
            return super().__repr__()
        counts = Counter(each.label for each in self).most_common()
        return f"{len(self):,} classifications: {', '.join(f'{k} {n:,}' for k, n in counts)}"


@checked
def train(
    corpus: Traces,
    *,
    output: Location | None = None,
    table: bool = False,
    classifier: ClassifierArgument = DEFAULT,
    feature_set: FeatureSetArgument | None = None,
    analysis_rate_hz: Positive | None = None,
    window_s: Positive | None = None,
    confidence: Confidence = CONFIDENCE,
    seed: Seed = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Model:
    """Fit and calibrate a model on labelled traces, and save it if `output` is given.

    `corpus` is a path, or a list of paths and Traces. Faster traces are decimated to
    `analysis_rate_hz`, and each is cut into windows of `window_s` seconds. `confidence` is how
    often the set of possible classes should hold the true one. The work runs on `jobs` processes
    (by default, every core), or at the Dask `scheduler`. With `table`, `corpus` is one or more CSV
    files of features, such as `window_features` writes.

    `classifier` is a name, or any scikit-learn classifier that gives probabilities: an estimator,
    its class, a function that makes it, or "MODULE:NAME". `feature_set` is a name, or a function
    from a window to a dict of numbers. docs/extending.md describes both.
    """
    fitting = FitOptions(classifier, analysis_rate_hz, window_s, confidence, seed, feature_set)
    workers = Workers(jobs, scheduler)
    model = fit_model(*_prepared(corpus, fitting, table, workers), workers)
    if pooled := model.rigs.pooled():
        warn(
            f"the corpus pools {pooled}, so the model may learn the rig instead of the work; "
            "fit one for each rig, or test it with `tracecap evaluate` and `hold_out='rig'`"
        )
    return finished(model, output)


@checked
def evaluate(
    corpus: Traces,
    *,
    hold_out: str = "family",
    report: Location | None = None,
    table: bool = False,
    classifier: ClassifierArgument = DEFAULT,
    feature_set: FeatureSetArgument | None = None,
    analysis_rate_hz: Positive | None = None,
    window_s: Positive | None = None,
    confidence: Confidence = CONFIDENCE,
    seed: Seed = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Test a classifier on groups of traces that it was not fitted on.

    `hold_out` is family, run, rig, strategy or any manifest column, and `report` an HTML file to
    write. The rest is as for `train`. Returns what `tracecap evaluate` prints as JSON.
    """
    fitting = FitOptions(classifier, analysis_rate_hz, window_s, confidence, seed, feature_set)
    workers = Workers(jobs, scheduler)
    if hold_out.lower() == "strategy":
        return _evaluate_strategies(corpus, fitting, table, report, workers)
    prepared = _prepared(corpus, fitting, table, workers, hold_out)
    result = evaluation.evaluate(*prepared, hold_out, workers)
    if report:
        from tracecap.reports.evaluation import write_evaluation_report

        write_evaluation_report(Path(report), result)
    return result.summary()


@checked
def splits(traces: Traces, *, hold_out: str = "family", seed: Seed = 0) -> list[Fold]:
    """The folds that `evaluate` uses, for a loop of one's own or for scikit-learn's `cv=`.

    Each unpacks as `train, test`: indices into the list `traces`, or into `tracecap.read(path)`.
    No run is on both sides of a fold, and a trace with no label is on neither. Beyond 30 groups,
    five folds are dealt four times. With `hold_out="strategy"`, each strategy has five folds of
    families, which test it and honest work, and are not fitted on it.
    """
    refs = find_traces(told_apart(traces))
    places = {id(ref): at for at, ref in enumerate(refs)}
    kept = labelled(refs)
    metas, sources = [r.meta.updated(run=run_of(r)) for r in kept], [r.source for r in kept]
    if hold_out.lower() == "strategy":
        from tracecap.adversarial.holdout import strategy_folds

        folds = strategy_folds(metas, sources, seed)
    else:
        rounds = repeated_folds(metas, groups_of(metas, sources, hold_out), seed)
        folds = [fold for each in rounds for fold in each]
    if not all(len(fold.train) for fold in folds):
        raise InputError(
            f"with one {hold_out} held out, no trace is left to fit on; "
            "add traces, or hold out something else"
        )
    indices = np.array([places[id(ref)] for ref in kept], np.intp)
    return [Fold(indices[fold.train], indices[fold.test]) for fold in folds]


def _prepared(
    corpus: Traces, fitting: FitOptions, table: bool, workers: Workers, hold_out: str = ""
) -> tuple[list[Example], Recipe]:
    if not table:
        return fitting.prepare(told_apart(corpus), workers)
    from tracecap.classifiers.tables.labelling import prepare

    return prepare(_table_paths(corpus), fitting, hold_out)


def _table_paths(tables: Traces) -> list[Path]:
    items = listed(tables)
    paths = [each for each in items if isinstance(each, Path) and not each.is_dir()]
    if len(paths) < len(items):
        raise InputError("`table=True` takes CSV files of features, and no traces or folders")
    return paths


def _evaluate_strategies(
    corpus: Traces, fitting: FitOptions, table: bool, report: Location | None, workers: Workers
) -> dict[str, Any]:
    from tracecap.adversarial import hardening, holdout

    if table:
        prepared = hardening.Corpus([], *_prepared(corpus, fitting, table, workers), lookalikes=[])
    else:
        prepared = hardening.prepare(told_apart(corpus), fitting, None, workers)
    result = holdout.evaluate_strategies(prepared, workers)
    if report:
        from tracecap.reports.strategies import write_strategy_report

        write_strategy_report(Path(report), result, prepared.refs)
    return result.summary()


@overload
def classify(
    trace: Trace, model: ModelArgument | None = None, **options: Any
) -> Classification: ...
@overload
def classify(
    trace: Location | Iterable[Location | Trace], model: ModelArgument | None = None, **options: Any
) -> list[Classification]: ...
@checked
def classify(
    trace: _ToClassify,
    model: ModelArgument | None = None,
    *,
    classifier: ClassifierArgument | None = None,
    feature_set: FeatureSetArgument | None = None,
    table: bool = False,
    explain: bool = False,
    report: Location | None = None,
    jobs: Count | None = None,
    scheduler: str | None = None,
    **read: Any,
) -> Classification | list[Classification]:
    """Label traces as training, inference, non_ai or unknown: by window, and as a whole.

    One Trace gives one Classification. A path or a list gives a list, in input order. `explain`
    adds what drove each answer, as does `report`, an HTML file to write. `read` is what
    `tracecap.read` takes. With `table`, the paths are CSV files of features. `classifier` and
    `feature_set` are as for `load_model`.

    With no `model`, the reference model answers. It was fitted on simulated traces of an AC probe,
    and needs 5 s at 200 kS/s or more. Each result's `reference_model` says how far to trust it.
    """
    if model is None and (classifier is not None or feature_set is not None):
        raise InputError(
            "`classifier=` and `feature_set=` name the code of a fitted model; "
            "fit one with `tracecap train`, and pass it as `model=`"
        )
    given = reference.reference_model() if model is None else model
    fitted = ready_model(given, classifier, feature_set, reads_traces=not table)
    options, explained = read_options(**read), explain or bool(report)
    refs: list[TraceRef] = []
    if table:
        if extra := [name for name, value in read.items() if value is not None and name != "rig"]:
            raise InputError(f"`{extra[0]}=` is for reading traces; drop it, or `table=True`")
        paths = _table_paths(trace)
        results = [r for path in paths for r in _of_table(fitted, path, options.rig, explained)]
    else:
        fitted.analysis.require_computable()
        refs = find_traces(told_apart(trace), options)
        results = _of_traces(fitted, refs, Workers(jobs, scheduler), explained)
    about = reference.about(fitted)
    results = [replace(each, reference_model=about) for each in results]
    if report:
        from tracecap.reports.classification import write_classification_report

        write_classification_report(Path(report), fitted, refs, results)
    return results[0] if isinstance(trace, Trace) else ClassificationList(results)


def _of_traces(
    model: Model, refs: list[TraceRef], workers: Workers, explained: bool
) -> list[Classification]:
    if model.info.is_reference:
        for ref in refs:
            reference.check(model, ref)
    extracted = workers.map(partial(_read, model.analysis), refs, "Features")
    return [
        _answer(
            model,
            Example(ref.source, ref.meta, ref.rate_hz, windows, logger=logger),
            ref.path if ref.held is None else None,
            explained,
        )
        for ref, (windows, logger) in zip(refs, extracted, strict=True)
    ]


def _of_table(model: Model, path: Path, rig: str | None, explained: bool) -> list[Classification]:
    columns = model.analysis.features.columns
    problem = f"has none of the columns that the model needs, such as {columns[0]}"
    if model.info.is_reference:
        problem += "; the reference model reads only a probe's statistics, so pass `model=`, or "
        problem += "give slow logs of power to `tracecap survey`"
    table = Table.read(path, columns, problem)
    results = []
    for each, rows in table.examples(model.analysis):
        example = replace(each, meta=each.meta.updated(rig=rig or each.meta.rig))
        own = Path(table.text("path", rows[0]) or path)
        if lacking := blanks(example, model.analysis):
            results.append(replace(unanswered(model, example, lacking), path=own))
        else:
            results.append(_answer(model, example, own, explained))
    return results


def _answer(model: Model, each: Example, path: Path | None, explained: bool) -> Classification:
    windows, meta, logger = each.windows, each.meta, each.logger
    found = classify_windows(model, windows, meta, each.source, logger, explained=explained)
    return replace(found, path=path, idle_share=_idle_share(model, windows, meta, logger))


def _read(analysis: Analysis, ref: TraceRef) -> tuple[WindowFeatures, Logger | None]:
    """A log that is too slow is from another rig, and that is an answer, not an error."""
    if not analysis.is_telemetry:
        return cached_extract(ref, analysis), None
    if analysis.is_too_slow(ref):
        trace = ref.open()
        return extract(trace.resample(analysis.rate_hz), analysis), Logger.of(trace)
    return cached_extract(ref, analysis), Logger.of(ref.open(verify=False))


def _idle_share(
    model: Model, windows: WindowFeatures, meta: TraceMeta, logger: Logger | None
) -> float:
    """By the model's own idle traces, as an audit would. With none, idling is low and steady."""
    if not model.compares_levels(meta):
        return 0.0
    rule, levels = idle_of(model), Levels.scaled(windows.mean, windows.rms, meta.unit)
    is_own = not model.foreignness(windows, meta, logger)
    if rule.learnt_from and is_own and model.info.units == (level_unit(meta.unit),):
        idle = load_of(windows.mean, windows.rms, rule.by_level, meta.unit) < rule.ceiling
    elif shows_level(meta, model.analysis) and watts_per_unit(meta.unit):
        most_w = POLICY.most_inferred_idle_w * meta.gpu_count
        if is_own:
            busy_w = np.percentile(model.rigs.levels.mean, POLICY.busy_percentile)
            most_w = min(most_w, POLICY.idle_share_of_level * busy_w)
        idle = levels.steady & (levels.mean < most_w)
    else:
        return 0.0
    return float(idle.mean())


@checked
def adapt(
    corpus: Traces,
    model: ModelArgument,
    *,
    classifier: ClassifierArgument | None = None,
    feature_set: FeatureSetArgument | None = None,
    output: Location | None = None,
    curve: Location | None = None,
    on_point: Callable[[dict[str, Any]], object] | None = None,
    jobs: Count | None = None,
    scheduler: str | None = None,
) -> Model:
    """A new model, refitted on the windows that `model` keeps and a new rig's labelled `corpus`.

    `curve` is a picture to write, of the score on the new rig by number of captures. `on_point`
    gets each of its points: `captures_per_class` and `figures`. Without either, none is tested.
    A user's `classifier` and `feature_set` must be named again, unless `model` still holds them.
    """
    from tracecap.reports.model_plots import adaptation_figure
    from tracecap.reports.style import check_image_path, save_figure

    if curve:
        check_image_path(Path(curve))
    old, workers = ready_model(model, classifier, feature_set), Workers(jobs, scheduler)
    new = load_examples(labelled(find_traces(told_apart(corpus))), old.analysis, workers)
    adapted = finished(adaptation.adapt(old, new, workers), output)
    points = adaptation.adaptation_curve(old, new, workers) if curve or on_point else []
    if curve:
        origin = " and ".join(sorted({example.meta.origin for example in new}))
        save_figure(adaptation_figure(points, origin), Path(curve))
    if on_point:
        for point in points:
            on_point(asdict(point))
    return adapted


@checked
def load_model(
    path: Location,
    *,
    classifier: ClassifierArgument | None = None,
    feature_set: FeatureSetArgument | None = None,
) -> Model:
    """Read a model file. It may come from anyone: nothing in it is run, and all is checked.

    A model that needs a user's `classifier` or `feature_set` loads only when they are given again,
    as they were to `train`. No code is imported because the file names it.
    """
    return ready_model(path, classifier, feature_set)


@checked
def save_model(model: _ToSave, path: Output) -> None:
    """Write a model as plain arrays and JSON. The same model always gives the same bytes."""
    model_file.save_model(model, Path(path))


def as_model(model: ModelArgument) -> Model:
    """As it is stored, with no user's code. An audit refuses one that needs some."""
    return model if isinstance(model, Model) else model_file.load_model(Path(model))


def ready_model(
    model: ModelArgument, classifier: object, feature_set: object, *, reads_traces: bool = True
) -> Model:
    source = "the model" if isinstance(model, Model) else str(model)
    return with_code(as_model(model), classifier, feature_set, source, reads_traces=reads_traces)


def finished(model: Model, output: Location | None) -> Model:
    """Save a new model if asked to, and warn if it is weakly calibrated."""
    if output:
        save_model(model, output)
    if output and model.needs:
        again = " and ".join(f"`{name}=`" for name in model.needs)
        warn(
            f"{output} needs your code ({users_code(model.needs)}), so give it again with {again} "
            "to use the model; an audit will refuse it"
        )
    held_out = model.info.calibration.held_out
    if held_out != "family":
        basis = "calibrated on held-out runs" if held_out == "run" else "not calibrated"
        warn(
            f"the model is {basis}, so it may be too sure of unfamiliar work; "
            "give every trace a family, and each class two families or more"
        )
    return model


def told_apart(traces: Traces) -> list[Path | Trace]:
    """As `listed`, but Traces that share a name get their index too, and tables are refused."""
    items = listed(traces)
    for path in (each for each in items if isinstance(each, Path)):
        refuse_table(path)
    sources = Counter(each.source for each in items if isinstance(each, Trace))
    return [
        replace(each, source=f"{each.source} #{index}")
        if isinstance(each, Trace) and sources[each.source] > 1
        else each
        for index, each in enumerate(items)
    ]
