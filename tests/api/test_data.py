import gzip
from datetime import UTC, datetime

import numpy as np
import pytest

import tracecap
from tracecap import InputError, Trace, TracecapWarning, TraceMeta
from tracecap.api.amend import exclude, relabel
from tracecap.api.data import TraceList, export, import_traces, info
from tracecap.datasets.sources import TraceRef, find_traces
from tracecap.datasets.store.trace_file import write_traces
from tracecap.parallel import Workers

LOG = "timestamp, index, power.draw [W]\n" + "".join(
    f"2026/03/14 09:26:{second:02}.00{gpu}, {gpu}, {100 * gpu + second}.50 W\n"
    for second in range(20)
    for gpu in range(2)
)


def made(seed=0, **meta):
    samples = np.random.default_rng(seed).integers(0, 1000, 200, np.int16)
    return Trace(samples, TraceMeta(origin="measured", rate_hz=100, scale=0.5, **meta))


@pytest.fixture
def log(tmp_path):
    (tmp_path / "node.csv").write_text(LOG)
    return tmp_path / "node.csv"


def test_read_takes_options_and_several_paths(log):
    (trace,) = tracecap.read(log, channel=1, device="gpu-b", timezone="+01:00")
    assert (trace.meta.device, trace.values()[0]) == ("gpu-b", 100.5)
    assert trace.meta.start.replace(microsecond=0) == datetime(2026, 3, 14, 8, 26, tzinfo=UTC)
    assert len(tracecap.read([log, str(log)])) == 4


def test_a_large_corpus_prints_in_a_few_lines():
    traces = TraceList(made(family=f"model{n}", label="training") for n in range(1000))
    assert isinstance(traces, list)
    assert repr(traces).startswith("1,000 traces, 33 min in all, at 100 Hz\n")
    assert max(len(repr(each)) for each in (traces, traces[1:], traces + traces)) < 250


def test_a_list_is_written_as_a_corpus_with_nothing_twice(tmp_path):
    for _ in range(2):
        tracecap.write([made(1), made(2)], tmp_path / "corpus")
    tracecap.write(made(3), tmp_path / "corpus")
    assert [path.suffix for path in (tmp_path / "corpus").iterdir()] == [".h5"] * 3
    tracecap.write([made(4)], tmp_path / "one.h5")
    np.testing.assert_array_equal(tracecap.read(tmp_path / "one.h5")[0].values(), made(4).values())
    with pytest.warns(TracecapWarning, match="is written as HDF5"):
        tracecap.write(made(), tmp_path / "one.csv")


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda log: tracecap.write(log, made()), r"as in write\(trace, path\)"),
        (lambda log: tracecap.write([made(), made(1)], log), "name a folder"),
        (lambda log: tracecap.write([np.ones(5)], log), "expected Traces; found ndarray"),
        (lambda log: tracecap.read(made()), "expected a path"),
        (lambda log: tracecap.read(log.with_name("absent")), "no such file"),
        (lambda log: tracecap.read(log, rate=5), "did you mean 'rate_hz'"),
        (lambda log: tracecap.read(log, pairs="avg"), "'mean', 'min' or 'max'"),
        (lambda log: tracecap.read(log, start="2026-03-01 14:00"), "pass `timezone=`"),
        (lambda log: import_traces(output=log.parent), "pass `manifest=`"),
        (lambda log: export(log, log.with_suffix(".npy")), "choose one with `channel=`"),
        (lambda log: relabel(log, groups="lab"), "expected NAME=VALUE"),
        (lambda log: relabel(log, label="training"), "is not a stored trace"),
        (lambda log: exclude(log.parent), "pass `where=`"),
    ],
)
def test_misuse_is_answered_with_the_remedy(misuse, remedy, log):
    with pytest.raises(InputError, match=remedy):
        misuse(log)


def test_from_a_log_to_an_amended_corpus_and_out_again(log, tmp_path):
    corpus = tmp_path / "corpus"
    result = import_traces(
        [log, tmp_path / "absent"], output=corpus, timezone="UTC", label="Non-AI", groups={"lab": 7}
    )
    assert (result["imported"], len(result["failed"])) == (2, 1)
    assert relabel(corpus, label="training", where={"device": 1})["unchanged"] == 0
    assert len(exclude(corpus, where="label=non_ai")["changed"]) == 1
    summary = info(corpus)
    assert (summary["counts"]["label"], summary["groups"]["lab"]) == ({"training": 1}, {"7": 1})
    (written,) = export(made(), tmp_path / "out", format="npy")
    np.testing.assert_array_equal(np.load(written), made().values())


def test_advice_in_a_manifest_s_errors_names_flags_on_the_command_line(cli, tmp_path):
    np.save(tmp_path / "bare.npy", np.arange(9.0))
    (tmp_path / "list.csv").write_text("path,label,start\nbare.npy,training,\nb,,01/02/2026\n")
    command = ("import", "--manifest", tmp_path / "list.csv", "-o", tmp_path / "corpus")
    assert "pass --date-order dmy or --date-order mdy" in cli.refuses(*command)
    failed = cli.json(*command, "--date-order", "dmy", code=2)["failed"]
    assert failed[0]["error"].endswith("states no sample rate; pass --rate HZ")


def test_traces_of_every_kind_reach_worker_processes(log, tmp_path):
    tracecap.write(made(), tmp_path / "stored.h5")
    np.save(tmp_path / "bare.npy", np.arange(50.0))
    (tmp_path / "bare.gz").write_bytes(gzip.compress((tmp_path / "bare.npy").read_bytes()))
    files = [tmp_path / name for name in ("stored.h5", "bare.npy", "bare.gz")]
    traces = [made(1), *tracecap.read(log), *tracecap.read(files, rate_hz=10)]
    traces.append(traces[3].with_meta(scale=2.0))
    expected = [trace.values() for trace in traces]
    found = Workers(2).map(lambda ref: TraceRef.open(ref).values(), find_traces(traces), "")
    for values, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(values, wanted)


def test_a_trace_that_was_read_stays_in_its_file_s_run(tmp_path):
    digest = write_traces(tmp_path / "two.h5", [made(1, name="a"), made(2, name="b [W]")])
    first, second = tracecap.read(tmp_path / "two.h5")
    given = [second.with_meta(label="training"), first.with_meta(rate_hz=50), made(), made()]
    relabelled, changed, *unnamed = find_traces(given)
    assert (relabelled.digest, relabelled.index) == (digest, 1)
    assert relabelled.open().meta.label == "training"
    # Features are cached by digest, so changed samples must have none.
    assert (changed.digest, changed.meta.run, changed.open().rate_hz) == (None, digest, 50)
    assert [ref.path.name for ref in unnamed] == ["trace 3", "trace 4"]
    parts = find_traces([first.between(0, 1), second.resample(50)])
    assert {(ref.digest, ref.meta.run) for ref in parts} == {(None, digest)}
