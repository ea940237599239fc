"""What enrolment and audit both take from a trace, so that they take it alike."""

from dataclasses import dataclass

from tracecap.audit.scoring.activity import SLICES, Slices
from tracecap.capture.health import check_health
from tracecap.features.analysis import Analysis, watts_per_unit
from tracecap.features.extract import WindowFeatures, extract
from tracecap.features.windows import SHORTEST_SHARE
from tracecap.trace import HealthFinding, Trace


@dataclass(frozen=True)
class Measured:
    windows: WindowFeatures
    slices: Slices


def overlapping(analysis: Analysis) -> Analysis:
    """Windows a slice apart, so that an alarm need not wait for the next whole one."""
    return analysis.with_hop(analysis.window_s / SLICES)


def is_long_enough(trace: Trace, analysis: Analysis) -> bool:
    return trace.duration_s >= SHORTEST_SHARE * analysis.window_s


def read(trace: Trace, analysis: Analysis, by_level: bool) -> Measured:
    windows = extract(trace, analysis)
    slices = Slices.of(trace, windows, by_level, not analysis.is_telemetry)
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
