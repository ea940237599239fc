import pickle

import numpy as np
import pytest

import tracecap
from tracecap.arrayfile import ArrayFormat
from tracecap.classifiers.model import ModelInfo
from tracecap.classifiers.model_file import FORMAT


def test_info_and_plot_read_a_model(cli, model_path, tmp_path):
    described = cli.json("info", model_path)
    assert (described["origins"], described["traces"]) == (["simulated"], 54)
    assert described["calibration"]["guaranteed"] is False
    cli("plot", model_path, "-o", tmp_path / "model.png")
    assert (tmp_path / "model.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: content[: len(content) // 2], "damaged"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "SHA-256"),
        (lambda content: b"", "not a tracecap model"),
        (lambda content: pickle.dumps({"trees": []}), "not a tracecap model"),
    ],
)
def test_a_damaged_model_is_refused(cli, corpus, model_path, tmp_path, spoil, cause):
    (tmp_path / "bad.model").write_bytes(spoil(model_path.read_bytes()))
    message = cli.refuses("classify", corpus, "--model", tmp_path / "bad.model")
    assert "bad.model" in message
    assert cause in message


def test_a_newer_model_asks_for_an_upgrade(model_path, tmp_path):
    ArrayFormat("model", FORMAT.version + 1).write(
        tmp_path / "m", *FORMAT.read(model_path, ModelInfo)
    )
    with pytest.raises(tracecap.InputError, match="upgrade"):
        tracecap.load_model(tmp_path / "m")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("predictor.children", np.zeros_like),
        ("predictor.children", lambda array: array + 10**6),
        ("predictor.feature", lambda array: array + 10**6),
        ("predictor.shares", lambda array: array * 2),
        ("predictor.threshold", lambda array: array * np.nan),
        ("windows.values", lambda array: array[:, :3]),
    ],
)
def test_well_formed_files_with_senseless_arrays_are_refused(model_path, tmp_path, name, change):
    info, arrays = FORMAT.read(model_path, ModelInfo)
    FORMAT.write(tmp_path / "m", info, {**arrays, name: change(arrays[name])})
    with pytest.raises(tracecap.InputError, match="damaged"):
        tracecap.load_model(tmp_path / "m")
