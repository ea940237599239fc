"""The paper's dataset, as a stand-in with the same layout."""

import json
import shutil

import numpy as np
import pytest

from tests.datasets import files
from tracecap.datasets.paper import RATE_HZ
from tracecap.datasets.sources import find_traces

GENUINE, ADVERSARIAL = "corpus_wide_10MSs_5s/power", "adversarial_10MSs_5s/power"
FOLDERS = {
    f"{GENUINE}/llama8b_inference_bs8_seq512": ("inference", "llama8b", None, "forward"),
    f"{GENUINE}/phi4_training_full_bs2_seq512": ("training", "phi4", None, "full"),
    f"{GENUINE}/phi4_training_accum4_bs2_seq512": ("training", "phi4", None, "accum"),
    f"{GENUINE}/yi9b_training_lora_bs4_seq512": ("training", "yi9b", None, "lora"),
    f"{GENUINE}/other_matmul_bf16": ("non_ai", "matmul_bf16", None, "non_ai"),
    f"{ADVERSARIAL}/yi9b_advlora_dilute_bs4_seq512": ("training", "yi9b", "lora_dilute", "evasion"),
}
TIMES_S = np.arange(100_000) / RATE_HZ
CAPTURE = "shard_000000/capture_000000000"


def in_band(times_s):
    return 0.5 + 0.25 * np.sin(2 * np.pi * 3000 * times_s)


@pytest.fixture
def download(save, tmp_path):
    for number, folder in enumerate(FOLDERS, 1):
        signal = in_band(TIMES_S) + 0.02 * number * np.sin(2 * np.pi * 190e3 * TIMES_S)
        save(files.npy(signal.astype("f2")), f"hub/{folder}/channels/power/{CAPTURE}.npy")
        record = {"channels": {"power": {"sample_rate_hz": RATE_HZ, "shape": [len(TIMES_S)]}}}
        save(json.dumps(record), f"hub/{folder}/records/{CAPTURE}.json")
    save("lock", "hub/.cache/huggingface/download/x.lock")
    save("# Dataset card", "hub/README.md")
    save("label,count\nother_idle,10\n", "hub/metadata.csv")
    return tmp_path / "hub"


def test_folder_names_become_labels(cli, download, tmp_path):
    cli("import", download, "-o", tmp_path / "corpus")
    metas = [ref.meta for ref in find_traces([tmp_path / "corpus"])]
    found = [(meta.label, meta.family, meta.strategy, meta.groups["mode"]) for meta in metas]
    assert sorted(found, key=str) == sorted(FOLDERS.values(), key=str)
    assert {(m.rig, m.coupling, m.origin) for m in metas} == {("picoscope-h200", "ac", "measured")}


def test_a_partial_download_falls_back_on_the_papers_rate(cli, download):
    store = download / next(iter(FOLDERS))
    shutil.rmtree(store / "records")
    result = cli("info", store / "channels" / "power" / f"{CAPTURE}.npy", "--json")
    (channel,) = json.loads(result.stdout)["channels"]
    assert (channel["sample_rate_hz"], channel["label"]) == (RATE_HZ, "inference")
    assert "9,765,625" in result.stderr


def test_a_file_still_being_downloaded_stops_no_other(cli, download, tmp_path):
    cut, pointer = sorted(download.rglob("*.npy"))[:2]
    cut.write_bytes(cut.read_bytes()[:5000])
    pointer.write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 97656378\n"
    )
    result = cli.json("import", download, "-o", tmp_path / "corpus", code=2)
    assert result["imported"] == len(FOLDERS) - 2
    assert "truncated" in result["failed"][0]["error"]
    assert "git lfs pull" in result["failed"][1]["error"]


def test_decimation_keeps_the_band_and_lets_nothing_alias_in(cli, download, tmp_path):
    arguments = ("import", download / GENUINE, "--decimate-to", 200_000, "-o", tmp_path / "corpus")
    cli(*arguments)
    trace = find_traces([tmp_path / "corpus"])[0].open()
    assert (trace.rate_hz, len(trace)) == (200_000, 2048)
    assert (trace.meta.origin, trace.meta.settings["decimated_from_hz"]) == ("measured", RATE_HZ)
    error = np.abs(trace.values() - in_band(trace.times()))
    assert error[50:-50].max() < 1e-3
    assert error.max() < 0.02
    assert cli.json(*arguments)["imported"] == 0
    assert "with rate 200000" in cli.refuses(
        "import", download / GENUINE, "-o", tmp_path / "corpus"
    )
