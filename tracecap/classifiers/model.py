"""A fitted model, and what it says about a trace."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from tracecap.classifiers.calibration import Calibration
from tracecap.classifiers.examples import Example, present
from tracecap.classifiers.novelty import Neighbours
from tracecap.classifiers.registry import Predictor
from tracecap.features.analysis import Analysis, watts_per_unit
from tracecap.features.extract import WindowFeatures
from tracecap.trace import LABELS, Coupling, Label, Origin, Record, Sensor, TraceMeta
from tracecap.types import Doubles, Indices

Answer = Label | Literal["unknown"]

_MIXED_SHARE = 0.05


class Reference(Record):
    """A trace that the model was fitted on."""

    name: str
    digest: str
    meta: TraceMeta
    rate_hz: float
    windows: int = Field(gt=0)


class ModelInfo(Record):
    classifier: str
    predictor: str
    settings: dict[str, JsonValue]
    seed: int
    classes: tuple[Label, ...] = Field(min_length=2)
    analysis: Analysis
    origins: tuple[Origin, ...]
    rigs: tuple[str, ...]
    sensors: tuple[Sensor, ...]
    couplings: tuple[Coupling, ...]
    units: tuple[str, ...]
    corpus_digest: str
    calibration: Calibration
    held_out_figures: dict[str, float | None]
    """From the calibration folds. They also chose the settings, so `evaluate` is stricter."""
    references: tuple[Reference, ...] = Field(min_length=1)


@dataclass(frozen=True)
class Decision:
    label: Answer
    top: Label
    """The most probable class, whether or not the model abstains."""
    probabilities: dict[Label, float]
    candidates: tuple[Label, ...]
    """The conformal set."""
    reason: str
    novelty: float


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted and calibrated classifier, from `train`, `adapt`, `harden` or `load_model`.

    Give it to `classify` or `save_model`. `summary()` says how it was fitted, and on what. Its
    other attributes are internal.
    """

    info: ModelInfo
    predictor: Predictor
    windows: WindowFeatures
    """The descriptors of every reference's windows, in order."""
    held_out: Doubles | None
    """Those windows' probabilities, from fits that had not seen their family or run."""

    def __repr__(self) -> str:
        info = self.info
        return (
            f"<Model: the {info.classifier} classifier of {', '.join(info.classes)}\n"
            f"  fitted on {len(info.references)} {' and '.join(info.origins)} traces "
            f"from {', '.join(info.rigs) or 'an unnamed rig'}\n"
            f"  {info.analysis.window_s:.3g} s windows at {info.analysis.rate_hz:,.7g} Hz\n"
            f"  answers are given {info.calibration.describe()}>"
        )

    def summary(self) -> dict[str, Any]:
        """As `tracecap train` gives it in JSON."""
        metas = [reference.meta for reference in self.info.references]
        return {
            **self.info.model_dump(mode="json", exclude={"references", "predictor"}),
            "traces": len(metas),
            "families": sorted({meta.family for meta in metas if meta.family}),
            "strategies": sorted({meta.strategy for meta in metas if meta.strategy}),
        }

    @property
    def analysis(self) -> Analysis:
        return self.info.analysis

    @cached_property
    def owners(self) -> Indices:
        """For each of `windows`, its index in `info.references`."""
        counts = [reference.windows for reference in self.info.references]
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.windows.values)

    def examples(self) -> list[Example]:
        parts = (self.windows.select(self.owners == at) for at in range(len(self.info.references)))
        return [
            Example(each.name, each.meta, each.rate_hz, windows, each.digest)
            for each, windows in zip(self.info.references, parts, strict=True)
        ]

    def window_probabilities(self, windows: WindowFeatures) -> Doubles:
        """One row per window and one column for each of `LABELS`; 0 for a class never seen."""
        return in_label_order(self.info.calibration.apply(self._raw(windows)), self.info.classes)

    def novelty(self, windows: WindowFeatures) -> Doubles:
        """Each window's distance from the nearest reference window."""
        return self.neighbours.nearest(self.analysis.features.descriptors(present(windows.values)))

    def mismatch(self, meta: TraceMeta) -> str | None:
        """Why a trace's sensor or rig is not the model's, as far as both are known."""
        info = self.info
        for what, found, known in (
            ("sensor", meta.sensor, info.sensors),
            ("coupling", meta.coupling, info.couplings),
            ("rig", meta.rig or "unknown", info.rigs),
        ):
            if found != "unknown" and known and found not in known:
                return f"its {what} is {found}, and the model knows only {', '.join(known)}"
        if (
            meta.origin == "measured"
            and "simulated" in info.origins
            and "measured" not in info.origins
        ):
            return "it is measured, and the model was fitted only on simulated traces"
        if self.analysis.is_telemetry and level_unit(meta.unit) not in info.units:
            return f"its unit is {meta.unit or 'W'}, and the model's is {', '.join(info.units)}"
        return None

    def decide(self, windows: WindowFeatures, meta: TraceMeta) -> Decision:
        """The answer for a whole trace."""
        weights = self.analysis.features.window_weights(windows.mean)
        novelty = float(weights @ self.novelty(windows))
        raw = self._raw(windows)
        return self._decision(weights @ raw, novelty, self.mismatch(meta) or self._mixture(raw))

    def decide_each(self, windows: WindowFeatures, meta: TraceMeta) -> list[Decision]:
        """The answer for each window alone."""
        mismatch = self.mismatch(meta)
        rows = zip(self._raw(windows), self.novelty(windows), windows.rms, strict=True)
        return [
            self._decision(raw, novelty, mismatch if rms else "the signal is flat")
            for raw, novelty, rms in rows
        ]

    def _mixture(self, raw: Doubles) -> str | None:
        """An average must not hide training. Telemetry's single windows are too unsure for this."""
        classes, calibration = self.info.classes, self.info.calibration
        if self.analysis.is_telemetry or "training" not in classes:
            return None
        training = classes.index("training")
        sets = calibration.sets(calibration.apply(raw))
        count = np.count_nonzero(sets[:, training] & (sets.sum(axis=1) == 1))
        if count < max(2, _MIXED_SHARE * len(raw)):
            return None
        if calibration.apply(raw.mean(axis=0)).argmax() == training:
            return None
        return f"it is mixed: {count} of its {len(raw)} windows are training"

    def _raw(self, windows: WindowFeatures) -> Doubles:
        return self.predictor.probabilities(present(windows.values))

    def _decision(self, raw: Doubles, novelty: float, objection: str | None) -> Decision:
        calibration, classes = self.info.calibration, self.info.classes
        probabilities = calibration.apply(raw)
        top = classes[int(probabilities.argmax())]
        candidates = tuple(classes[at] for at in np.flatnonzero(calibration.sets(probabilities)))
        limit = calibration.novelty_limit
        if not objection and limit is not None and novelty > limit:
            objection = (
                f"it is unlike the training data: its distance from them is {novelty:.2f}, "
                f"and nearly all held-out traces were within {limit:.2f}"
            )
        if not objection and len(candidates) > 1:
            objection = f"it could be {' or '.join(candidates)}, {calibration.describe()}"
        shares = in_label_order(probabilities, classes)
        return Decision(
            "unknown" if objection else top,
            top,
            {label: float(share) for label, share in zip(LABELS, shares, strict=True)},
            candidates,
            objection or f"no other class fits, {calibration.describe()}",
            float(novelty),
        )


def level_unit(unit: str) -> str:
    """The unit in which telemetry features see a trace."""
    return "W" if watts_per_unit(unit) else unit


def in_label_order(probabilities: Doubles, classes: tuple[Label, ...]) -> Doubles:
    widened = np.zeros((*probabilities.shape[:-1], len(LABELS)))
    widened[..., [LABELS.index(label) for label in classes]] = probabilities
    return widened
