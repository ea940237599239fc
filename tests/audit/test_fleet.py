import shutil

import h5py
import pytest

from tests.audit.cluster import losing_a_worker
from tracecap.datasets.store.trace_file import write_traces

DEVICES = [f"gpu-{index}" for index in range(8)]


@pytest.fixture(scope="module")
def fleet(new_case, site):
    case = new_case().declare(60, DEVICES)
    for device in DEVICES:
        workload = site.training if device == "gpu-5" else site.serving
        trace = site.record((workload, 60), seed=device, device=device)
        write_traces(case.traces / f"{device}.h5", [trace])
    return case


@pytest.fixture(scope="module")
def alone(fleet):
    return fleet.audit("violation")


def verdicts(result):
    return {each["device"]: each["verdict"] for each in result["devices"]}


def test_the_device_that_trains_comes_first(alone):
    first = alone["devices"][0]
    assert verdicts(alone) == {**dict.fromkeys(DEVICES, "consistent"), "gpu-5": "violation"}
    assert first["device"] == "gpu-5"
    chance = min(each["false_alarm_chance"] for each in first["episodes"])
    assert first["false_discovery_rate"] == chance <= 0.05


def test_a_corrupt_or_missing_trace_makes_only_its_device_inconclusive(fleet, alone, case):
    shutil.copytree(fleet.traces, case.declare(60, DEVICES).traces)
    (case.traces / "gpu-1.h5").write_bytes((case.traces / "gpu-1.h5").read_bytes()[:5000])
    with h5py.File(case.traces / "gpu-2.h5", "r+") as file:
        file["channels/0/samples"][100] += 1
    (case.traces / "gpu-3.h5").unlink()
    result = case.audit("violation")
    assert verdicts(result) == verdicts(alone) | dict.fromkeys(DEVICES[1:4], "inconclusive")
    assert {each["device"] for each in result["remarks"] if each["kind"] == "unreadable"} == {
        "gpu-1",
        "gpu-2",
    }


def test_a_corrupt_trace_of_no_known_device_keeps_the_audit_from_clearing(case, site):
    traces = [site.record((site.serving, 6), seed=each, device=each) for each in DEVICES[:2]]
    case.store(*traces).declare(6, DEVICES[:2])
    (case.traces / "stray.h5").write_bytes((case.traces / "0.h5").read_bytes()[:5000])
    assert set(verdicts(case.audit("inconclusive")).values()) == {"consistent"}


def test_a_cluster_that_loses_a_worker_gives_the_same_result(fleet, alone):
    with losing_a_worker(after_tasks=1) as (address, lost):
        assert fleet.audit("violation", "--scheduler", address) == alone
        assert lost()
