"""Text as people really save it gives the same trace as the clean file."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.datasets import files
from tests.datasets.files import COUNT, TEXTS, WATTS
from tracecap.datasets.channels import spacing, spool
from tracecap.datasets.text import blocks, lines, plan
from tracecap.errors import InputError


def _decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";"))


def _last_line_cut(text):
    last = text.splitlines()[-1]
    return text + last[: len(last) // 2]


def _after_line(number, extra):
    def change(text):
        rows = text.splitlines(keepends=True)
        return "".join([*rows[:number], extra, *rows[number:]])

    return change


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal-commas": _decimal_commas,
    "tabs": lambda text: text.replace(",", "\t"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "title-rows": lambda text: ("Mesure n° 3 du banc\n\n" + text).encode("cp1252"),
    "blank-rows": lambda text: _after_line(40, "\n  \n")(text) + "\n\n",
    "comments": _after_line(40, "# fan speed changed\n"),
    "upper-case": str.upper,
    "lower-case": str.lower,
    "no-final-newline": str.rstrip,
    "last-line-cut": _last_line_cut,
}
_SPACED = ("dmon", "dmon-no-time", "dcgmi", "powersensor3")


@pytest.mark.parametrize("way", SAVED_AS)
def test_however_it_was_saved_it_is_the_same_trace(way, read, tmp_path):
    for name, sample in TEXTS.items():
        text = sample.content.decode()
        if name in _SPACED and way == "tabs":
            text = re.sub(" +", "\t", text)
        if (name, way) == ("dcgmi", "decimal-commas"):
            continue  # 226,250 is ambiguous, and is refused
        saved = SAVED_AS[way](text)
        (tmp_path / name).mkdir()
        path = sample.write(tmp_path / name, saved.encode() if isinstance(saved, str) else saved)
        traces = read(path, rate_hz=sample.rate_hz if sample.needs_rate else None)
        assert (len(traces), traces[0].meta.unit) == (sample.traces, sample.unit), name
        assert traces[0].rate_hz == pytest.approx(sample.rate_hz, rel=1e-6), name
        np.testing.assert_allclose(traces[0].values(), sample.values, atol=1e-6, err_msg=name)
        assert not any(trace.meta.gaps for trace in traces), name


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time_ms,power_mw", "{ms:.0f},{mw:.0f}"),
        ("Time (µs),Power (kW)", "{us:.0f},{kw}"),
        ("Zeit [μs];Leistung [W]", "{us:.0f};{w}"),
        ("t/s,P/W", "{s:.1f},{w}"),
        ("timeMs,powerWatts", "{ms:.0f},{w}"),
        ("time,power\nms,mW", "{ms:.0f},{mw:.0f}"),
        ("time,power", "{ms:.0f} ms,{kw}kW"),
        ("time_s,power_w", "{s:.1f} s,{mw:.0f} mW"),
        ("time_s,power_mw", '{s:.1f},"{mw:,.1f}"'),
        ("power_w,remark,time_s", '{w},"fine, so far",{s:.1f}'),
        (",time_s,voltage_v,power_w,temp_c", "{n},{s:.1f},12.0{n},{w},4{n}"),
        ("# time_s power_w", "{s:.6e}   {w:.6e}"),
        ("Time (s) Power (W)", "{s:.1f} {w}"),
        ("sep=;\ntime_s;power_w", "{s:.1f};{w};"),
        ("# sample_rate_hz: 10\npower_w", "{w}"),
        ("timestamp,elapsed_s,power_w", "2026-03-14 09:26:0{whole},{s:.1f},{w}"),
        ("timestamp,power_w", "{unix_ms},{w}"),
    ],
)
def test_units_may_stand_anywhere(header, row, read):
    def cells(n, w):
        times = {"s": n / 10, "ms": n * 100, "us": n * 1e5, "unix_ms": 1773480413000 + 100 * n}
        return row.format(n=n, whole=n // 10, w=w, mw=w * 1e3, kw=w / 1e3, **times)

    (trace,) = read("\n".join([header, *(cells(n, w) for n, w in enumerate(WATTS)), ""]))
    assert (trace.meta.unit, trace.rate_hz) == ("W", pytest.approx(10))
    np.testing.assert_allclose(trace.values(), WATTS)
    assert not read.warned


@pytest.mark.parametrize(
    "stamp",
    [
        "{at:%Y-%m-%d %H:%M:%S.%f}",
        "{at:%Y-%m-%dT%H:%M:%S.%f}+01:00",
        "{at:%Y-%m-%d %H:%M:%S.%f} +0100",
        "{at:%d/%m/%Y %H:%M:%S.%f}",
        "{at:%m/%d/%y %I:%M:%S.%f %p}",
        "{at:%d.%m.%Y %H:%M:%S,%f}",
        "{at:%d %b %Y %H:%M:%S.%f}",
        "{at:%B %d, %Y %H:%M:%S.%f}",
        "{at:%a %b %d %H:%M:%S.%f CET %Y}",
        "{at:%Y-%m-%d;%H:%M:%S.%f}",
    ],
)
def test_dates_in_any_spelling(stamp, read):
    header = "date;time;power_w" if ";" in stamp else "time;power_w"
    (trace,) = read(files.log_text(header, stamp + ";{w}"), timezone="europe/oslo")
    assert trace.meta.start == datetime(2026, 3, 14, 8, 26, 53, tzinfo=UTC)
    np.testing.assert_allclose(trace.times(), np.arange(COUNT) / 10, atol=1e-9)


def test_day_or_month_first_is_asked_unless_a_later_date_proves_it(read):
    rows = [f"01/02/2026 10:{n // 60:02}:{n % 60:02},{n}\n" for n in range(1500)]
    log = "time,power_w\n" + "".join(rows)
    with pytest.raises(InputError, match=r"01/02/2026 .* `date_order="):
        read(log)
    assert read(log, date_order="mdy", timezone="UTC")[0].meta.start.month == 1
    assert read(log + "13/02/2026 00:00:00,7\n", timezone="UTC")[0].meta.start.month == 2


def test_local_time_is_not_taken_for_utc(read):
    (trace, _) = read(TEXTS["smi"].content)
    assert (trace.meta.start, trace.meta.settings["local_start"]) == (None, "2026-03-14T09:26:53")
    first, second = read(TEXTS["smi"].content, start=datetime(2026, 1, 1), timezone="-05:00")
    assert first.meta.start == datetime(2026, 1, 1, 5, tzinfo=UTC)
    assert (second.meta.start - first.meta.start).total_seconds() == 0.001
    with pytest.raises(InputError, match="has no time zone"):
        read(TEXTS["smi"].content, start=datetime(2026, 1, 1))


def test_the_hour_that_clocks_repeat(read):
    minutes = [*range(90, 180), *range(120, 200)]
    rows = (f"2026-10-25 {m // 60:02}:{m % 60:02}:00,{n}\n" for n, m in enumerate(minutes))
    log = "time,power_w\n" + "".join(rows)
    (trace,) = read(log, timezone="Europe/Oslo")
    assert (len(trace), trace.meta.rate_hz) == (170, pytest.approx(1 / 60))
    with pytest.raises(InputError, match="`timezone=`"):
        read(log)


def test_times_of_day_run_on_past_midnight(read):
    (trace,) = read("time,power_w\n23:59:58,1\n23:59:59,2\n00:00:00,3\n00:00:01,4\n")
    assert (trace.times().tolist(), trace.meta.start) == ([0, 1, 2, 3], None)


@pytest.mark.parametrize("cell", ["", "[N/A]", "[Not Supported]", "nan", "#DIV/0!", "52\xff523"])
@pytest.mark.parametrize("row", [0, 20, COUNT - 1])
def test_a_missing_reading_is_a_gap_and_never_zero(cell, row, cli, save):
    path = save(files.with_reading(TEXTS["time-value"].content, row, cell))
    (channel,) = cli.json("info", path)["channels"]
    rest = np.delete(WATTS, row)
    assert (channel["min"], channel["mean"]) == (rest.min(), pytest.approx(rest.mean()))
    (gap,) = channel["gaps"]
    assert (gap["start_s"], gap["end_s"]) == pytest.approx((row / 10, (row + 1) / 10))


def test_an_uneven_log_drops_missing_readings_and_marks_silences(read):
    rows = ["0,70", "1.1,71", "2,N/A", "3.2,", "4,74", "5,75", "6.1,76", "60,77", "61,78"]
    (trace,) = read("\n".join(["time_s,power_w", *rows, ""]))
    assert trace.times().tolist() == [0, 1.1, 4, 5, 6.1, 60, 61]
    spans = [(gap.start_s, gap.end_s) for gap in trace.meta.gaps]
    np.testing.assert_allclose(spans, [(2, 4), (7.15, 60)])
    assert "lacks 2 of its readings" in read.warned


@pytest.mark.parametrize(
    ("ending", "kept"),
    [("9.9,123.45", True), ("9.9,123.4", False), ("9.9,12", False), ("9.9,", False), ("9", False)],
)
def test_a_last_line_is_kept_only_if_it_is_whole(ending, kept, read):
    rows = [f"{n / 10:.1f},{200 + n}.25" for n in range(99)]
    (trace,) = read("\n".join(["time_s,power_w", *rows, ending]))
    assert (len(trace), "cut short" in read.warned) == (99 + kept, not kept)


def test_the_rate_is_fitted_over_the_whole_column(read):
    times_s = 1 + np.arange(20_000) / 9_765_625 * 300
    rows = (f"{time_s:.4e},{n % 7}\n" for n, time_s in enumerate(times_s))
    (trace,) = read("Time,Ampl\n" + "".join(rows))
    assert trace.meta.rate_hz == pytest.approx(9_765_625 / 300, rel=2e-6)


def test_times_printed_from_single_precision_are_still_even(read):
    times_s = (0.9 + np.arange(3000) * 1e-7).astype(np.float32)
    rows = (f"{time_s:.7e},{n % 7},\n" for n, time_s in enumerate(times_s))
    (trace,) = read("X,CH1,\nSecond,Volt,\n" + "".join(rows))
    assert trace.meta.rate_hz == pytest.approx(1e7, rel=1e-5)


@pytest.mark.parametrize(("cell", "dtype"), [("{w}", "float32"), ("{w}000001", "float64")])
def test_a_large_table_is_stored_as_precisely_as_it_was_printed(cell, dtype, read, monkeypatch):
    monkeypatch.setattr(plan, "LARGE_FILE_BYTES", 100)
    (trace,) = read(files.log_text("time_s,power_w", "{s:.1f}," + cell))
    assert trace.samples.dtype == dtype
    np.testing.assert_allclose(trace.values(), WATTS, rtol=1e-7)


def test_a_lost_row_is_not_smoothed_over(read):
    rows = [f"{n}e-6,{n % 7}\n" for n in range(1000) if n != 500]
    (trace,) = read("Time,Ampl\n" + "".join(rows))
    assert trace.meta.rate_hz is None
    assert trace.times(500, 501)[0] == pytest.approx(501e-6)


def test_a_table_may_run_newest_first(read):
    header, *rows = TEXTS["time-value"].content.splitlines(keepends=True)
    np.testing.assert_array_equal(read(header + b"".join(rows[::-1]))[0].values(), WATTS)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("12,5\n13,7\n11,2\n", "decimal comma, or two columns"),
        ("time_s\tpower_w\n1\t1,234\n2\t1,235\n", "decimals or thousands"),
        ("date,power_w\n46095.39,70\n46095.40,71\n46095.41,72\n", "day numbers"),
        ("time_s,power_w\n" + "".join(f"{n},({n})\n" for n in range(30)) + "30,1\n" * 13, "(0)"),
        ("time_s,power_w\n" + "".join(f"{n * 7 % 30},1{n}\n" for n in range(30)), "segments"),
        ("time_s,power_w\n" + "".join(f"{n // 8},1{n}\n" for n in range(80)), "`gpus=8`"),
        ("time_s,power_w,c\n0,70,4\n1,71,4\ntime_s,c,power_mw\n2,4,72\n", "columns at line 4"),
        ("time_s,power_w\n5,70\n", "two different timestamps"),
    ],
)
def test_what_is_ambiguous_is_never_guessed(text, advice, read):
    with pytest.raises(InputError, match=re.escape(advice)):
        read(text, rate_hz=1)


def test_a_time_with_no_unit_is_taken_as_seconds_with_a_warning(read):
    assert read(files.log_text("", "{s:.1f},{w}"))[0].rate_hz == pytest.approx(10)
    assert "taking column 1 as time in seconds" in read.warned


@pytest.mark.parametrize("name", ["smi", "smi-no-index", "dcgmi", "long", "tek", "powersensor3"])
@pytest.mark.parametrize("encoding", ["ascii", "utf-16"])
def test_block_edges_change_nothing(name, encoding, read, save, monkeypatch):
    sample = TEXTS[name]
    text = re.sub(r"(?<=[, ])308\.75", "N/A", sample.content.decode())
    content = text.replace("\n", "\r\n").encode(encoding)
    options = {"rate_hz": sample.rate_hz if sample.needs_rate else None}
    whole = read(save(content), **options)
    monkeypatch.setattr(blocks, "chunks", lambda source: lines.chunks(source, 97))
    monkeypatch.setattr(spacing, "STRIDE", 7)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    monkeypatch.setattr(spool, "GRID_ROWS", 3)
    for before, after in zip(whole, read(save(content, "again"), **options), strict=True):
        np.testing.assert_array_equal(after.values(), before.values())
        np.testing.assert_allclose(after.times(), before.times(), atol=1e-9)
        assert (after.meta.gaps, after.meta.start) == (before.meta.gaps, before.meta.start)
