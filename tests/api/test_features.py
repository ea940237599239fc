import numpy as np
import pytest

import tracecap
from tracecap import InputError, Trace, TraceMeta
from tracecap.api.features import plot, window_features

NOISE = np.random.default_rng(0).normal(size=100_000)
TRACE = Trace(NOISE, TraceMeta(origin="simulated", rate_hz=10e3, label="training"))


def test_the_table_is_the_commands(cli, tmp_path):
    pandas = pytest.importorskip("pandas")
    tracecap.write(TRACE, tmp_path / "a.h5")
    summary = cli.json("features", tmp_path / "a.h5", "--window", 2, "-o", tmp_path / "cli.csv")
    table = window_features(tmp_path / "a.h5", window_s=2, output=tmp_path / "api.csv")
    assert (len(table), summary["windows"], summary["feature_set"]) == (5, 5, "paper")
    assert (tmp_path / "api.csv").read_bytes() == (tmp_path / "cli.csv").read_bytes()
    ours, written = pandas.DataFrame(table), pandas.read_csv(tmp_path / "cli.csv")
    assert list(ours) == list(written)
    assert ours["label"].tolist() == ["training"] * 5
    np.testing.assert_allclose(ours.loc[:, "rate_hz":], written.loc[:, "rate_hz":], rtol=1e-6)


@pytest.mark.parametrize("name", ["mechanism", "spectrogram+dips"])
def test_traces_in_memory_give_their_rows_in_order(name):
    table = window_features([TRACE, TRACE.between(5)], feature_set=name)
    assert table["start_s"].tolist() == [0, 5, 0]
    first = table.dtype.names.index("end_s") + 1
    np.testing.assert_array_equal(table[1].tolist()[first:], table[2].tolist()[first:])


def test_plot_takes_traces_in_memory():
    assert len(plot([TRACE, TRACE]).axes) == 2


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda: window_features(NOISE), "TraceMeta"),
        (lambda: window_features(TRACE, window=2), "window"),
        (lambda: window_features(TRACE, feature_set="papr"), "'paper'"),
        (lambda: window_features(TRACE, window_s=60), "shorter `window_s=`"),
        (lambda: plot(3), "a Trace"),
    ],
)
def test_misuse_names_python_arguments(misuse, remedy):
    with pytest.raises(InputError, match=remedy):
        misuse()
