"""Writes a release's flags, exported names and JSON keys, for test_interface.py to hold it to.

    python scripts/snapshot_interface.py tests/compatibility/vN

Run it with the release that is to be pinned, after write_fixtures.sh. It replaces nothing.
"""

import gzip
import inspect
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import click
from click.testing import CliRunner

import tracecap
from tracecap.cli import main

NVML = "--setup twin-h200-nvml"
NONCE = "--nonce 5f0c9a1e77d2b340"
TINY_SEARCH = "--family qwen4b --trials 2 --captures 1"
WORK = (
    "--workload qwen?b_inference_bs8_seq512 --workload qwen?b_training_full_bs8_seq512 "
    "--workload other_matmul_bf16 --workload other_cufft_c2c"
)
# These run first and in order, in a copy of the fixtures. Each of MODES needs only them.
SETUP = [
    f"simulate {WORK} --rate 2000 --captures 2 -o corpus --jobs 1",
    "evade --family qwen4b --family qwen8b --strategy dilute --strategy throttle --rate 2000 "
    "--captures 1 -o evasions --jobs 1",
    f"challenge run {NONCE} {NVML} -o challenge.h5",
    "keygen -o new",
    "capture --setup twin-h200 --rate 4000 --duration 0.2 --sign new.key -o captured",
]
FLEET = "fleet/bundle/declaration.toml fleet/evidence --rehearsal"
MODES = [
    "adapt corpus --model violation/bundle/model.safetensors -o adapted.model --curve curve.png "
    "--jobs 1",
    f"audit {FLEET} --model fleet/bundle/model.safetensors "
    "--profile fleet/bundle/profile.safetensors --jobs 1",
    f"challenge find challenge.h5 {NONCE}",
    f"challenge run {NONCE} --device cpu --duration 0.64 --step 0.01",
    "classify probe.h5 --model probe-ensemble.model --jobs 1",
    "classify probe.h5 --model probe-ensemble+rescue.model --explain --jobs 1",
    "classify nvml.h5 --model nvml-ensemble.model --explain --jobs 1",
    "crosscheck features/gappy-meter.h5 nvml.h5",
    "demo -o demo-run",
    "doctor --setup twin-h200 --rate 4000 --duration 0.2",
    "enroll corpus --permitted inference --permitted training --permitted non_ai -o all.profile "
    "--jobs 1",
    "evade --from corpus --strategy throttle -o derived --jobs 1",
    f"evade --search --model violation/bundle/model.safetensors {TINY_SEARCH} -o found --jobs 1",
    "evaluate corpus --jobs 1",
    "evaluate corpus evasions --hold-out strategy --classifier paper --jobs 1",
    "exclude features/gappy-nvml.h5 --reason test",
    "export probe.h5 -o probe.npy",
    "features probe.h5 -o table.csv --jobs 1",
    f"harden corpus evasions --rounds 1 {TINY_SEARCH} --classifier paper -o hard.model --jobs 1",
    "import power.csv probe.h5.json --timezone UTC -o imported --jobs 1",
    "info probe.h5",
    "info power.csv --timezone UTC",
    "info amended",
    "info amended/log-954a1079f7d0.h5",
    "info corpus",
    "info damaged",
    "info probe-ensemble.model",
    "info screened.profile",
    "relabel features/uneven-nvml.h5 --label inference --reason test",
    "train corpus --classifier paper -o new.model --jobs 1",
    "verify bundle --key auditor.pub --evidence recorded --recompute --jobs 1",
    "verify recorded --key auditor.pub",
    "watch watch/declaration.toml --profile watch/serving.profile --follow power.csv "
    "--timezone UTC --key new.key -o watched",
    "workloads list llama8b_*",
    "workloads run other_matmul_bf16 --tiny --device cpu --duration 0.1",
    "workloads show llama8b_training_lora",
    "workloads show other_cufft_c2c",
]
ATTRIBUTES = {
    "Trace": "meta samples times_s source rate_hz duration_s values times blocks with_meta",
    "TraceMeta": "updated",
    "PowerFeatures": "fit transform get_feature_names_out",
    "PaperForest": "fit predict predict_proba",
    "TreeEnsemble": "fit predict predict_proba",
    "SpectrogramNetwork": "fit predict predict_proba",
}


def flags(command, words=()):
    """For each command, a sample value for each spelling of each flag, or None for a switch."""
    found = {}
    for option in command.get_params(click.Context(command, **main.context_settings)):
        if isinstance(option, click.Option):
            spellings = [*option.opts, *option.secondary_opts]
            found |= dict.fromkeys(spellings, None if option.is_flag else "1")
    yield " ".join(words), dict(sorted(found.items()))
    for name, each in sorted(getattr(command, "commands", {}).items()):
        yield from flags(each, (*words, name))


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def exports():
    """For each name and documented attribute, its parameters if it has any."""
    found = {}
    for name in sorted([*tracecap.__all__, "SpectrogramNetwork"]):
        value = getattr(tracecap, name)
        is_error = isinstance(value, type) and issubclass(value, Exception)
        found[name] = [] if is_error else parameters(value)
        for attribute in ATTRIBUTES.get(name, "").split():
            if inspect.isfunction(method := getattr(value, attribute, None)):
                found[f"{name}.{attribute}"] = parameters(method)
    return found


def key_paths(document, above=""):
    if isinstance(document, dict):
        for key, value in document.items():
            yield f"{above}.{key}"
            yield from key_paths(value, f"{above}.{key}")
    elif isinstance(document, list):
        for value in document:
            yield from key_paths(value, f"{above}[]")


def working_copy(kept, folder):
    shutil.copytree(kept, folder)
    (folder / "power.csv").write_bytes(gzip.decompress((kept / "watch/power.csv.gz").read_bytes()))
    shutil.copytree(kept / "amended", folder / "damaged")
    (folder / "damaged/cut.h5").write_bytes((kept / "probe.h5").read_bytes()[:1000])
    return folder


def printed(line):
    result = CliRunner().invoke(main, [*shlex.split(line), "--json"], catch_exceptions=False)
    assert result.stdout, result.stderr
    keys = sorted(set(key_paths(json.loads(result.stdout))))
    return {"exit_code": result.exit_code, "keys": keys}


if __name__ == "__main__":
    kept = Path(sys.argv[1]).resolve()
    snapshot = {"flags": dict(flags(main)), "all": tracecap.__all__, "exports": exports()}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(working_copy(kept, Path(scratch, "kept")))
        snapshot["setup"] = {line: printed(line) for line in SETUP}
        snapshot["modes"] = {line: printed(line) for line in MODES}
        os.chdir(kept)
    with (kept / "interface.json").open("x") as file:
        file.write(json.dumps(snapshot, indent=1) + "\n")
