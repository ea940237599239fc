from collections import Counter

import pytest
from distributed import LocalCluster

from tracecap.campaigns import load_campaign
from tracecap.config import setups_folder
from tracecap.datasets.store.trace_file import open_trace_file
from tracecap.twin import load_twin_rig
from tracecap.workloads import check_fits

CAMPAIGN = """
duration_s = 0.2
captures = 2

[[group]]
workloads = ["qwen4b_inference", "qwen4b_training_lora"]
options = { batch = [2, 4] }

[[group]]
workloads = "other_sort"
captures = 1
"""
QUICK = ("--duration", 0.2, "--capture-rate", 20000)


@pytest.fixture
def campaign(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(CAMPAIGN)
    return path


def digests(folder):
    return {path.name: open_trace_file(path).digest for path in folder.iterdir()}


def test_the_paper_campaign_has_the_papers_930_traces_and_fits_its_gpu():
    plan = load_campaign("paper").plan()
    labels = Counter(capture.workload.label for capture in plan)
    assert labels == {"inference": 170, "training": 510, "non_ai": 250}
    assert len({capture.name for capture in plan}) == 930
    extended = load_campaign("extended").plan()
    assert extended[:930] == plan
    assert {"decode", "serve", "ddp"} <= {capture.workload.mode for capture in extended}
    for workload in {capture.workload for capture in extended}:
        check_fits(workload, load_twin_rig("twin-h200").gpu.memory_gb * 1e9, "the H200")


def test_a_campaign_gives_labelled_traces_and_rerunning_adds_none(cli, campaign, tmp_path):
    corpus = tmp_path / "corpus"
    first = cli.json("simulate", "--campaign", campaign, "-o", corpus)
    assert (first["written"], first["kept"]) == (9, 0)
    before = digests(corpus)
    metas = [open_trace_file(path).trace(0).meta for path in sorted(corpus.iterdir())]
    assert Counter(meta.label for meta in metas) == {"inference": 4, "training": 4, "non_ai": 1}
    assert {(meta.origin, meta.rig, meta.coupling) for meta in metas} == {
        ("simulated", "twin-h200", "ac")
    }
    assert len({meta.run for meta in metas}) == len({meta.start for meta in metas}) == 9
    assert all(meta.phases and meta.groups["mode"] for meta in metas)

    lost, damaged, *_ = corpus.iterdir()
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:500])
    assert "damaged" in cli("simulate", "--campaign", campaign, "-o", corpus).stderr
    assert digests(corpus) == before
    assert cli.json("simulate", "--campaign", campaign, "-o", corpus)["written"] == 0
    assert cli.json("simulate", "--campaign", campaign, "--seed", 1, "-o", corpus)["written"] == 9


def test_workers_write_the_same_files(cli, campaign, tmp_path):
    for jobs in (1, 2):
        cli("simulate", "--campaign", campaign, "--jobs", jobs, "-o", tmp_path / str(jobs))
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=3, **local) as cluster:
        options = ("--scheduler", cluster.scheduler_address, "-o", tmp_path / "dask")
        cli("simulate", "--campaign", campaign, *options)
    assert digests(tmp_path / "1") == digests(tmp_path / "2") == digests(tmp_path / "dask")


@pytest.mark.parametrize("path", sorted(setups_folder().glob("twin-*.toml")), ids=lambda p: p.stem)
def test_every_twin_rig_records_at_its_own_rate(cli, path, tmp_path):
    arguments = ("--workload", "other_matmul_bf16", "--setup", path.stem, "--duration", 0.5)
    cli("simulate", *arguments, "-o", tmp_path)
    (trace,) = open_trace_file(next(tmp_path.iterdir())).traces
    rig = load_twin_rig(path)
    assert trace.rate_hz == rig.sensors[rig.sensor].rate_hz
    assert trace.duration_s == pytest.approx(0.5)
    assert trace.meta.sensor == ("telemetry" if rig.sensor == "nvml" else "external")
    assert trace.values().std() > 0


def test_a_users_rig_changes_only_the_keys_it_names(cli, tmp_path):
    rig = tmp_path / "capped.toml"
    rig.write_text('driver = "twin"\nbase = "twin-h200-meter"\n[gpu]\npower_limit_w = 350\n')
    cli("simulate", "--workload", "other_matmul_bf16", "--setup", rig, "-o", tmp_path / "corpus")
    (trace,) = open_trace_file(next((tmp_path / "corpus").iterdir())).traces
    assert trace.meta.rig == "capped"
    assert trace.values().mean() == pytest.approx(350, rel=0.1)


def test_a_rig_with_variety_draws_a_bench_for_each_capture_within_its_range(cli, tmp_path):
    rig = tmp_path / "any.toml"
    rig.write_text('driver = "twin"\nbase = "twin-h200-meter"\n[variety.gpu]\npower_limit_w = 1.4')
    options = ("--workload", "other_matmul_bf16", "--captures", 12, "--duration", 0.3, "--jobs", 1)
    cli("simulate", *options, "--setup", rig, "-o", tmp_path / "c")
    drawn_w = [open_trace_file(each).traces[0].values().mean() for each in tmp_path.glob("c/*")]
    assert 0.9 * 600 / 1.4 < min(drawn_w) < 520 < 680 < max(drawn_w) < 1.1 * 600 * 1.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--workload", "lama8b_inference"), "did you mean 'llama8b'"),
        (("--campaign", "papre"), "did you mean 'paper'"),
        (("--setup", "twin-h300"), "did you mean"),
        (("--setup", "nvml"), "twin-h200"),
        (("--workload", "qwen14b_training_full_bs64"), "but the H200 NVL has"),
        (("--capture-rate", 1e7, "--duration", 1e7), "GB free"),
        (("--capture-rate", 2e7), "out of range"),
        (("--workload", "other_idle", "--duration", 1e-9), "at least one sample"),
        (("--workload", "other_idle", "--start", "2026-01-01T00:00"), "expected a time"),
        (("--workload", "other_idle", "--campaign", "paper"), "only one of"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(cli, arguments, message, tmp_path):
    assert message in cli.refuses("simulate", *arguments, "-o", tmp_path / "corpus")
    assert not (tmp_path / "corpus").exists()


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("--campaign", CAMPAIGN.replace("captures = 2", "capture = 2"), "did you mean 'captures'"),
        ("--campaign", CAMPAIGN.replace("batch", "bach"), "did you mean 'batch'"),
        ("--campaign", CAMPAIGN.replace("other_sort", "other_srot"), "group 2: unknown"),
        ("--campaign", "format_version = 2\n" + CAMPAIGN, "upgrade tracecap"),
        ("--campaign", "", "missing key 'group'"),
        ("--setup", 'driver = "twin"\nbase = "twin-h200"\n[gpu]\nidle = 3', "'idle_w'"),
        ("--setup", 'driver = "twin"\nbase = "mine.toml"', "in a circle"),
        ("--setup", 'driver = "twin"\nbase = "twin-h200"\n[variety.gpu]\nname = 2', "gpu.name"),
        ("--setup", 'driver = "twin"\nbase = "twin-h200"\n[variety.gpu]\ntail_fill = 3', "tail_f"),
    ],
)
def test_bad_files_are_explained(cli, option, text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    assert message in cli.refuses(
        "simulate", option, tmp_path / "mine.toml", "-o", tmp_path / "out"
    )


def test_a_campaign_may_skip_what_does_not_fit(cli, tmp_path):
    campaign = tmp_path / "mine.toml"
    groups = '[[group]]\nworkloads = ["qwen14b_training_full_bs64", "other_idle"]'
    campaign.write_text(f'too_large = "skip"\n{groups}')
    result = cli("simulate", "--campaign", campaign, *QUICK, "-o", tmp_path / "corpus")
    assert "left out 1" in result.stderr
    assert len(digests(tmp_path / "corpus")) == 1
