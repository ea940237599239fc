import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import tracecap
from tracecap import InputError, TracecapError, TracecapWarning

SERVING = {"workload": "mistral7b_serve@rate_hz=4", "rate_hz": 4000, "jobs": 1}
SPAN = {"start": datetime(2026, 1, 1, tzinfo=UTC), "end": "2026-01-01T00:00:20Z"}
DECLARED = {
    "operator": 'A "quoted" name',
    "devices": ["twin-gpu-0"],
    "span": [{**SPAN, "permitted": ["inference"]}],
}


@pytest.fixture(scope="module")
def profile():
    with pytest.warns(TracecapWarning, match="pass `model=`"):
        return tracecap.enroll(tracecap.simulate(**SERVING, duration_s=15, captures=10), jobs=1)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    tracecap.simulate(**SERVING, duration_s=20, seed=1, output=folder)
    return folder


def test_python_and_the_command_agree_and_so_do_traces_and_files(profile, recorded, tmp_path, cli):
    bundle, key = tmp_path / "bundle", tmp_path / "auditor.key"
    terms = {"profile": profile, "rehearsal": True, "jobs": 1}
    result = tracecap.audit(DECLARED, recorded, **terms, output=bundle, key=key, new_key=True)
    assert (result.verdict, result.reason_codes) == (
        "consistent",
        ("nothing_found", "sensitivity_unmeasured"),
    )
    assert tracecap.audit(DECLARED, tracecap.read(recorded), **terms).devices == result.devices
    files = (bundle / "declaration.toml", recorded, "--profile", bundle / "profile.safetensors")
    assert cli.json("audit", *files, "--rehearsal") == json.loads(result.model_dump_json())

    public = key.with_suffix(".pub")
    verified = tracecap.verify(bundle, public, evidence=recorded, recompute=True, jobs=1)
    assert (verified["operator"], verified["policy"]) == (DECLARED["operator"], result.policy)
    (bundle / "windows.csv").write_text("")
    with pytest.raises(TracecapError) as raised:
        tracecap.verify(bundle, public)
    assert raised.value.exit_code == 5


def test_misuse_gets_its_remedy_in_pythons_terms(profile, recorded, tmp_path):
    traces, signed = tracecap.read(recorded), {"output": tmp_path / "bundle", "key": "a.key"}
    for arguments, options, remedy in (
        ((DECLARED, recorded), {}, "pass `model=`"),
        ((traces, DECLARED), {}, "a declaration's path"),
        (({"operator": "x"}, recorded), {}, "missing key 'devices'"),
        ((DECLARED, [[1.0, 2.0]]), {}, "use Trace"),
        ((DECLARED, recorded), {"model": profile}, "`model=`"),
        ((DECLARED, recorded), {"profile": "missing"}, "missing"),
        ((DECLARED, recorded), {"profiel": profile}, "unknown argument"),
        ((DECLARED, recorded), {"output": tmp_path}, "`key=`"),
        ((DECLARED, traces), signed, "paths"),
    ):
        with pytest.raises(InputError, match=remedy):
            tracecap.audit(*arguments, **options)


def test_the_function_audit_outlives_the_import_of_its_package():
    script = (
        "import sys, tracecap; assert 'numpy' not in sys.modules; import tracecap.audit.plan;"
        "assert tracecap.audit.__name__ == 'audit'; print(*dir(tracecap))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    names = "simulate enroll audit verify harden window_features Model Classification __version__"
    assert set(names.split()) <= set(run.stdout.split())
