import hashlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tracecap.checks.challenge.pattern import Challenge, find_challenge
from tracecap.checks.challenge.play import REHEARSAL_MARGIN_S, play, rehearse
from tracecap.datasets.sources import find_traces
from tracecap.trace import Gap, Trace, TraceMeta
from tracecap.twin import load_twin_rig

NONCE = "8c1f0a7be2d94356"
QUICK = ("--duration", 4, "--step", 0.02)


def test_the_pattern_is_the_documented_function_of_the_nonce():
    digest = hashlib.shake_256(b"tracecap.challenge.v1\0" + NONCE.encode()).digest(30)
    assert np.packbits(Challenge(f" {NONCE.upper()}\n").pattern).tobytes() == digest


def test_a_rehearsal_is_found_with_its_nonce_and_no_other(cli, tmp_path):
    nonce, other = (cli("challenge", "new").stdout.strip() for _ in range(2))
    assert nonce != other
    path = tmp_path / "rehearsal.h5"
    cli("challenge", "run", "--nonce", NONCE, *QUICK, "--setup", "twin-h200", "-o", path)
    [trace] = cli.json("challenge", "find", path, "--nonce", NONCE, *QUICK)["traces"]
    assert trace["start_s"] == pytest.approx(REHEARSAL_MARGIN_S, abs=0.02)
    assert (trace["origin"], trace["false_match_probability"] < 1e-20) == ("simulated", True)
    assert "not found" in cli("challenge", "find", path, "--nonce", other, *QUICK, code=4).stdout


@pytest.mark.parametrize("rig", ["twin-h200-meter", "twin-h200-nvml"])
def test_it_is_found_among_other_work(rig):
    challenge = Challenge(NONCE, duration_s=30)
    trace = rehearse(challenge, load_twin_rig(rig), "llama8b_decode")
    assert find_challenge(trace, challenge).start_s == pytest.approx(REHEARSAL_MARGIN_S, abs=0.25)


@pytest.fixture(scope="module")
def training_log(data_dir):
    return find_traces([data_dir / "telemetry" / "training" / "deepseek-01.csv"])[0].open()


@pytest.mark.parametrize(("window_s", "every", "step_s"), [(0.1, 1, 0.25), (1, 1, 1), (1, 10, 2)])
def test_it_is_found_on_top_of_a_real_training_log(training_log, window_s, every, step_s):
    challenge = Challenge(NONCE, duration_s=max(120 * step_s, 60), step_s=step_s)
    busy_s = np.concatenate([[0], challenge.pattern.cumsum()]) * step_s
    edges_s, times_s = 20 + np.arange(len(busy_s)) * step_s, training_log.times()
    load = np.interp(times_s, edges_s, busy_s) - np.interp(times_s - window_s, edges_s, busy_s)
    watts = training_log.values() + 200 * load / window_s
    trace = Trace(watts[::every], training_log.meta, times_s[::every])
    assert find_challenge(trace, challenge).start_s == pytest.approx(20, abs=window_s + step_s)
    assert not find_challenge(training_log, challenge).found


def test_the_stated_probability_bounds_the_true_one():
    rng = np.random.default_rng(0)
    telegraph = np.repeat(rng.integers(0, 2, 100), 5) * 300.0 + rng.normal(100, 1, 500)
    trace = Trace(telegraph, TraceMeta(origin="simulated", rate_hz=20))
    results = [find_challenge(trace, Challenge(f"{NONCE}{n}", 16)) for n in range(100)]
    assert sum(result.false_match_probability <= 0.1 for result in results) <= 10


@pytest.mark.parametrize(
    "samples", [np.zeros(70_000), np.random.default_rng(0).normal(size=70_000)]
)
def test_a_dead_probe_shows_nothing(samples):
    trace = Trace(samples + 3, TraceMeta(origin="measured", rate_hz=1000))
    result = find_challenge(trace, Challenge(NONCE))
    assert not result.found
    assert "probe is dead" in result.reasons[0]


def test_filler_in_a_gap_is_not_evidence():
    challenge = Challenge(NONCE)
    trace = Trace(np.repeat(challenge.pattern * 1.0, 5), TraceMeta(origin="derived", rate_hz=20))
    assert find_challenge(trace, challenge).found
    assert not find_challenge(trace.with_meta(gaps=(Gap(start_s=2, end_s=58),)), challenge).found
    slow = replace(trace, samples=trace.samples[::40]).with_meta(rate_hz=0.5)
    assert "`step_s=4`" in find_challenge(slow, challenge).reasons[0]


def test_playing_keeps_to_the_pattern_when_work_overruns(monkeypatch):
    challenge, now_s, busy = Challenge(NONCE), [0.0], np.zeros(61_000)

    def work():
        busy[round(now_s[0] * 1000) :][:30] = 1
        now_s[0] += 0.03

    def sleep(seconds):
        now_s[0] += seconds + 0.001

    clock = SimpleNamespace(monotonic=lambda: now_s[0], sleep=sleep)
    monkeypatch.setattr("tracecap.checks.challenge.play.time", clock)
    assert play(challenge, work).late_steps == 0
    assert ((busy[125:60_000:250] == 1) == challenge.pattern).all()


def test_it_runs_on_the_cpu(cli):
    torch = pytest.importorskip("torch")
    arguments = "challenge", "run", "--nonce", NONCE, "--duration", 0.64, "--step", 0.01
    assert cli.json(*arguments, "--torch-device", "cpu")["start"]
    assert "on cpu" in cli(*arguments, "--device", "cpu").stdout
    if not torch.cuda.is_available():
        assert "--setup twin-h200" in cli.refuses(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nonce", "1"], "could be guessed"),
        (["--nonce", NONCE, "--duration", 2], "change --duration"),
        (["--nonce", NONCE, "--setup", "twin-h200"], "both --setup and --output"),
        (["--nonce", NONCE, "--workload", "llama8b_serve"], "both --setup and --output"),
    ],
)
def test_bad_requests_are_refused(cli, arguments, message):
    assert message in cli.refuses("challenge", "run", *arguments)
