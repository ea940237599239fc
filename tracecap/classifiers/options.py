"""From what a user asks for to labelled features and a recipe for fitting them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracecap.classifiers import registry
from tracecap.classifiers.calibration import CONFIDENCE
from tracecap.classifiers.examples import Example, labelled, load_examples, require_classes
from tracecap.classifiers.fitting import Recipe
from tracecap.datasets.sources import ReadOptions, find_traces
from tracecap.errors import InputError
from tracecap.features.analysis import Described
from tracecap.parallel import IN_PROCESS, Workers


@dataclass(frozen=True)
class FitOptions:
    classifier: str = registry.DEFAULT
    analysis_rate_hz: float | None = None
    window_s: float | None = None
    confidence: float = CONFIDENCE
    seed: int = 0

    def recipe(self, traces: Sequence[Described]) -> Recipe:
        if not 0 < self.confidence < 1:
            raise InputError(f"a confidence of {self.confidence} is not between 0 and 1")
        analysis = registry.analysis_for(
            traces, self.classifier, self.analysis_rate_hz, self.window_s
        )
        return Recipe(analysis, self.classifier, self.seed, self.confidence)

    def prepare(
        self, paths: Sequence[Path], workers: Workers = IN_PROCESS, read: ReadOptions | None = None
    ) -> tuple[list[Example], Recipe]:
        refs = labelled(find_traces(paths, read))
        require_classes(refs, ", ".join(map(str, paths)))
        recipe = self.recipe(refs)
        return load_examples(refs, recipe.analysis, workers), recipe
