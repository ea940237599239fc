import gc
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracecap.errors import InputError
from tracecap.twin import Bench, Load, Stretch, load_twin_rig, simulate_trace

RIG = load_twin_rig("twin-h200")
HIDDEN = [Stretch("qwen4b_serve", 1.5), Stretch("qwen4b_training_lora", 1), Stretch("idle", 0.5)]


@settings(max_examples=10)
@given(
    st.sampled_from([("probe", 200e3), ("probe", 38147.0), ("meter", 50.0), ("nvml", 7.0)]),
    st.lists(st.floats(0, 1), min_size=1, max_size=6),
)
def test_samples_do_not_depend_on_block_sizes(reading, cuts):
    sensor, rate_hz = reading
    bench = Bench(RIG, HIDDEN, seed=2)
    whole = bench.trace(2, rate_hz, sensor).samples
    edges = sorted({0, len(whole), *(int(cut * len(whole)) for cut in cuts)})
    stream = bench.stream(rate_hz, sensor)
    assert np.array_equal(np.concatenate([stream.read(n) for n in np.diff(edges)]), whole)


def test_a_seed_fixes_the_trace_and_another_changes_the_bench():
    first, again, *others = (simulate_trace(Load(), RIG, seed, 0.1) for seed in (0, 0, 1, 2, 3))
    assert np.array_equal(first.samples, again.samples)
    assert first.meta == again.meta
    assert len({trace.meta.run for trace in (first, *others)}) == 4
    levels = [trace.values().std() for trace in (first, *others)]
    assert 0.005 < np.ptp(levels) / np.mean(levels) < 0.4


def test_phase_marks_cover_the_trace_and_follow_the_stretches():
    trace = Bench(RIG, HIDDEN).trace(rate_hz=1000)
    phases = trace.meta.phases
    assert (phases[0].start_s, phases[-1].end_s) == (0, 3)
    for before, after in itertools.pairwise(phases):
        assert before.end_s == pytest.approx(after.start_s, abs=1e-6)
        assert before.name != after.name
    training = [phase for phase in phases if phase.name in ("backward", "optimizer")]
    assert 1.5 <= training[0].start_s < training[-1].end_s <= 2.5
    assert (phases[-1].name, phases[-1].start_s) == ("idle", 2.5)
    assert (trace.meta.label, trace.meta.origin) == (None, "simulated")


def test_consecutive_traces_have_their_own_start_and_phases():
    stream = Bench(RIG, HIDDEN).stream(1000)
    first, second = stream.trace(2), stream.trace(1)
    assert (second.meta.start - first.meta.start).total_seconds() == 2
    assert (second.meta.phases[-1].start_s, second.meta.phases[-1].end_s) == (0.5, 1)


def test_an_endless_stream_keeps_its_memory_flat():
    stretches = itertools.cycle([Stretch(Load(0.1), 1.3), Stretch("idle", 2.1)])
    stream = Bench(RIG, stretches).stream(2000, "meter")
    tracemalloc.start()
    held = []
    for _ in range(3):
        stream.read(2000 * 34)
        stream.take_phases()
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] < held[1] + 50_000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bench(RIG, []).trace(1), "nothing to run"),
        (lambda: Bench(RIG, [Stretch("idle")]).trace(), "finite duration"),
        (lambda: Bench(RIG, [Stretch("idle", -1)]).trace(1), "zero or more"),
        (lambda: simulate_trace("idle", RIG, sensor="metre"), "did you mean 'meter'"),
        (lambda: simulate_trace("idle", RIG, rate_hz=2e7), "10,000,000"),
        (lambda: Load(1.5), "expected 0"),
    ],
)
def test_bad_requests_are_explained(make, message):
    with pytest.raises(InputError, match=message):
        make()
