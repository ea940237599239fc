"""`Trace` as a notebook uses it, and its one rule for gaps."""

import pickle
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import signal

import tracecap
from tracecap import InputError, PowerFeatures, Trace, TraceMeta
from tracecap.checks.crosscheck.compare import crosscheck
from tracecap.checks.replay.search import fingerprint
from tracecap.config import validate
from tracecap.datasets.statistics import levels
from tracecap.features.frames import frame
from tracecap.features.windows import read_telemetry
from tracecap.signals.outline import outline
from tracecap.trace import Gap, Phase, Record

START = datetime(2026, 3, 1, tzinfo=UTC)
NOISE = np.random.default_rng(0).normal(size=40_000)
REVIEWED = [Gap(start_s=2.4, end_s=5.4)]


def made(samples, times_s=None, **meta):
    return Trace(samples, TraceMeta(origin="simulated", **meta), times_s)


def filled(trace, filler):
    return replace(trace, samples=np.where(trace.in_gaps(), filler, trace.samples))


@pytest.fixture
def codes():
    """Ten seconds of ADC codes."""
    phases = [Phase(name=f"p{at}", start_s=at, end_s=at + 1) for at in range(10)]
    meta = {"scale": 0.5, "offset": 7, "unit": "W", "start": START, "phases": phases}
    return made(np.arange(1000, dtype=np.int16), rate_hz=100, gaps=REVIEWED, **meta)


def test_every_user_leaves_out_the_same_samples():
    trace = made(np.arange(10.0) ** 2, rate_hz=1, gaps=REVIEWED)
    assert np.flatnonzero(trace.in_gaps()).tolist() == [3, 4, 5]
    assert trace.in_gaps(5, 7).tolist() == [True, False]
    real = np.array([0, 1, 2, 6, 7, 8, 9]) ** 2
    assert levels(trace).mean == pytest.approx(real.mean())
    assert set(read_telemetry(trace, 0, 10, 1)) == set(real)
    for seen in (frame(trace, 1).level, frame(trace, 0.1).level, outline(trace).high):
        assert set(seen[~np.isnan(seen)]) == set(real)
    assert fingerprint(trace).marks.times_s.tolist() == [1, 2, 6, 7, 8]


def test_a_crosscheck_reads_every_real_reading_and_no_filler():
    watts = 200 + 50 * NOISE[:60]
    meter = made(watts.repeat(100), rate_hz=100, unit="W", coupling="dc")
    log = made(watts, rate_hz=1, unit="W")
    whole, gapped = crosscheck(meter, log), log.with_meta(gaps=REVIEWED)
    result = crosscheck(meter, filled(gapped, 9000))
    assert (result.verdict, result.readings) == (whole.verdict, whole.readings - 3)


@pytest.mark.parametrize("rate_hz", [3, 10, 2350, 1e7])
def test_gaps_that_were_counted_in_samples_hold_just_those(rate_hz):
    gaps = [Gap(start_s=at * (1 / rate_hz), end_s=(at + 3) / rate_hz) for at in range(0, 700, 7)]
    trace = made(NOISE[:700], rate_hz=rate_hz, gaps=gaps)
    assert (trace.in_gaps() == (np.arange(700) % 7 < 3)).all()
    assert (trace.between(100 / rate_hz).in_gaps() == trace.in_gaps(100)).all()


def test_a_rate_rounded_to_twelve_digits_moves_no_gap():
    trace = made(NOISE, rate_hz=0.0666666666667, gaps=[Gap(start_s=450_000, end_s=450_030)])
    assert np.flatnonzero(trace.in_gaps()).tolist() == [30_000, 30_001]
    assert np.flatnonzero(trace.between(449_980).in_gaps()).tolist() == [1, 2]


def test_between_moves_everything_and_works_on_disk(codes, tmp_path):
    tracecap.write(codes, tmp_path / "a.h5")
    for trace in (codes, tracecap.read(tmp_path / "a.h5")[0]):
        part = trace.between(1.495, 4.5)
        assert (part.values() == codes.values(150, 450)).all()
        assert part.meta.start == START + timedelta(seconds=1.5)
        assert part.gaps_s.tolist() == [pytest.approx([0.9, 3])]
        marks = [(phase.name, phase.start_s, phase.end_s) for phase in part.meta.phases]
        assert (marks[0], marks[-1], len(marks)) == (("p1", 0, 0.5), ("p4", 2.5, 3), 4)
        assert (part.between(1).values(-5) == codes.values(445, 450)).all()
    assert not isinstance(part.samples, np.ndarray)
    tracecap.write(part, tmp_path / "part.h5")
    assert (tracecap.read(tmp_path / "part.h5")[0].values() == part.values()).all()


def test_between_moves_timestamps_and_a_local_start():
    log = made([1, 2, 3, 4], [0, 1.1, 1.9, 3], settings={"local_start": "2026-03-01T12:00:00"})
    part = pickle.loads(pickle.dumps(log.between(1, 3)))
    assert part.times().tolist() == pytest.approx([0.1, 0.9])
    assert part.meta.known.local_start == datetime(2026, 3, 1, 12, 0, 1)
    assert "1 sample" in repr(log.between(1, 1.5))


def test_an_array_of_a_trace_is_its_values(codes):
    values = np.asarray(codes)
    assert (type(values), values.dtype, values[2]) == (np.ndarray, np.float64, 8)
    assert np.array(codes, dtype=np.float32).dtype == np.float32


def test_values_are_never_scaled_twice(codes):
    for values in (codes.values(0, 50), np.asarray(codes)[5:9], np.array(codes, "f4"), codes):
        with pytest.raises(InputError, match="between"):
            Trace(values, codes.meta)
    swapped = replace(codes, samples=codes.values())
    with pytest.raises(InputError, match="between"):
        swapped.values()
    assert (swapped.with_meta(scale=1, offset=0).values() == codes.values()).all()
    undone = codes.values()
    undone -= 7
    undone *= 2
    plain = codes.meta.updated(scale=1, offset=0)
    for samples, meta in [
        (codes.samples[:50], codes.meta),
        (codes.samples.astype(float), codes.meta),
        (undone, codes.meta),
        (codes.values(), plain),
    ]:
        assert (Trace(samples, meta).values(0, 50) == codes.values(0, 50)).all()


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda t: t.values(0.2, 0.5), "between"),
        (lambda t: t.times(0, 0.5), "between"),
        (lambda t: t[0:10], "between"),
        (lambda t: t.between(5, 2), "start_s < stop_s"),
        (lambda t: t.between(-1, 2), "0 <="),
        (lambda t: t.between(5, 99), "<= 10"),
        (lambda t: t.between("1", np.nan), "seconds"),
        (lambda t: t.between(1.001, 1.002), "no sample"),
        (lambda t: t.resample(0), "positive"),
        (lambda t: t.resample(1e-3), "0 samples"),
        (lambda t: t.spectrum(60), "to 4.6 s"),
        (lambda t: t.between(3, 4).spectrogram(), "too short"),
        (lambda t: t.plot("a.png"), "axes"),
        (lambda t: t.with_meta(lable="training"), "'label'"),
        (lambda t: t.with_meta(label="mining"), "non_ai"),
        (lambda t: np.asarray(t, copy=False), "computed"),
        (lambda t: Trace(t.samples, {"rate_hz": 1}), "TraceMeta"),
        (lambda t: Trace([[1], [2, 3]], t.meta), "one row"),
        (lambda t: Trace("a.h5", t.meta), "one row"),
        (lambda t: made([1, 2]), "rate_hz="),
        (lambda t: PowerFeatures().fit(t), r"\[trace\]"),
        (lambda t: PowerFeatures().fit(["a.h5"]), "read"),
        (lambda t: PowerFeatures(window_s="5").fit([t]), "window_s="),
    ],
)
def test_misuse_is_answered_with_the_remedy(codes, misuse, remedy):
    with pytest.raises(InputError, match=remedy):
        misuse(codes)


@pytest.mark.parametrize("rate_hz", [7, 250])
def test_resampling_keeps_the_gaps_and_none_of_their_filler(codes, rate_hz):
    other = filled(codes, np.nan).resample(rate_hz)
    assert (len(other), other.meta.gaps) == (10 * rate_hz, codes.meta.gaps)
    inner = slice(rate_hz, -rate_hz)
    assert other.values()[inner] == pytest.approx(7 + 50 * other.times()[inner], abs=0.2)


@pytest.mark.parametrize("rate_hz", [2, 40])
def test_uneven_telemetry_is_resampled_and_its_silence_becomes_a_gap(rate_hz):
    times_s = np.delete(np.arange(600) / 10 + 0.01 * np.abs(NOISE[:600]), range(200, 300))
    even = made(np.sin(times_s), times_s).resample(rate_hz)
    assert even.meta.rate_hz == rate_hz
    assert even.gaps_s.tolist() == [pytest.approx([20, 30], abs=0.6)]
    assert np.median(np.abs(even.values() - np.sin(even.times()))[~even.in_gaps()]) < 0.01
    peak = made(np.sin(times_s), times_s).spectrum()
    assert peak.frequencies_hz[peak.density.argmax()] == pytest.approx(1 / 2 / np.pi, abs=0.03)


def test_the_spectrum_is_welchs_across_blocks():
    trace = made(np.tile(NOISE, 20), rate_hz=1000, scale=3, offset=100)
    frequencies_hz, density = signal.welch(trace.values(), 1000, nperseg=500)
    found = trace.spectrum(0.5)
    np.testing.assert_allclose(found.frequencies_hz, frequencies_hz)
    np.testing.assert_allclose(found.density, density)


def test_the_spectrogram_follows_a_tone_and_is_blank_in_a_gap():
    times_s = np.arange(10_000) / 1000
    tones = np.sin(2 * np.pi * np.where(times_s < 8, 100, 300) * times_s)
    trace = filled(made(tones, rate_hz=1000, gaps=REVIEWED), 1e6)
    frequencies_hz, times_s, density = trace.spectrogram()
    assert density.shape == (len(frequencies_hz), len(times_s))
    assert np.isnan(density[:, (times_s > 2.4) & (times_s < 5.4)]).all()
    for clear, tone_hz in ((times_s < 2.2, 100), (times_s > 8.1, 300)):
        assert frequencies_hz[density[:, clear].argmax(axis=0)] == pytest.approx(tone_hz, abs=8)
    assert np.trapezoid(*trace.spectrum()[::-1]) == pytest.approx(0.5, rel=0.02)


def test_a_plot_is_in_seconds_and_units_and_breaks_at_gaps(codes):
    axes = Figure().subplots()
    assert filled(codes, 1e6).plot(ax=axes) is axes
    assert (axes.get_xlim(), axes.get_ylabel()) == ((0, 9.99), "power, W")
    assert 500 < axes.get_ylim()[1] < 600
    line = made([1, 2, 3, 4, 5], [0, 1, 2, 30, 31]).plot(Figure().subplots()).lines[0]
    assert np.isnan(line.get_ydata()).tolist() == [False] * 3 + [True] + [False] * 2


def test_reprs_are_short(codes):
    busy = codes.with_meta(phases=codes.meta.phases * 500, settings={"a": list(range(9000))})
    assert repr(busy) == "<Trace trace: 10 s at 100 Hz, W, simulated, 1 gap>"
    assert "phases=<5000>" in repr(busy.meta)
    assert max(len(repr(busy.meta)), len(str(busy.meta))) < 250


def test_trace_loads_no_heavy_package():
    code = "import sys, tracecap; tracecap.Trace; print({'scipy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda trace: TraceMeta(rate=5), "missing key 'origin'.*did you mean 'rate_hz'"),
        (lambda trace: TraceMeta(origin="real"), "'measured', 'simulated' or 'derived'"),
        (lambda trace: trace.meta.updated(rate_hz=-1), "rate_hz: .*greater than 0"),
        (lambda trace: setattr(trace.meta, "label", "training"), r"with_meta\(label="),
        (lambda trace: Trace(trace.samples), r"Trace\(samples, TraceMeta"),
        (lambda trace: Trace(trace.samples, rate_hz=5), r"Trace\(samples, TraceMeta"),
        (lambda trace: Trace([1, 2], TraceMeta(origin="measured"), [1, 0]), "run backwards"),
        (lambda trace: trace.index_at("noon"), "`time_s=`"),
        (lambda trace: next(trace.blocks(0)), "`block_samples=`"),
    ],
)
def test_building_or_changing_a_trace_wrongly_gives_the_remedy(misuse, remedy):
    with pytest.raises(InputError, match=remedy):
        misuse(Trace(np.arange(9), TraceMeta(origin="measured", rate_hz=1)))


def test_a_bad_field_in_a_file_is_still_named_by_its_place():
    class Holder(Record):
        meta: TraceMeta

    with pytest.raises(InputError, match=r"^file: missing key 'meta\.origin'$"):
        validate({"meta": {}}, Holder, "file")


def test_a_spectrum_prints_its_shapes():
    trace = Trace(np.arange(64), TraceMeta(origin="measured", rate_hz=1), source=Path("ramp"))
    assert repr(trace.spectrum(16)) == "<PowerSpectrum: frequencies_hz (9,), density (9,)>"
    assert repr(trace).startswith("<Trace ramp: ")
