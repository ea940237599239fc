"""Scores that are computed in tiles are those of the plain formulas."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from tracecap.classifiers.learners.trees import Forest
from tracecap.classifiers.novelty import nearest_distances


@pytest.mark.parametrize("run_lengths", [None, [1500, 700], [100] * 22])
def test_the_nearest_is_that_of_a_plain_search(run_lengths):
    rng = np.random.default_rng(0)
    vectors, known = rng.normal(5, 1, (150, 4)), rng.normal(5, 1, (2200, 4))
    weights = rng.random((len(run_lengths), 4)).repeat(run_lengths, 0) if run_lengths else 0.25
    plain = np.sqrt(((vectors[:, None] - known) ** 2 * weights).sum(axis=2).min(axis=1))
    assert nearest_distances(vectors, known, weights) == pytest.approx(plain)


@pytest.mark.parametrize("rows", [1, 2500])
def test_a_forest_gives_scikit_learns_probabilities(rows):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2500, 5)).astype(np.float32)
    fitted = RandomForestClassifier(20, random_state=0).fit(values[:300], rng.integers(3, size=300))
    found = Forest.of(fitted.estimators_).probabilities(values[:rows])
    assert found == pytest.approx(fitted.predict_proba(values[:rows]), abs=1e-6)
