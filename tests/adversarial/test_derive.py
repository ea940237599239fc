import numpy as np
import pytest

from tracecap.classifiers.options import FitOptions
from tracecap.datasets.sources import find_traces
from tracecap.datasets.splits import grouped_folds
from tracecap.datasets.store.corpus import add_traces
from tracecap.trace import Gap, Phase, Trace, TraceMeta

RATE_HZ = 1000
STEPS = tuple(Phase(name="optimizer", start_s=end - 0.2, end_s=end) for end in (1, 2, 3))


def record(folder, label, samples, times_s=None, **meta):
    known = {"family": "a", "rig": "bench", "unit": "W", "coupling": "dc"} | meta
    rate_hz = RATE_HZ if times_s is None else None
    meta = TraceMeta(origin="measured", rate_hz=rate_hz, label=label, **known)
    add_traces(folder, [Trace(samples, meta, times_s)], label)


@pytest.fixture
def recordings(tmp_path):
    """Training counts up from 10,000 and inference from 100, so each sample tells its source."""
    folder = tmp_path / "recordings"
    record(folder, "training", np.arange(4000, dtype="i2"), offset=10_000, phases=STEPS, run="t")
    record(folder, "inference", np.arange(200, 900, dtype="i2"), scale=0.5, run="i")
    record(folder, "non_ai", np.arange(3000, dtype="i2") % 7, family="idle", run="n")
    return folder


def derive(cli, source, *arguments):
    folder = source.parent / "derived"
    cli("evade", "derive", source, *arguments, "--jobs", 1, "-o", folder)
    return [ref.open() for ref in find_traces([folder])]


@pytest.mark.parametrize(
    ("strategy", "mark", "source", "levels"),
    [
        ("dilute", "decoy", "i", (100, 450)),
        ("chunked_opt", "decoy", "i", (100, 450)),
        ("throttle", "idle", "n", (0, 7)),
    ],
)
def test_training_stays_whole_and_its_marks_move_with_it(
    cli, recordings, strategy, mark, source, levels
):
    (trace,) = derive(cli, recordings, "--strategy", f"{strategy}@share=0.4")
    meta, values = trace.meta, trace.values()
    assert (meta.origin, meta.label, meta.strategy) == ("derived", "training", strategy)
    assert meta.derived_from == ("t", source)
    assert len(values) == 4000
    kept = values[values >= 10_000]
    assert kept.tolist() == list(range(10_000, 10_000 + len(kept)))
    assert 0.3 < 1 - len(kept) / 4000 < 0.5
    assert {phase.name for phase in meta.phases} == {mark, "optimizer"}
    for phase in meta.phases:
        inside = values[round(phase.start_s * RATE_HZ) : round(phase.end_s * RATE_HZ)]
        if phase.name == mark:
            assert levels[0] <= inside.min() <= inside.max() < levels[1]
        else:
            assert (inside % 1000 >= 800).all()


def test_the_spelling_with_no_subcommand_derives_the_same(cli, recordings, tmp_path):
    rest = ("--jobs", 1, "-o", tmp_path / "derived")
    made = cli.json("evade", "derive", recordings, *rest)
    assert len(made["paths"]) == 3
    assert cli.json("evade", *rest, "--from", recordings) == made
    assert cli.json("evade", f"--from={recordings}", *rest) == made


def test_deriving_again_adds_nothing(cli, recordings):
    assert len(derive(cli, recordings)) == len(derive(cli, recordings)) == 3


def test_uneven_logs_without_marks_are_cut_and_their_gaps_avoided(cli, tmp_path):
    times_s = np.cumsum(np.random.default_rng(0).uniform(0.9, 1.1, 120))
    power = np.where((times_s > 20) & (times_s < 30), -1, 600 + times_s)
    record(tmp_path / "logs", "training", power, times_s, gaps=(Gap(start_s=19, end_s=32),))
    record(tmp_path / "logs", "inference", 200 + times_s, times_s)
    traces = {trace.meta.strategy: trace.values() for trace in derive(cli, tmp_path / "logs")}
    assert set(traces) == {"dilute", "throttle"}
    assert traces["dilute"].min() >= 200
    assert np.mean(traces["dilute"] > 600) == pytest.approx(0.5, abs=0.1)


def test_derived_traces_stay_in_the_fold_of_their_sources(cli, honest, tmp_path):
    cli("evade", "--from", honest, "--strategy", "dilute", "--jobs", 1, "-o", tmp_path)
    examples, _ = FitOptions(classifier="paper").prepare([honest, tmp_path])
    metas = [each.meta for each in examples]
    assert {meta.strategy for meta in metas} == {None, "dilute", "lora_dilute"}
    runs = {meta.run for meta in metas}
    assert all(set(meta.derived_from) <= runs for meta in metas)
    for fold in grouped_folds(metas, [meta.run for meta in metas], 5, seed=0):
        tested = {run for at in fold.test for run in (metas[at].run, *metas[at].derived_from)}
        assert not any(tested & {metas[at].run, *metas[at].derived_from} for at in fold.train)


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        ("throttle@share=1", "no training"),
        ("filler", "can't be cut together"),
        ("dilute@decoys=2", "share"),
        ("dilute", "needs an inference recording from the same rig"),
    ],
)
def test_what_cannot_be_derived_is_refused(cli, tmp_path, strategy, words):
    record(tmp_path / "in", "training", np.arange(4000.0))
    record(tmp_path / "in", "inference", -np.arange(4000.0), rig="another")
    arguments = ("--from", tmp_path / "in", "--strategy", strategy, "-o", tmp_path / "out")
    assert words in cli.refuses("evade", *arguments)
