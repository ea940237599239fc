"""Everything that `classify` says about one trace."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tracecap.classifiers.explanation import AnswerSpan, Explanation, explain, timeline
from tracecap.classifiers.model import Answer, Decision, Model
from tracecap.features.extract import WindowFeatures, require_signal
from tracecap.trace import Label, Origin, TraceMeta
from tracecap.words import count


@dataclass(frozen=True)
class Classification:
    """What a model says of one trace.

    `label` is training, inference, non_ai or unknown, and `reason` says why. `probabilities` has
    one for each class. `timeline` lists the spans of one answer, each with `start_s`, `end_s` and
    `label`. `explanation` is None unless it was asked for. `summary()` gives it all as plain data.
    """

    source: str
    meta: TraceMeta
    decision: Decision
    windows: WindowFeatures
    window_decisions: list[Decision]
    explanation: Explanation | None
    model_origins: tuple[Origin, ...]
    """Whether the model was fitted on measured, simulated or derived traces."""
    path: Path | None = None
    """The trace's file, if it was named by one."""

    def __repr__(self) -> str:
        shares = ", ".join(f"{label} {share:.2f}" for label, share in self.probabilities.items())
        return (
            f"<Classification of {self.source}: {self.label}\n  {shares}\n  {self.reason}\n"
            f"  {count(len(self.windows), 'window')}, by a model fitted on "
            f"{' and '.join(self.model_origins)} traces>"
        )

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
    def timeline(self) -> list[AnswerSpan]:
        return timeline(self.windows, self.window_decisions)

    def summary(self) -> dict[str, Any]:
        """As `tracecap classify` gives each trace in JSON."""
        bounds = zip(self.windows.start_s, self.windows.end_s, self.window_decisions, strict=True)
        return {
            "channel": self.meta.name,
            "device": self.meta.device,
            "origin": self.meta.origin,
            "sensor": self.meta.sensor,
            **asdict(self.decision),
            "timeline": [asdict(span) for span in self.timeline],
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
    return Classification(source, meta, decision, windows, each, explanation, model.info.origins)
