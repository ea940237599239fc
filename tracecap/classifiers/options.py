"""From what a user asks for to labelled features and a recipe for fitting them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracecap.classifiers import registry
from tracecap.classifiers.calibration import CONFIDENCE
from tracecap.classifiers.examples import Example, labelled, load_examples, require_classes
from tracecap.classifiers.fitting import Recipe
from tracecap.datasets.sources import find_traces
from tracecap.features.analysis import Described
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import Trace


def corpus_name(corpus: Sequence[Path | Trace]) -> str:
    return ", ".join(str(each) for each in corpus if not isinstance(each, Trace)) or "the corpus"


@dataclass(frozen=True)
class FitOptions:
    classifier: object = registry.DEFAULT
    """A name, or a user's estimator."""
    analysis_rate_hz: float | None = None
    window_s: float | None = None
    confidence: float = CONFIDENCE
    seed: int = 0
    feature_set: object = None
    """A name or a user's function. By default, the classifier's usual set."""

    def recipe(self, traces: Sequence[Described]) -> Recipe:
        name, own = registry.choose(self.classifier)
        timing = (self.analysis_rate_hz, self.window_s)
        analysis = registry.analysis_for(traces, name, *timing, own, self.feature_set)
        return Recipe(analysis, name, self.seed, self.confidence, own)

    def prepare(
        self, corpus: Sequence[Path | Trace], workers: Workers = IN_PROCESS
    ) -> tuple[list[Example], Recipe]:
        refs = labelled(find_traces(corpus))
        require_classes(refs, corpus_name(corpus))
        recipe = self.recipe(refs)
        return load_examples(refs, recipe.analysis, workers), recipe
