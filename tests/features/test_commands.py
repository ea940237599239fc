"""`features` and `plot`."""

import csv

import matplotlib.image
import numpy as np
import pytest

import tracecap
from tracecap import Trace, TraceMeta

NOISE = np.random.default_rng(0).normal(size=100_000)
PROBES = [
    ("h100_sidecapture", []),
    ("h100_10msps.npy", ["--rate", 10e6]),
    ("rtx4090_decode_*.csv.gz", ["--rate", 2350]),
]


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stored(path, samples=NOISE, **meta):
    tracecap.write(Trace(samples, TraceMeta(origin="simulated", rate_hz=10e3, **meta)), path)
    return path


@pytest.mark.parametrize(("pattern", "flags"), PROBES)
def test_real_probe_captures_give_features_and_pictures(cli, data_dir, tmp_path, pattern, flags):
    paths = sorted((data_dir / "probe").glob(pattern))
    cli("features", *paths, *flags, "--set", "paper", "-o", tmp_path / "f.csv")
    rows = table(tmp_path / "f.csv")
    assert len(rows) >= len(paths) > 0
    for row in rows:
        shares = [float(cell) for name, cell in row.items() if name.startswith("band_") and cell]
        assert sum(shares) == pytest.approx(1, abs=0.02)
        assert 20 < float(row["centroid_hz"]) < float(row["rate_hz"]) / 2
    cli("plot", paths[0], *flags, "-o", tmp_path / "p.png")
    assert matplotlib.image.imread(tmp_path / "p.png")[..., :3].std() > 0.1


def test_the_table_leaves_absent_bands_empty_and_text_inert(cli, tmp_path):
    cli("features", stored(tmp_path / "a.h5", family="=1+1"), "-o", tmp_path / "f.csv")
    first, second = table(tmp_path / "f.csv")
    assert (first["end_s"], second["start_s"], first["family"]) == ("5", "5", "'=1+1")
    assert first["band_5034_12649_hz"] == ""
    assert float(first["band_2003_5034_hz"]) == pytest.approx(0.6, abs=0.02)


def test_processes_and_the_cache_change_nothing(cli, tmp_path, monkeypatch):
    for index in range(3):
        stored(tmp_path / "corpus" / f"{index}.h5", np.roll(NOISE, 999 * index))

    def run(cache, *flags):
        monkeypatch.setenv("TRACECAP_CACHE", str(tmp_path / cache))
        cli("features", tmp_path / "corpus", *flags, "-o", tmp_path / "f.csv")
        return table(tmp_path / "f.csv")

    expected = run("cache", "--jobs", 1)
    entries = {path: path.stat().st_ino for path in (tmp_path / "cache").glob("*/*")}
    assert len(entries) == 3
    assert run("cache", "--jobs", 1) == expected
    assert all(path.stat().st_ino == inode for path, inode in entries.items())
    for path in entries:
        path.write_bytes(path.read_bytes()[:-4] + b"\0\0\x80?")
    assert run("cache", "--jobs", 1) == expected
    assert run("another", "--jobs", 2) == expected


def test_a_trace_damaged_after_it_was_cached_is_still_refused(cli, tmp_path):
    path = stored(tmp_path / "a.h5")
    cli("features", path, "-o", tmp_path / "f.csv")
    path.write_bytes(path.read_bytes().replace(NOISE[500:501].tobytes(), bytes(8)))
    assert "damaged" in cli.refuses("features", path, "-o", tmp_path / "f.csv")


def spoilt(value, dtype):
    samples = NOISE.astype(dtype)
    samples[70_000] = value
    return samples


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.full(20_000, 3.3), "constant"),
        (np.zeros(20_000, np.int16), "constant"),
        (spoilt(np.nan, np.float16), "finite"),
        (spoilt(np.inf, np.float32), "finite"),
        (NOISE[:3], "too short"),
    ],
)
def test_bad_samples_are_refused_by_name(cli, tmp_path, samples, cause):
    np.save(tmp_path / "bad.npy", samples)
    message = cli.refuses("features", tmp_path / "bad.npy", "--rate", 1e4, "-o", tmp_path / "f.csv")
    assert "bad.npy" in message
    assert cause in message
    assert not (tmp_path / "f.csv").exists()


@pytest.mark.parametrize("samples", [np.ones(1), NOISE[:20], np.full(5000, 2.0)])
def test_tiny_and_flat_traces_can_be_drawn(cli, tmp_path, samples):
    cli("plot", stored(tmp_path / "a.h5", samples, workload=r"$\bad{$"), "-o", tmp_path / "p.svg")
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_plot_names_the_picture_formats(cli, tmp_path):
    assert ".png" in cli.refuses("plot", stored(tmp_path / "a.h5"), "-o", tmp_path / "p.doc")
