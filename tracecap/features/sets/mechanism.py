"""The paper's features, and those that follow the mechanism of training. None depends on gain."""

from tracecap.features.frontend import Summary
from tracecap.features.sets import paper, passes, steps

NAMES = (*paper.NAMES, *passes.NAMES, *steps.NAMES)


def compute(summary: Summary) -> list[float]:
    return [*paper.compute(summary), *passes.compute(summary), *steps.compute(summary)]
