"""Fitted forests as plain arrays, which predict without scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tracecap.arrayfile import Arrays, checked, prefixed, under
from tracecap.types import Doubles

_ROWS_AT_ONCE = 512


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
        return dict(vars(self))

    def probabilities(self, values: NDArray[np.float32]) -> Doubles:
        batches = range(0, len(values), _ROWS_AT_ONCE)
        leaves = (self._leaves(values[first : first + _ROWS_AT_ONCE]) for first in batches)
        return np.concatenate([self.shares[each].mean(axis=1, dtype=np.float64) for each in leaves])

    def _leaves(self, values: NDArray[np.float32]) -> NDArray[np.int32]:
        nodes = np.tile(self.roots, len(values))
        row_starts = np.repeat(np.arange(len(values)) * values.shape[1], len(self.roots))
        flat, children = values.ravel(), self.children.ravel()
        walking = np.arange(len(nodes))
        while len(walking):
            at = nodes[walking]
            above = flat[row_starts[walking] + self.feature[at]] > self.threshold[at]
            nodes[walking] = onward = children[2 * at + above]
            walking = walking[onward != at]
        return nodes.reshape(len(values), -1)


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
