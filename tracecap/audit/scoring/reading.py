"""What enrolment and audit both take from a trace, so that they take it alike."""

from dataclasses import dataclass

import numpy as np

from tracecap.audit.policy import Policy
from tracecap.audit.scoring.activity import IdleRule, Slices, loads, shows_level
from tracecap.capture.health import check_health
from tracecap.classifiers.model import Model
from tracecap.features.analysis import Analysis, watts_per_unit
from tracecap.features.extract import WindowFeatures, extract
from tracecap.features.windows import SHORTEST_SHARE
from tracecap.trace import HealthFinding, Trace


@dataclass(frozen=True)
class Measured:
    windows: WindowFeatures
    slices: Slices


def overlapping(analysis: Analysis, policy: Policy) -> Analysis:
    """Windows a slice apart, so that an alarm need not wait for the next whole one."""
    return analysis.with_hop(analysis.window_s / policy.slices)


def is_long_enough(trace: Trace, analysis: Analysis) -> bool:
    return trace.duration_s >= SHORTEST_SHARE * analysis.window_s


def read(trace: Trace, analysis: Analysis, by_level: bool, policy: Policy) -> Measured:
    windows = extract(trace, analysis)
    slices = Slices.of(trace, windows, by_level, not analysis.is_telemetry, policy)
    return Measured(_in_watts(windows, trace.meta.unit), slices)


def sensor_faults(trace: Trace) -> list[HealthFinding]:
    """Checked afresh, since whoever wrote the file could have left its findings out."""
    found = {each.check: each for each in (*trace.meta.health, *check_health(trace)) if _bad(each)}
    return list(found.values())


def _bad(finding: HealthFinding) -> bool:
    return finding.severity == "error" and finding.check != "dropped"  # coverage counts those


def _in_watts(windows: WindowFeatures, unit: str) -> WindowFeatures:
    """Levels in kilowatts or milliwatts, as watts. Other units are left as they are."""
    factor = watts_per_unit(unit) or 1
    mean, rms = windows.mean * factor, windows.rms * factor
    return WindowFeatures(windows.start_s, windows.end_s, mean, rms, windows.values)


def idle_rule_of(model: Model, policy: Policy) -> IdleRule:
    """From the model's own traces of AI work."""
    references = model.info.references
    by_level = all(shows_level(each.meta, model.analysis) for each in references)
    is_ai = np.array([each.meta.label != "non_ai" for each in references])[model.owners]
    unit = references[0].meta.unit
    working = loads(model.windows.mean[is_ai], model.windows.rms[is_ai], by_level, unit)
    return IdleRule.learn(working, by_level, unit, policy)
