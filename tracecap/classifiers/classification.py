"""Everything that `classify` says about one trace."""

from dataclasses import asdict, dataclass
from typing import Any

from tracecap.classifiers.explanation import Explanation, Segment, explain, timeline
from tracecap.classifiers.model import Answer, Decision, Model
from tracecap.features.extract import WindowFeatures, require_signal
from tracecap.trace import Label, TraceMeta


@dataclass(frozen=True)
class Classification:
    source: str
    meta: TraceMeta
    decision: Decision
    windows: WindowFeatures
    window_decisions: list[Decision]
    explanation: Explanation | None

    @property
    def label(self) -> Answer:
        return self.decision.label

    @property
    def probabilities(self) -> dict[Label, float]:
        return self.decision.probabilities

    @property
    def reason(self) -> str:
        return self.decision.reason

    @property
    def timeline(self) -> list[Segment]:
        return timeline(self.windows, self.window_decisions)

    def summary(self) -> dict[str, Any]:
        """As `classify --json` prints it."""
        bounds = zip(self.windows.start_s, self.windows.end_s, self.window_decisions, strict=True)
        return {
            "channel": self.meta.name,
            "device": self.meta.device,
            "origin": self.meta.origin,
            "sensor": self.meta.sensor,
            **asdict(self.decision),
            "timeline": [asdict(segment) for segment in self.timeline],
            "windows": [
                {
                    "start_s": start_s,
                    "end_s": end_s,
                    "label": decision.label,
                    "probabilities": decision.probabilities,
                }
                for start_s, end_s, decision in bounds
            ],
            "explanation": self.explanation and asdict(self.explanation),
        }


def classify_windows(
    model: Model, windows: WindowFeatures, meta: TraceMeta, source: str, *, explained: bool = False
) -> Classification:
    require_signal(windows, source)
    decision = model.decide(windows.select(windows.rms > 0), meta)
    explanation = explain(model, windows, decision) if explained else None
    each = model.decide_each(windows, meta)
    return Classification(source, meta, decision, windows, each, explanation)
