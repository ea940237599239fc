"""A smoke test on real eight-GPU logs. One enrolled run supports no false-alarm claim."""

import pytest

GPUS = [str(index) for index in range(8)]


@pytest.fixture(scope="module")
def audit(data_dir, tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("nodes")

    def declare(name, devices):
        log, path = data_dir / "nodes" / f"dcgm_8xh100_{name}.csv.gz", folder / "d.toml"
        path.write_text(cli("declare", log).stdout + f"devices = {devices}\n")
        return log, path

    log, part = declare("i4", GPUS[:4])
    cli("enroll", log, "--within", part, "-o", folder / "profile", "--jobs", 1)

    def run(name, devices, code):
        log, path = declare(name, devices)
        return cli.json("audit", path, log, "--profile", folder / "profile", code=code)

    return run


@pytest.mark.parametrize(
    ("name", "audited", "flagged"),
    [("i4", GPUS[4:], []), ("b1", GPUS, []), ("t3", GPUS, GPUS), ("e2", GPUS, GPUS[4:])],
)
def test_training_is_flagged_and_inference_and_idling_are_not(audit, name, audited, flagged):
    result = audit(name, audited, code=4 if flagged else 0)
    assert sorted(each["device"] for each in result["devices"] if each["flagged"]) == flagged
    assert result["telemetry_only"]
    assert any("no false-alarm claim" in note for note in result["notes"])
