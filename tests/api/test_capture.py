import pytest

from tracecap.api.capture import capture, check_bench, emulate
from tracecap.api.workloads import describe_workload, list_workloads, run_workload
from tracecap.config import setups_folder
from tracecap.datasets.store.trace_file import open_trace_file
from tracecap.errors import InputError, TracecapError, TracecapWarning

QUICK = {"rate_hz": 1e5, "duration_s": 0.1}


def test_an_emulated_scope_is_checked_and_recorded(tmp_path):
    shares = []
    with emulate("rigol", speed=20) as scope:
        report = check_bench("rigol", resource=scope.resource, **QUICK)
        summary = capture(
            setup="rigol",
            resource=scope.resource,
            output=tmp_path,
            label="training",
            on_progress=shares.append,
            **QUICK,
        )
    assert report.ok
    assert any(scope.model in check.found for check in report.checks)
    (row,) = summary.traces
    meta = open_trace_file(row["path"]).trace(0).meta
    assert (meta.origin, meta.label, shares[-1]) == ("simulated", "training", pytest.approx(1))


def test_a_failed_check_is_reported_and_not_raised():
    report = check_bench("twin-h200", rate_hz=2e7, duration_s=0.1)
    assert not report.ok
    assert [check.name for check in report.checks if check.status == "failed"] == ["depth"]


def test_a_campaign_resumes_and_leaves_only_traces(tmp_path):
    campaign, corpus = tmp_path / "mine.toml", tmp_path / "corpus"
    campaign.write_text('[[group]]\nworkloads = "other_sort"')
    options = {"setup": "twin-h200", "campaign": campaign, "output": corpus, **QUICK}
    first, second = capture(**options), capture(**options, captures=2)
    assert (first.kept, second.kept) == (0, 1)
    assert set(corpus.iterdir()) == {row["path"] for row in first.traces + second.traces}


def test_what_was_recorded_is_reported_before_an_error(tmp_path):
    ended = []
    with pytest.warns(TracecapWarning), pytest.raises(TracecapError, match="is kept"):
        capture("sh -c 'exit 3'", setup="twin-h200", output=tmp_path, on_end=ended.append)
    assert [row["path"] for row in ended[0].traces] == list(tmp_path.glob("*.h5")) != []


def test_the_twin_is_known_in_any_letter_case(cli, tmp_path):
    rig = tmp_path / "mine.toml"
    rig.write_text(f"DRIVER = 'Twin'\nbase = '{setups_folder() / 'twin-h200.toml'}'")
    (row,) = capture(setup=rig, workload="other_sort", output=tmp_path, **QUICK).traces
    simulated = cli.json("simulate", "--setup", rig, "--workload", "other_idle", "-o", tmp_path)
    assert row["rig"] == simulated["rig"] == "mine"


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ({"command": "true", "workload": "other_sort"}, "only one of `campaign=`"),
        ({"command": "echo 'open"}, "give it as a list"),
        ({"workload": []}, "`workload=` is empty"),
        ({"workload": "other_sort", "label": "training"}, "for your own work"),
        ({"tiny": True}, "`tiny=True` goes with"),
        ({"setup": "rigol"}, "pass `resource=`"),
    ],
)
def test_misuse_is_refused_with_the_remedy(arguments, remedy, tmp_path):
    with pytest.raises(InputError, match=remedy):
        capture(**{"setup": "twin-h200", "output": tmp_path, **arguments})


def test_workloads_are_listed_described_and_run(cli):
    (row,) = list_workloads("other_idle")
    assert row.items() <= describe_workload(row["name"]).items()
    devices = []
    result = run_workload("idle", duration_s=0.01, torch_device="cpu", on_ready=devices.append)
    assert devices == [result["device"]] == ["cpu"]
    formerly = cli.json("workloads", "run", "idle", "--device", "cpu", "--duration", 0.01)
    assert formerly.keys() == result.keys()
