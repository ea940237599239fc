"""Grouped splits. No run is ever on both sides of one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tracecap.errors import InputError, unknown_name
from tracecap.trace import TraceMeta
from tracecap.types import Indices

FOLDS = 5
REPEATS = 4
FEW_GROUPS = 30
"""Up to this many groups are held out one at a time."""
FIELDS = ("family", "run", "rig", "workload", "device", "strategy")


@dataclass(frozen=True)
class Fold:
    train: Indices
    test: Indices

    def __iter__(self) -> Iterator[Indices]:
        """As scikit-learn's `cv=` takes it."""
        return iter((self.train, self.test))


def group_of(meta: TraceMeta, field: str) -> str | None:
    if field == "run" and meta.derived_from:
        return meta.derived_from[0]
    if field in FIELDS:
        return getattr(meta, field) or None  # type: ignore[no-any-return,unused-ignore]
    return meta.groups.get(field) or None


def groups_of(metas: Sequence[TraceMeta], sources: Sequence[str], field: str) -> list[str]:
    """Each trace's value of `field`, which every one must have."""
    known = {*FIELDS, *(name for meta in metas for name in meta.groups)}
    spelling = {name.lower(): name for name in known}
    if field.lower() not in spelling:
        raise unknown_name("field to hold out", field, known)
    groups = [group_of(meta, spelling[field.lower()]) for meta in metas]
    if None in groups:
        raise InputError(
            f"{sources[groups.index(None)]}: has no {field} ({groups.count(None)} of "
            f"{len(groups)} traces have none); give it one in a manifest or with "
            "`tracecap relabel`, or hold out something else, such as `hold_out='run'`"
        )
    return [str(group) for group in groups]


def hold_out(metas: Sequence[TraceMeta], test: Iterable[int]) -> Fold:
    """Train on the rest, less whatever shares a run with a test trace or is derived from one."""
    tested = set(test)
    runs = [{meta.run, *meta.derived_from} - {None} for meta in metas]
    tested_runs = set().union(*(runs[index] for index in tested))
    train = [i for i in range(len(metas)) if i not in tested and not runs[i] & tested_runs]
    return Fold(np.array(train, np.intp), np.array(sorted(tested), np.intp))


def grouped_folds(
    metas: Sequence[TraceMeta], groups: Sequence[str], count: int, seed: int
) -> list[Fold]:
    """Deal the groups into at most `count` folds, spreading each class as evenly as it can be."""
    members: dict[str, list[int]] = defaultdict(list)
    for index, group in enumerate(groups):
        members[group].append(index)
    names = sorted(members)
    shuffled = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    shuffled.sort(key=lambda name: sorted({str(metas[index].label) for index in members[name]}))
    return [
        hold_out(metas, (index for name in shuffled[first::count] for index in members[name]))
        for first in range(min(count, len(names)))
    ]


def repeated_folds(
    metas: Sequence[TraceMeta], groups: Sequence[str], seed: int, repeats: int = REPEATS
) -> list[list[Fold]]:
    """Five folds, dealt `repeats` times; or one group at a time, once, when there are few."""
    count = len(set(groups))
    if count <= FEW_GROUPS:
        return [grouped_folds(metas, groups, count, seed)]
    return [grouped_folds(metas, groups, FOLDS, seed + repeat) for repeat in range(repeats)]
