"""From tables of features to labelled examples, and a recipe for fitting them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tracecap.classifiers import registry
from tracecap.classifiers.examples import Example, require_classes
from tracecap.classifiers.fitting import Recipe
from tracecap.classifiers.options import FitOptions, corpus_name
from tracecap.classifiers.tables.reading import Table, blanks
from tracecap.datasets.options import choice
from tracecap.datasets.paper import describe_folder
from tracecap.datasets.text.units import fold
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis, analysis_at
from tracecap.features.sets.registry import FEATURE_SETS
from tracecap.features.table import ABOUT
from tracecap.features.windows import SHORTEST_SHARE
from tracecap.trace import LABELS
from tracecap.words import count, listing
from tracecap.workloads import parse_workload

_COUNTER = re.compile(r"(.*_)?(id|index)|capture|row|repeat|seed|fold|unnamed:.*")
_NO_LABELS = "has no `label` column; expected titles such as label,family and then the features"


def prepare(
    paths: Sequence[Path], fitting: FitOptions, hold_out: str = ""
) -> tuple[list[Example], Recipe]:
    """As `FitOptions.prepare`. The column `hold_out` is never a feature."""
    if fitting.analysis_rate_hz or fitting.window_s:
        raise InputError(
            "a table's features are already computed; drop `analysis_rate_hz=` and `window_s=`, "
            "or give them to `tracecap features`"
        )
    if fitting.feature_set is not None:
        raise InputError(
            "a table's features are already computed; drop `feature_set=`, or give it to "
            "`tracecap features`"
        )
    name, own = registry.choose(fitting.classifier)
    if name.endswith(registry.WITH_RESCUE):
        raise InputError("the rescue rule is fitted on traces; fit a table without it")
    tables = [Table.read(path, ("label", "workload"), _NO_LABELS) for path in paths]
    analysis = _analysis(tables, fold(hold_out))
    registry.check_reads(name, own, analysis)
    spellings: dict[tuple[str, str], str] = {}
    found = [each for table in tables for each in _labelled(table, analysis, spellings)]
    examples = _usable(found, analysis)
    require_classes(examples, corpus_name(paths))
    lone = next((each for each in examples if not each.meta.family), None)
    if lone and fold(hold_out) == "family":
        raise InputError(
            f"{lone.source}: has no family to hold out; add a `family` column, label rows "
            "with workloads' names, or hold out another column, or `hold_out='run'`"
        )
    return examples, Recipe(analysis, name, fitting.seed, fitting.confidence, own)


def _analysis(tables: Sequence[Table], hold_out: str) -> Analysis:
    """The largest feature set that the first table holds whole, or else its numeric columns."""
    first = tables[0]
    titles = [t for t in first.cells if t not in (*ABOUT, hold_out) and not _COUNTER.fullmatch(t)]
    lacking = {
        name: [column for column in each.columns if column not in first.cells]
        for name, each in FEATURE_SETS.items()
    }
    held = {name: len(FEATURE_SETS[name].names) - len(each) for name, each in lacking.items()}
    name = max(held, key=lambda name: (not lacking[name], held[name]))
    features = FEATURE_SETS[name]
    rates_hz = np.concatenate([table.rates_hz for table in tables])
    rate_hz = features.rate_hz or min(rates_hz, default=None)
    if not lacking[name] and rate_hz:
        if spare := [t for t in titles if t not in features.columns and first.is_numeric(t)]:
            warn(f"{first.path}: holds the {name} features, so {listing(spare)} went unused")
        window_s = max(np.concatenate([t.lengths_s for t in tables]), default=features.window_s)
        if SHORTEST_SHARE <= window_s / features.window_s <= 1 + 1e-6:
            window_s = features.window_s
        return analysis_at(name, float(rate_hz), float(window_s))
    if not (columns := [title for title in titles if first.is_numeric(title)]):
        raise InputError(f"{first.path}: has no column of numbers; expected one for each feature")
    if held[name] > len(lacking[name]):
        warn(
            f"{first.path}: has the {name} features without "
            f"{listing(lacking[name] or ['rate_hz'], 10)}, so its {len(columns)} columns are used "
            "as they are, and a model of them classifies only tables"
        )
    return Analysis.of_columns(columns)


@cache
def _tags(name: str) -> dict[str, Any]:
    """What a workload's name says, even if its family or program is not in the catalogue."""
    name = fold(name)
    for spelling in (name, f"hf:{name}"):
        with suppress(InputError):
            return parse_workload(spelling).tags
    found = describe_folder(name) or {}
    tags = {key: value for key, value in found.items() if key not in ("rig", "coupling")}
    return tags and {**tags, "workload": name}


def _labels(table: Table, row: int) -> dict[str, Any]:
    """What the row states outweighs what its workload's name implies."""
    label, workload = table.text("label", row), table.text("workload", row)
    labels = {} if "label" in table.cells and "family" in table.cells else _tags(workload)
    try:
        labels = {**labels, "label": choice("label", label)} if label else labels
    except InputError:
        if not (labels := _tags(label)):
            raise table.error(
                row,
                f"label is {label[:60]!r}; expected {', '.join(LABELS)}, or a workload's name "
                "such as llama8b_training_full_bs8_seq512",
            ) from None
    stated = {title: table.text(title, row) for title in ("family", "workload", "strategy", "rig")}
    return {**labels, **{title: cell for title, cell in stated.items() if cell}}


def _labelled(
    table: Table, analysis: Analysis, spellings: dict[tuple[str, str], str]
) -> Iterator[Example]:
    others = sorted(table.cells.keys() - {*ABOUT, *analysis.features.columns})
    shown = table.numbers("shows_label", 1) != 0
    for example, rows in table.examples(analysis):
        labels = _labels(table, rows[0])
        for row in rows[1:]:
            if _labels(table, row) != labels:
                first = table.lines[rows[0]]
                raise table.error(row, f"has other labels than line {first}, of the same trace")
        groups = {title: cell for title in others if (cell := table.text(title, rows[0]))}
        groups = {**labels.pop("groups", {}), **example.meta.groups, **groups}
        for named in (labels, groups):  # Llama and llama must not land on both sides of a split
            named |= {k: v and spellings.setdefault((k, fold(v)), v) for k, v in named.items()}
        meta = example.meta.updated(**labels, groups=groups)
        yield replace(example, meta=meta, windows=example.windows.select(shown[rows]))


def _usable(examples: Sequence[Example], analysis: Analysis) -> list[Example]:
    """A blank is not filled in, since which cells are blank often goes with the class."""
    kept: dict[object, Example] = {}
    left_out: dict[str, list[str]] = {}
    for each in examples:
        key = (each.digest, each.meta.name, each.meta.label, each.meta.family)
        if not each.meta.label:
            left_out.setdefault("no label", []).append(each.source)
        elif not len(each.windows):
            left_out.setdefault("marks that show no training", []).append(each.source)
        elif lacking := blanks(each, analysis):
            left_out.setdefault("blanks", []).append(f"{each.source}, in {listing(lacking, 3)}")
        elif kept.setdefault(key, each) is not each:
            left_out.setdefault("the features and labels of another", []).append(each.source)
    for cause, sources in left_out.items():
        found = f"{count(len(sources), 'trace')} with {cause}; the first is {sources[0]}"
        if not kept:
            raise InputError(f"nothing is left to fit on after leaving out {found}")
        warn(f"left out {found}")
    return list(kept.values())
