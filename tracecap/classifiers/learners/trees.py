"""Fitted forests as plain arrays, which predict without scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tracecap.arrayfile import Arrays, checked, prefixed, under
from tracecap.types import Doubles, Indices

_ROWS_AT_ONCE = 2048
_WALKS_AT_ONCE = 1 << 14
_STEPS_AT_ONCE = 3


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one table. A leaf is its own child."""

    kind: ClassVar[str] = "forest"

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: Doubles
    children: NDArray[np.int32]
    """Per node: where to go at or below the threshold, and above it."""
    shares: NDArray[np.float32]

    @classmethod
    def of(cls, fitted_trees: Sequence[Any]) -> Self:
        """From scikit-learn's decision trees."""
        trees = [fitted.tree_ for fitted in fitted_trees]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for tree, root in zip(trees, roots, strict=True):
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
        shares = np.concatenate([tree.value[:, 0] for tree in trees])
        return cls(
            roots.astype(np.int32),
            np.concatenate([np.maximum(tree.feature, 0) for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(children).astype(np.int32),
            (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32),
        )

    @classmethod
    def load(cls, arrays: Arrays, features: int, classes: int) -> Self:
        feature = checked(arrays, "feature", "i", None)
        nodes = len(feature)
        roots = checked(arrays, "roots", "i", None)
        children = checked(arrays, "children", "i", nodes, 2)
        shares = checked(arrays, "shares", "f", nodes, classes)
        own = np.arange(nodes)[:, None]
        # Children come after their parent, so every walk ends.
        forwards = (children > own).all(axis=1) | (children == own).all(axis=1)
        if not (len(roots) and forwards.all() and children.max() < nodes):
            raise ValueError("its trees are not trees")
        if min(roots.min(), feature.min()) < 0 or roots.max() >= nodes or feature.max() >= features:
            raise ValueError("its trees point outside their tables")
        if shares.min() < 0 or not np.allclose(shares.sum(axis=1), 1, atol=1e-3):
            raise ValueError("its leaves do not hold probabilities")
        return cls(roots, feature, checked(arrays, "threshold", "f", nodes), children, shares)

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def probabilities(self, values: NDArray[np.float32]) -> Doubles:
        """Many rows walk a few trees at a time, which then stay in the processor's cache."""
        sums = np.zeros((len(values), self.shares.shape[1]))
        for first in range(0, len(values), _ROWS_AT_ONCE):
            rows = values[first : first + _ROWS_AT_ONCE]
            trees = _WALKS_AT_ONCE // len(rows)
            for at in range(0, len(self.roots), trees):
                leaves = self._leaves(rows, self.roots[at : at + trees])
                sums[first : first + len(rows)] += self.shares.take(leaves, 0).sum(0, np.float64)
        return sums / len(self.roots)

    @cached_property
    def _tables(self) -> tuple[Indices, Indices, NDArray[np.bool_]]:
        """NumPy takes by its own index type without a copy."""
        children = self.children.astype(np.intp)
        is_inner = children[:, 0] != np.arange(len(children))
        return self.feature.astype(np.intp), children.ravel(), is_inner

    def _leaves(self, values: NDArray[np.float32], roots: NDArray[np.int32]) -> Indices:
        """Shaped (roots, rows)."""
        (feature, children, is_inner), flat = self._tables, values.ravel()
        at = leaves = roots.astype(np.intp).repeat(len(values))
        row_starts = np.tile(np.arange(len(values)) * values.shape[1], len(roots))
        walking = np.arange(len(at))
        while len(walking):
            for _ in range(_STEPS_AT_ONCE):
                above = flat.take(row_starts + feature.take(at)) > self.threshold.take(at)
                at = children.take(2 * at + above)
            leaves[walking] = at
            going = np.flatnonzero(is_inner.take(at))
            at, row_starts, walking = at.take(going), row_starts.take(going), walking.take(going)
        return leaves.reshape(len(roots), -1)


@dataclass(frozen=True)
class TwoStage:
    """The paper's pair of forests: is it class `apart` (non-AI), and if not, which of the rest?"""

    kind: ClassVar[str] = "two_stage"

    first: Forest
    second: Forest
    apart: int

    @classmethod
    def load(cls, arrays: Arrays, features: int, classes: int) -> Self:
        apart = int(checked(arrays, "apart", "i", 1)[0])
        if not 0 <= apart < classes:
            raise ValueError("its first stage names no class")
        first = Forest.load(under("first", arrays), features, 2)
        return cls(first, Forest.load(under("second", arrays), features, classes - 1), apart)

    def arrays(self) -> Arrays:
        return {
            "apart": np.array([self.apart], np.int32),
            **prefixed("first", self.first.arrays()),
            **prefixed("second", self.second.arrays()),
        }

    def probabilities(self, values: NDArray[np.float32]) -> Doubles:
        is_apart = self.first.probabilities(values)[:, 1]
        rest = self.second.probabilities(values) * (1 - is_apart)[:, None]
        return np.insert(rest, self.apart, is_apart, axis=1)
