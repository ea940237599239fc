"""Paused copies of honest non-AI work, to fit on beside evasion traces.

Benchmark kernels run flat out, while evasions stop and start. A model fitted on those alone
learns that a pause means training, and accuses any solver that writes a checkpoint.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tracecap.classifiers.examples import Example, example_of
from tracecap.datasets.sources import TraceRef
from tracecap.features.analysis import Analysis
from tracecap.features.extract import run_of
from tracecap.features.windows import stretches
from tracecap.parallel import IN_PROCESS, Workers
from tracecap.trace import Trace
from tracecap.twin.bench import derived_seed

MOST_COPIES = 300
WEIGHT = 0.15
"""At a recording's full weight, copies teach that a pause means non-AI, and throttling passes."""
BUSY_S = (0.08, 1.5)
PAUSE_OVER_BUSY = (0.03, 0.35)
STEP_OVER_RIPPLE = (2.0, 10.0)
IDLE_RIPPLE = (0.005, 0.05)
PROBE_DECAY_S = (0.002, 0.01)
"""An AC probe hides the level, and shows each step in it as a decay: 4.7 ms for the paper's."""


def paused_copies(
    refs: Sequence[TraceRef], analysis: Analysis, seed: int, workers: Workers = IN_PROCESS
) -> list[Example]:
    """Of non-AI waveforms. Each keeps its source's family and run, and so its fold."""
    if analysis.is_telemetry:
        return []
    sources = [ref for ref in refs if ref.meta.label == "non_ai" and ref.meta.rate_hz]
    chosen = np.sort(np.random.default_rng(seed).permutation(len(sources))[:MOST_COPIES])
    jobs = [(sources[at], derived_seed(seed, int(at))) for at in chosen]
    return [each for each in workers.map(partial(_copy, analysis), jobs, "Pausing") if each]


def _copy(analysis: Analysis, job: tuple[TraceRef, int]) -> Example | None:
    ref, seed = job
    trace, meta = ref.open(verify=False), ref.meta  # its features were taken, and it was checked
    start_s, end_s = max(stretches(trace, 0.0), key=lambda span: span[1] - span[0])
    end_s = min(end_s, start_s + analysis.window_s)
    samples = trace.samples[trace.index_at(start_s) : trace.index_at(end_s)].astype(np.float32)
    if samples.min() == samples.max():
        return None
    # With a negative scale, less power is a higher sample.
    samples *= np.sign(meta.scale)
    _pause(samples, trace.rate_hz, meta.coupling != "dc", np.random.default_rng(seed))
    copy = meta.updated(
        origin="simulated" if meta.origin == "simulated" else "derived",
        scale=abs(meta.scale),
        run=run_of(ref),
        gaps=(),
    )
    example = example_of(Trace(samples, copy, source=f"{ref.source} (paused)"), analysis)
    return replace(example, weight=WEIGHT)


def _pause(
    samples: NDArray[np.float32], rate_hz: float, is_ac: bool, rng: np.random.Generator
) -> None:
    def draw(bounds: tuple[float, float]) -> float:
        return float(np.exp(rng.uniform(*np.log(bounds))))

    level, ripple = float(samples.mean()), float(samples.std())
    busy = max(round(draw(BUSY_S) * rate_hz), 1)
    rest = max(round(busy * draw(PAUSE_OVER_BUSY)), 1)
    step, noise = ripple * draw(STEP_OVER_RIPPLE), ripple * draw(IDLE_RIPPLE)
    decay_samples = draw(PROBE_DECAY_S) * rate_hz
    decay = step * np.exp(-np.arange(round(6 * decay_samples)) / decay_samples)
    for start in range(int(rng.integers(busy)), len(samples), busy + rest):
        pause = samples[start : start + rest]
        pause[:] = rng.normal(level if is_ac else level - step, noise, len(pause))
        if is_ac:
            for edge, sign in ((start, -1), (start + rest, 1)):
                after = samples[edge : edge + len(decay)]
                after += sign * decay[: len(after)]
