"""Relabelling, excluding and exporting what a corpus holds."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.datasets import files
from tests.datasets.files import CODES, COUNT, TEXTS, VOLTS, WATTS
from tracecap.datasets.sources import find_traces, list_traces
from tracecap.datasets.store.corpus import add_traces
from tracecap.errors import TracecapWarning
from tracecap.trace import Gap, Phase, Trace, TraceMeta


@pytest.fixture
def corpus(cli, save, tmp_path):
    cli("import", save(TEXTS["smi"].content), "--label", "inference", "-o", tmp_path / "corpus")
    return tmp_path / "corpus"


def test_relabelling_is_on_record_and_touches_no_trace_file(cli, corpus, tmp_path):
    first, second = sorted(corpus.iterdir())
    stored = second.read_bytes()
    change = ("relabel", corpus, "--where", "device=1", "--label", "training", "--group", "lab=b")
    assert cli.json(*change, "--reason", "launch script found")["changed"] == [str(second)]
    assert cli.json(*change)["changed"] == []
    assert second.read_bytes() == stored
    metas = [ref.open().meta for ref in find_traces([first, second])]
    assert [(meta.label, meta.groups.get("lab")) for meta in metas] == [
        ("inference", None),
        ("training", "b"),
    ]
    (record,) = cli.json("info", second)["amendments"]
    assert (record["before"]["label"], record["reason"]) == ("inference", "launch script found")
    assert '"inference" -> "training"' in cli("info", corpus).stdout

    source = tmp_path / "capture.dat"
    assert cli.json("import", source, "--label", "inference", "-o", corpus)["imported"] == 0
    assert find_traces([second])[0].meta.label == "training"
    cli("import", second, "-o", tmp_path / "other")
    (copy,) = find_traces([tmp_path / "other"])
    assert (copy.meta.label, copy.meta.settings["amendments"]) == ("training", [record])


def test_a_zone_given_later_places_the_logs_own_times(cli, corpus):
    cli("relabel", corpus, "--timezone", "+01:00")
    assert find_traces([corpus])[0].meta.start == datetime(2026, 3, 14, 8, 26, 53, tzinfo=UTC)


def test_an_excluded_trace_is_left_out_but_never_hidden(cli, corpus):
    first, second = sorted(corpus.iterdir())
    cli("exclude", first, "--reason", "probe slipped")
    with pytest.warns(TracecapWarning, match="left out 1 excluded"):
        assert [ref.path for ref in find_traces([corpus])] == [second]
    assert [ref.path for ref in list_traces([corpus]).excluded] == [first]
    assert "probe slipped" in cli("info", corpus).stdout
    cli("exclude", corpus, "--undo")
    assert [len(ref.amendments) for ref in find_traces([corpus])] == [2, 0]


def test_amendments_that_make_no_sense_are_refused(cli, corpus, tmp_path):
    assert "did you mean 'training'" in cli.refuses("relabel", corpus, "--label", "trainig")
    assert "no trace with device=9" in cli.refuses("exclude", corpus, "--where", "device=9")
    assert "whole corpus" in cli.refuses("exclude", corpus)
    assert "import" in cli.refuses("exclude", tmp_path / "capture.dat")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text[:40], "is damaged"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer"),
        (lambda text: text.replace('"trace_sha256": "', '"trace_sha256": "0'), "another trace"),
        (lambda text: text.replace('"rig": "a"', '"origin": "derived"'), "cannot be amended"),
    ],
)
def test_a_record_that_was_damaged_or_edited_is_refused(edit, cause, cli, corpus):
    cli("relabel", corpus, "--rig", "a")
    record = min(corpus.glob("*.json"))
    record.write_text(edit(record.read_text()))
    assert cause in cli.refuses("info", corpus)


META = TraceMeta(
    name="CH2",
    unit="A",
    scale=files.SCALE,
    offset=files.OFFSET,
    rate_hz=9_765_625,
    start=datetime(2026, 3, 14, tzinfo=UTC),
    origin="simulated",
    sensor="external",
    label="training",
    gaps=[Gap(start_s=10 / 9_765_625, end_s=12 / 9_765_625, reason="overrun")],
    phases=[Phase(name="backward", start_s=0, end_s=5 / 9_765_625)],
)


@pytest.fixture
def stored(tmp_path):
    return add_traces(tmp_path / "corpus", [Trace(CODES, META)], "run").path


@pytest.mark.parametrize("name", ["out.csv", "out.npy", "out.sigmf-meta", "out.sigmf"])
def test_an_export_comes_back_with_its_origin_and_labels(name, cli, stored, read, tmp_path):
    (written,) = cli.json("export", stored, "-o", tmp_path / name)["files"]
    assert (tmp_path / name).is_file()
    (trace,) = read(tmp_path / written)
    assert trace.meta.updated(scale=META.scale, offset=META.offset, settings={}) == META
    np.testing.assert_allclose(np.delete(trace.values() - VOLTS, [10, 11]), 0, atol=1e-6)


def test_other_tools_read_the_exports(cli, stored, tmp_path):
    import pandas as pd
    import sigmf

    for kind in ("csv", "npy", "sigmf"):
        cli("export", stored, "--format", kind, "-o", tmp_path / "out")
    table = pd.read_csv(next(tmp_path.glob("out/*.csv")))
    assert list(table) == ["time_s", "current_a"]
    assert table.index[table.current_a.isna()].tolist() == [10, 11]
    np.testing.assert_allclose(np.load(next(tmp_path.glob("out/*.npy"))), VOLTS, atol=1e-6)
    cli("export", stored, "-o", tmp_path / "pair.sigmf-meta")
    for path in (next(tmp_path.glob("out/*.sigmf")), tmp_path / "pair.sigmf-meta"):
        recording = sigmf.fromfile(path)
        recording.validate()
        np.testing.assert_allclose(recording.read_samples(), VOLTS, atol=1e-6)


@pytest.mark.parametrize("kind", ["csv", "npy", "sigmf"])
def test_an_uneven_trace_keeps_its_times_where_the_format_has_them(kind, cli, read, tmp_path):
    times_s = np.arange(COUNT) + (np.arange(COUNT) >= 30) * 1.5
    trace = Trace(WATTS, TraceMeta(origin="measured", unit="W"), times_s)
    path = add_traces(tmp_path, [trace], "log").path
    cli("export", path, "-o", tmp_path / f"out.{kind}")
    (back,) = read(tmp_path / f"out.{kind}")
    held = np.insert(WATTS, 30, [WATTS[29]] * 2)[:-1]
    np.testing.assert_array_equal(back.values(), held if kind == "sigmf" else WATTS)
    np.testing.assert_array_equal(
        back.times(), np.arange(COUNT + 1) if kind == "sigmf" else times_s
    )


def test_several_traces_go_to_a_folder(cli, corpus, tmp_path):
    assert "name a folder" in cli.refuses("export", corpus, "-o", tmp_path / "one.csv")
    cli("export", tmp_path / "capture.dat", "-o", tmp_path / "out")
    assert [ref.meta.device for ref in find_traces([tmp_path / "out"])] == ["0", "1"]
    exported = tmp_path / "out" / "capture-GPU-0.csv"
    assert "over itself" in cli.refuses("export", exported, "-o", exported)
    description = tmp_path / "out" / "capture-GPU-0.csv.tracecap.json"
    description.write_text(json.dumps({**json.loads(description.read_text()), "format_version": 2}))
    assert "newer release" in cli.refuses("info", exported)
