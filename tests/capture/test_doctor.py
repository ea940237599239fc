import json
import socket

import numpy as np
import pytest


def examine(cli, *arguments, code=0):
    report = json.loads(cli("doctor", *arguments, "--json", code=code).stdout)
    assert report["ok"] == (code == 0)
    assert all(check["fix"] for check in report["checks"] if check["status"] != "ok")
    return {check["name"]: check for check in report["checks"]}


def statuses(checks):
    return {name: check["status"] for name, check in checks.items()}


@pytest.fixture
def calm(bench, nvml):
    """A scope on a smooth signal, where the usual one is all noise."""

    def start(*arguments, gain=1.0, **options):
        b = bench(*arguments, duration_s=0.5, **options)
        b.scope.feed.record = lambda rate_hz, points: (
            lambda _, first, count: gain * np.sin(np.arange(first, first + count) * 40 / rate_hz)
        )
        return b

    return start


def test_a_sound_bench_passes_every_check(cli, calm):
    checks = examine(cli, "--setup", calm().rig)
    names = ["connection", "identity", "depth", "range", "noise floor", "gpu"]
    assert statuses(checks) == dict.fromkeys(names, "ok")
    assert "simulated" in checks["identity"]["found"]
    assert "instant power, updated every" in checks["gpu"]["found"]


@pytest.mark.parametrize(
    ("options", "arguments", "name", "status", "fix"),
    [
        ({"faults": ["clip"]}, (), "range", "failed", "try range = "),
        ({"faults": ["flat"]}, (), "range", "failed", "probe's power"),
        ({"gain": 0.03}, (), "range", "warning", "try range = "),
        ({"faults": ["hum"], "gain": 0.1}, (), "noise floor", "warning", "mains"),
        ({}, ("--capture-rate", 1e9), "depth", "failed", "--capture-rate"),
    ],
)
def test_each_fault_comes_with_its_fix(cli, calm, nvml, options, arguments, name, status, fix):
    nvml(init=9)
    code = 2 if status == "failed" else 0
    checks = examine(cli, "--setup", calm(**options).rig, *arguments, code=code)
    assert (checks[name]["status"], checks["gpu"]["status"]) == (status, "warning")
    assert fix in checks[name]["fix"]


def test_a_noisy_input_is_reported(cli, bench, nvml):
    nvml(init=9)
    assert statuses(examine(cli, "--setup", bench().rig))["noise floor"] == "warning"


def test_a_wrong_model_and_a_wrong_address_are_told_apart(cli, calm, nvml):
    nvml(init=9)
    checks = examine(cli, "--setup", "siglent", "--resource", calm().resource, code=2)
    assert (checks["connection"]["status"], checks["identity"]["fix"]) == (
        "ok",
        "try --setup rigol",
    )
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"TCPIP::127.0.0.1::{unused.getsockname()[1]}::SOCKET"
        assert "can't connect" in cli.refuses("doctor", "--setup", "siglent", "--resource", address)


def test_rigs_with_no_scope(cli, nvml):
    assert set(statuses(examine(cli, "--setup", "twin-h200-meter")).values()) == {"ok"}
    assert statuses(examine(cli, "--setup", "nvml"))["gpu"] == "ok"
    nvml(init=12)
    assert "install the NVIDIA driver" in cli.refuses("doctor", "--setup", "nvml")


def test_it_searches_only_when_asked(cli, nvml, monkeypatch):
    nvml(init=9)
    assert "pass --resource" in cli.refuses("doctor", "--setup", "rigol")
    monkeypatch.setattr(
        "pyvisa.ResourceManager.list_resources", lambda *_: ("USB::1::2::3::INSTR",)
    )
    assert cli("doctor", "--setup", "rigol", "--search").stdout == "USB::1::2::3::INSTR\n"
