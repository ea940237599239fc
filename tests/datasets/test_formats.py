"""Every format gives back the signal that was put in it, and says so where it is ambiguous."""

import gzip
import json
import pickle
import struct
import tracemalloc
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.datasets import files
from tests.datasets.files import CODES, COUNT, SAMPLES, SCALE, VOLTS, WATTS
from tracecap.datasets import limits
from tracecap.datasets.formats import FILE_FORMATS, TABLE_FORMATS
from tracecap.errors import InputError


def test_every_format_has_a_sample():
    assert {sample.format for sample in SAMPLES.values()} == (
        {*FILE_FORMATS, "prometheus", *TABLE_FORMATS} - {"sidecapture", "logs.parquet"}
    )


@pytest.mark.parametrize(
    ("name", "gzipped"),
    [(name, False) for name in SAMPLES]
    + [(name, True) for name in ("tek-wfm", "keysight-h5", "npy", "prometheus", "dmon", "tek")],
)
def test_a_file_is_known_by_its_content_and_read_exactly(name, gzipped, read, tmp_path):
    sample = SAMPLES[name]
    path = sample.write(tmp_path, gzip.compress(sample.content) if gzipped else None)
    traces = read(path, rate_hz=sample.rate_hz if sample.needs_rate else None)
    assert len(traces) == sample.traces
    trace = pickle.loads(pickle.dumps(traces[0]))
    assert (trace.meta.settings["format"], trace.meta.unit) == (sample.format, sample.unit)
    assert trace.rate_hz == pytest.approx(sample.rate_hz, rel=1e-6)
    np.testing.assert_allclose(trace.values(), sample.values, atol=1e-6)
    np.testing.assert_allclose(trace.values(7, 11), sample.values[7:11], atol=1e-6)
    assert not trace.meta.gaps


@pytest.mark.parametrize("name", [name for name, each in SAMPLES.items() if each.needs_rate])
def test_there_is_no_default_rate(name, cli, tmp_path):
    assert "--rate" in cli.refuses("info", SAMPLES[name].write(tmp_path))


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("tek-isf", ".isf"),
        ("tek-wfm", ".wfm"),
        ("lecroy", ".trc"),
        ("keysight", ".bin"),
        ("siglent-v4", ".bin"),
        ("rs-header", ".bin"),
    ],
)
def test_rigolwfm_reads_the_same_from_the_made_up_files(name, suffix, tmp_path):
    """So the files are not merely what our own readers expect."""
    from RigolWFM import Wfm

    path = SAMPLES[name].write(tmp_path)
    channel = Wfm.from_file(str(path.rename(path.with_suffix(suffix)))).channels[0]
    np.testing.assert_allclose(channel.volts, VOLTS, atol=1e-6)


AMBIGUOUS = {
    "tek_isf/data1.isf": "min/max pairs",
    "rs_csv/0C_02.CSV": "min/max pairs",
    "lecroy_trc/pulse_sequence.trc": "20 separate segments",
    "rs_csv/rs_rtp_02.Wfm.csv": "--rate",
}


def test_instrument_made_files_give_the_expected_values(cli, data_dir):
    folder = data_dir / "formats"
    expected = {e["file"]: e for e in json.loads((folder / "expected.json").read_text())["files"]}
    expected["rs_bin/rs_rtp_02.bin"] = expected["rs_bin/rs_rtp_02.Wfm.bin"]
    for name, entry in expected.items():
        if name in AMBIGUOUS:
            assert AMBIGUOUS[name] in cli.refuses("info", folder / name)
            continue
        channels = cli.json("info", folder / name)["channels"]
        for found, wanted in zip(channels, entry["channels"], strict=True):
            assert (found["unit"], found["samples"]) == (wanted["unit"], wanted["samples"]), name
            assert 1 / found["sample_rate_hz"] == pytest.approx(wanted["sample_interval_s"], 1e-5)
            for key in ("min", "max", "mean"):
                assert found[key] == pytest.approx(wanted[key], rel=1e-5, abs=1e-12), (name, key)
            if wanted["t0_s"] is not None:
                assert found["settings"]["t0_s"] == pytest.approx(wanted["t0_s"], rel=1e-5), name


def test_the_ambiguous_files_open_with_the_option_that_they_ask_for(cli, data_dir):
    def channels(name, *options):
        return cli.json("info", data_dir / "formats" / name, *options)["channels"]

    segments = channels("lecroy_trc/pulse_sequence.trc", "--segment", "all")
    assert [each["samples"] for each in segments] == [502] * 20
    assert np.mean([each["mean"] for each in segments]) == pytest.approx(0.008693039697)
    pairs = channels("rs_csv/0C_02.CSV", "--pairs", "mean")[0]
    assert (pairs["samples"], pairs["mean"]) == (10_000, pytest.approx(7.925523017))
    assert pairs["sample_rate_hz"] == pytest.approx(1 / 1.2e-3)
    assert channels("tek_isf/data1.isf", "--pairs", "max")[0]["max"] == pytest.approx(2.559921875)
    assert channels("rs_csv/rs_rtp_02.Wfm.csv", "--rate", 8e5)[0]["max"] == pytest.approx(1.0750989)


def test_a_rohde_schwarz_channel_is_named_by_its_source(read, tmp_path):
    assert read(SAMPLES["rs-header"].write(tmp_path))[0].meta.name == "CH1"


_RESTARTING = files.scope_text("Time,Ampl") + files.scope_text("")


@pytest.mark.parametrize(
    ("content", "second"),
    [
        (files.tek_wfm(frames=2), VOLTS + SCALE),
        (files.lecroy_trc(segments=2), VOLTS),
        (files.keysight_bin(segments=(1, 2)), VOLTS),
        (files.keysight_h5(segments=2), VOLTS + SCALE),
        (_RESTARTING, VOLTS),
    ],
    ids=["fastframe", "sequence", "keysight", "keysight-h5", "text"],
)
def test_segments_are_never_joined(content, second, read):
    with pytest.raises(InputError, match=r"2 separate segments.*`segment=...`"):
        read(content)
    first, other = read(content, segment="all")
    assert first.meta.run == other.meta.run is not None
    np.testing.assert_allclose(read(content, segment="2")[0].values(), second, atol=1e-6)
    with pytest.raises(InputError, match="expected 1 to 2"):
        read(content, segment="3")


def test_each_frame_has_its_own_start(read):
    starts = [trace.meta.start for trace in read(files.tek_wfm(frames=2), segment="all")]
    assert starts == [files.START.replace(tzinfo=UTC, second=second) for second in (53, 54)]


def test_rs_acquisitions_are_segments(save, read):
    save(files.rs_payload(3), "a.Wfm.bin")
    traces = read(save(files.rs_header(3), "a.bin"), segment="all")
    np.testing.assert_allclose([trace.values() for trace in traces], [VOLTS] * 3, atol=1e-9)


_ALTERNATING = np.maximum(VOLTS[::2], VOLTS[1::2]), 250_000


@pytest.mark.parametrize(
    ("content", "highs", "rate_hz"),
    [
        (files.tek_isf("ENV"), *_ALTERNATING),
        (files.tek_wfm(storage=1), *_ALTERNATING),
        (b"Point Format,ENV\n" + SAMPLES["tek"].content, *_ALTERNATING),
        (files.keysight_bin(buffers=2), VOLTS, 500_000),
        (files.scope_text("in s,C1 in V", "{t:.6e},-9\n{t:.6e},{v:.4f}"), VOLTS, 500_000),
        (files.scope_text("in s,C1 Min in V,C1 Max in V", "{t:.6e},-9,{v:.4f}"), VOLTS, 500_000),
    ],
    ids=["isf", "wfm", "tek-csv", "keysight", "rows", "columns"],
)
def test_min_max_pairs_are_never_taken_for_samples(content, highs, rate_hz, read):
    with pytest.raises(InputError, match=r"min/max pairs.*`pairs="):
        read(content)
    (trace,) = read(content, pairs="max")
    np.testing.assert_allclose(trace.values(), highs, atol=1e-6)
    assert trace.rate_hz == pytest.approx(rate_hz)


def test_several_channels_need_a_choice_before_analysis(cli, save, tmp_path):
    path = save(files.tek_isf() + files.tek_isf(name="Ch2").replace(b"YZERO -0.25", b"YZERO 5.000"))
    assert [each["name"] for each in cli.json("info", path)["channels"]] == ["Ch1", "Ch2"]
    assert "(Ch1, Ch2); pass --channel" in cli.refuses("import", path, "-o", tmp_path / "corpus")
    assert "did you mean 'Ch2'" in cli.refuses("info", path, "--channel", "Chh2")
    (chosen,) = cli.json("info", path, "--channel", "ch2", "--amps-per-volt", 100)["channels"]
    assert (chosen["unit"], chosen["coupling"]) == ("A", "ac")
    assert chosen["min"] == pytest.approx(100 * (CODES.min() * SCALE + 5))
    assert cli.json("import", path, "--channel", "all", "-o", tmp_path / "corpus")["imported"] == 2


@pytest.mark.parametrize(
    "content",
    [
        files.picoscope_mat(values=np.where(np.arange(COUNT) == 20, np.inf, VOLTS)),
        files.with_reading(SAMPLES["pico"].content, 20, "∞"),
        files.with_reading(SAMPLES["keysight-csv"].content, 20, "9.9E+37"),
    ],
    ids=["mat", "pico-text", "keysight-text"],
)
def test_a_sample_beyond_the_input_range_is_a_gap_and_a_finding(content, read):
    (trace,) = read(content)
    assert [finding.check for finding in trace.meta.health] == ["clipping"]
    assert [round(gap.start_s * trace.rate_hz) for gap in trace.meta.gaps] == [20]


def _claiming(content, offset, layout, value):
    changed = bytearray(content)
    struct.pack_into(layout, changed, offset, value)
    return bytes(changed)


@pytest.mark.parametrize(
    "content",
    [
        _claiming(files.keysight_bin(b"AG03"), 164, "<Q", 1 << 40),
        _claiming(files.keysight_bin(), 8, "<I", 2**32 - 1),
        _claiming(files.lecroy_trc(), 71, "<i", 2**31 - 1),
        _claiming(files.tek_wfm(), 826, "<I", 2**32 - 2),
        _claiming(files.tek_wfm(), 72, "<I", 2**32 - 2),
        _claiming(files.siglent_bin(4), 0x1EC, "<I", 2**32 - 1),
        _claiming(files.picoscope_mat(A=VOLTS), 8, "<I", 2**31),
        _claiming(files.wav(), 40, "<I", 2**32 - 2),
        files.tek_isf().replace(b"#3120", b"#9999999999"),
        files.npy(VOLTS).replace(b"(60,), }        ", b"(9999999999,), }"),
    ],
    ids=lambda content: repr(content[:6]),
)
def test_a_header_that_claims_too_much_allocates_nothing(content, read):
    read(files.tek_wfm()), read(files.lecroy_trc())  # their libraries load first
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"is truncated|expected 1 to 4096"):
            read(content, rate_hz=1)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (bytes(range(256)) * 9, "no format that tracecap reads"),
        (b"Dear all,\nplease find the trace attached.\n", "no rows of numbers"),
        (b"time_s,power_w\n", "no rows of numbers"),
        (b"1" * 70_000, "line of over 64 KB"),
        ((b"1," * 1100 + b"\n") * 3, "at most 1024"),
        (gzip.compress(SAMPLES["smi"].content)[:-40], "truncated"),
        (files.npy(VOLTS.astype(complex)), "expected real numbers"),
        (files.npy(np.array([{}], dtype=object)), "expected real numbers"),
        (files.npy(np.zeros(0)), "no samples"),
        (files.npy(np.zeros((70, 80))), "shape (70, 80)"),
        (files.npy(np.array([1, 2, np.nan])), "sample 2 is not finite"),
        (b"time_s,power_w\n0,1\n1,inf\n2,3\n", "not finite"),
        (files.keysight_bin(b"RG01") + bytes(4000), "MSO5074"),
        (files.tek_isf().replace(b'XUNIT "s"', b'XUNIT "Hz"'), "over Hz"),
        (files.sigmf_meta(), "needs capture.sigmf-data beside it"),
        (files.rs_header(), "needs capture.Wfm.bin beside it"),
        (b'{"status":"error","errorType":"bad_data","error":"too many points"}', "too many points"),
        (files.prometheus().replace(b"POWER_USAGE", b"GPU_TEMP"), "holds DCGM_FI_DEV_GPU_TEMP"),
        (b"timestamp, memory.used [MiB]\n2026/03/14 09:26:53.000, 1 MiB\n", "add power.draw"),
        (b"time_s,metric,value\n0,load,1\n0,temp,2\n1,load,3\n", "several metrics"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_the_file_and_the_cause(content, cause, cli, save):
    path = save(content)
    message = cli.refuses("info", path, "--rate", 1000)
    assert str(path) in message
    assert cause in message


def test_a_gzip_that_expands_beyond_reason_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    with pytest.raises(InputError, match="expands to over 1 MB"):
        read(gzip.compress(files.npy(np.zeros(1 << 18))), rate_hz=1)


@pytest.mark.parametrize("array", [np.stack([VOLTS, WATTS]), np.column_stack([VOLTS, WATTS])])
@pytest.mark.parametrize("order", "CF")
def test_an_array_may_hold_channels_either_way_round(array, order, read):
    traces = read(files.npy(np.asarray(array, order=order)), rate_hz=1)
    np.testing.assert_array_equal([trace.values() for trace in traces], [VOLTS, WATTS])


def test_sigmf_captures_are_joined_only_if_their_times_follow_on(save, read):
    def captures(second_start):
        stamps = {0: "2026-03-14T09:26:53Z", 30: f"2026-03-14T09:26:{second_start}Z"}
        return [{"core:sample_start": row, "core:datetime": at} for row, at in stamps.items()]

    data = save(CODES.astype(">i2").tobytes(), "a.sigmf-data")
    save(files.sigmf_meta(captures("53.000060")), "a.sigmf-meta")
    (trace,) = read(data)
    assert (len(trace), trace.meta.start) == (COUNT, datetime(2026, 3, 14, 9, 26, 53, tzinfo=UTC))
    with pytest.raises(InputError, match="2 separate segments"):
        read(save(files.sigmf_meta(captures("55")), "a.sigmf-meta"))
    with pytest.raises(InputError, match="not IQ"):
        read(save(files.sigmf_meta(datatype="ci16_le"), "a.sigmf-meta"))


def test_files_written_by_other_libraries(read, tmp_path):
    import scipy.io.wavfile
    import sigmf

    scipy.io.wavfile.write(tmp_path / "a.wav", 48_000, np.column_stack([WATTS, VOLTS]))
    (right,) = read(tmp_path / "a.wav", channel="2")
    np.testing.assert_array_equal(right.values(), VOLTS)

    VOLTS.astype("<f4").tofile(tmp_path / "b.sigmf-data")
    settings = {"core:datatype": "rf32_le", "core:sample_rate": 1e3}
    recording = sigmf.SigMFFile(data_file=tmp_path / "b.sigmf-data", global_info=settings)
    recording.add_capture(0)
    recording.add_annotation(10, 20, {"core:label": "backward"})
    recording.archive(tmp_path / "c.sigmf")
    (trace,) = read(tmp_path / "c.sigmf")
    np.testing.assert_allclose(trace.values(), VOLTS, atol=1e-6)
    assert [(p.name, p.start_s, p.end_s) for p in trace.meta.phases] == [("backward", 0.01, 0.03)]
