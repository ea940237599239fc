"""Tables of features as the input of `train`, `evaluate` and `classify`."""

import csv

import numpy as np
import pytest

import tracecap
from tracecap import Trace, TraceMeta
from tracecap.errors import InputError, TracecapWarning
from tracecap.trace import Phase

pytestmark = pytest.mark.usefixtures("few_trees")

NAMES = {
    "{}_inference_bs8_seq512": 0,
    "{}_training_full_bs8_seq512": 10,
    "{}_advthrottle_bs8_seq512": 11,
    "{}_advdilute_bs8_seq512": 12,
}


def written(path, rows, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.fixture
def rows():
    """Two of these families are not in the catalogue."""
    noise = np.random.default_rng(0).normal
    return [["label", "capture", "bench", "height", "width"]] + [
        [name.format(family), take, at, round(noise(height, 0.3), 3), round(noise(), 3)]
        for at, family in enumerate(["llama8b", "phi4", "new1b", "new2b"])
        for name, height in NAMES.items()
        for take in range(2)
    ]


def logs():
    """Training begins late, so its first windows are not fitted on."""
    noise = np.random.default_rng(0).normal
    for at in range(8):
        label, swing_w = (("training", 40), ("inference", 8))[at % 2]
        marks = (Phase(name="train", start_s=50, end_s=90),) * (label == "training")
        meta = TraceMeta(origin="measured", rate_hz=1, unit="W", label=label, phases=marks)
        named = meta.updated(family=f"={at // 2}", groups={"lab": f"lab{at // 4}"})
        yield Trace(noise(300, swing_w, 90).round(2), named, source=f"log{at}")


@pytest.mark.parametrize("feature_set", ["mechanism", "telemetry-mechanism"])
def test_a_written_table_gives_what_its_traces_give(corpus, tmp_path, feature_set):
    if feature_set == "mechanism":
        traces, options, hold_out = sorted(corpus.glob("*-0.h5")), {"window_s": 1}, "mode"
        traces = [path for path in traces if "other" not in path.name or "matmul" in path.name]
    else:
        traces, options, hold_out = list(logs()), {}, "lab"
    table = tmp_path / "features.csv"
    windows = tracecap.window_features(traces, feature_set=feature_set, output=table, **options)
    assert len(windows) > 2 * len(traces)
    of_traces, of_table = tracecap.train(traces, **options), tracecap.train(table, table=True)
    assert of_table.summary() == of_traces.summary()
    expected = [each.summary() for each in tracecap.classify(traces, of_traces)]
    assert [each.summary() for each in tracecap.classify(table, of_traces, table=True)] == expected
    assert [each.summary() for each in tracecap.classify(traces, of_table)] == expected
    if hold_out == "lab":
        found = tracecap.evaluate(table, table=True, hold_out=hold_out)
        assert found == tracecap.evaluate(traces, hold_out=hold_out)


def test_features_at_another_rate_or_of_another_set_are_refused(cli, corpus, model_path, tmp_path):
    def refusal(*flags):
        cli("features", next(corpus.glob("*.h5")), *flags, "-o", tmp_path / "f.csv")
        return cli.refuses("classify", "--table", tmp_path / "f.csv", "--model", model_path)

    assert "--features mechanism" in refusal()
    assert "--analysis-rate 12500" in refusal("--set", "mechanism", "--analysis-rate", 5000)
    assert "pass --table" in cli.refuses("classify", tmp_path / "f.csv", "--model", model_path)
    assert "--window 2.5" in refusal("--set", "mechanism", "--window", 1)


def test_own_columns_make_a_model_of_tables_only(cli, corpus, rows, tmp_path):
    table, model = written(tmp_path / "t.csv", rows), tmp_path / "model"
    fitted = cli.json("train", "--table", table, "-o", model)
    assert fitted["analysis"]["columns"] == ["bench", "height", "width"]
    assert "rate_hz" not in fitted["analysis"]
    assert fitted["origins"] == ["unknown"]
    assert fitted["families"] == ["llama8b", "new1b", "new2b", "phi4"]
    assert fitted["strategies"] == ["dilute", "throttle"]
    assert "table's own columns" in cli.refuses("classify", corpus, "--model", model)
    assert "no evidence in an audit" in cli.refuses(
        "enroll", corpus, "--model", model, "-o", tmp_path / "profile"
    )

    new = [["Width", "note", "Height", "bench", "label"], ["0,1", "x", "11,5", 1, "?"]]
    new += [["0,1", "", "", 1, ""], ["2.5e-1", "y", "0,1", 2, ""], ["0,1", "x", "11,5", 1, "?"]]
    asked = (
        "classify",
        "--table",
        written(tmp_path / "n.csv", new, delimiter=";"),
        "--model",
        model,
    )
    found = cli.json(*asked)["traces"]
    assert [each["label"] for each in found] == ["training", "unknown", "inference", "training"]
    assert (found[1]["reason"], found[1]["origin"]) == ("it lacks height", "unknown")
    assert "n.csv, line 3" in cli(*asked, "--explain", "--report", tmp_path / "r.html").output
    assert "32 traces of unknown origin" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("hold_out", ["bench", "strategy"])
def test_a_column_that_is_held_out_is_no_feature(cli, rows, tmp_path, hold_out):
    table, report = written(tmp_path / "t.csv", rows), tmp_path / "r.html"
    found = cli.json("evaluate", "--table", table, "--hold-out", hold_out, "--report", report)
    assert hold_out not in found["analysis"]["columns"]
    assert found["accuracy"] == 1
    assert "columns of a table" in report.read_text()


def test_rows_that_would_mislead_a_fit_are_left_out_aloud(rows, tmp_path):
    rows[2][4], rows[3][0] = "n/a", ""
    with pytest.warns(TracecapWarning) as caught:
        model = tracecap.train(written(tmp_path / "t.csv", [*rows, rows[5]]), table=True)
    assert model.summary()["traces"] == 30
    blank, unlabelled, repeated = (str(each.message) for each in caught)
    assert all(part in blank for part in ("blanks", "line 3", "width"))
    assert "no label" in unlabelled
    assert "line 34" in repeated


@pytest.mark.parametrize(
    ("row", "column", "cell", "message"),
    [
        (4, 3, "1.2.3", "line 5: height is '1.2.3'"),
        (4, 3, "inf", "line 5: height is 'inf'"),
        (4, 3, "1,234", "line 5: height is '1,234'"),
        (4, 0, "traning", "line 5: label is 'traning'"),
        (0, 4, "Height", "two columns called 'height'"),
        (0, 0, "kind", "no `label` column"),
    ],
)
def test_a_bad_cell_is_named(rows, tmp_path, row, column, cell, message):
    rows[row][column] = cell
    with pytest.raises(InputError, match=message):
        tracecap.train(written(tmp_path / "t.csv", rows), table=True)


def test_the_papers_real_rows_are_evaluated_by_family(cli, data_dir, tmp_path):
    table = data_dir / "h200_modes.csv"
    found = cli.json("evaluate", "--table", table, "--report", tmp_path / "r.html")
    assert (found["traces"], len(found["groups"]), found["origin"]) == (97, 34, "unknown")
    assert found["analysis"]["feature_set"] == "statistics"
    assert found["training_recall"] > 0.9
    partial = data_dir / "h200_statistics.csv"
    assert "lacks 9 of the 25 columns" in cli.refuses("classify", "--table", partial)
    fitted = cli("train", "--table", partial, "-o", tmp_path / "model")
    assert "left out 5 traces with blanks" in fitted.stderr
    assert "44 traces of unknown origin by 16 columns" in fitted.stdout
