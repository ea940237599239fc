"""No table is misread in silence: each row is used or counted, and each guess is told."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.datasets.files import COUNT, TEXTS, WATTS, log_text
from tracecap.datasets.channels.rows import RowCount
from tracecap.datasets.text import blocks, lines
from tracecap.errors import InputError

CASES = Path(__file__).parent / "cases"
"""Made-up values in real layouts."""
EXPECTED = json.loads((CASES / "expected.json").read_text())
OSLO = "Europe/Oslo"


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["file"])
def test_each_case_gives_its_values_and_names_its_column(case, cli):
    path = CASES / f"{case['file']}.gz"
    if case["file"] == "decimal_comma_in_csv.csv":
        assert "decimal comma" in cli.refuses("info", path)
        return
    summary = cli.json("info", path, *case["args"])
    found = [each for each in summary["channels"] if not each["auxiliary"]]
    assert [(c["samples"], c["unit"]) for c in found] == [(case["samples"], case["unit"])] * case[
        "gpus"
    ]
    assert found[0]["sample_rate_hz"] == pytest.approx(case["sample_rate_hz"])
    extremes = min(each["min"] for each in found), max(each["max"] for each in found)
    assert extremes == pytest.approx((case["min"], case["max"]))
    assert summary["reading"]["used"] == case["samples"] * case["gpus"]
    assert re.search("(?i)power|gpu", found[0]["column"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gpu_vanishes", "number of GPUs changed from 4 to 3 at line 802, 200 s in"),
        ("clock_steps_back", "clock steps back by 29 s at line 602"),
    ],
)
def test_a_refusal_says_what_changed_and_where(name, message, cli):
    assert message in cli.refuses("info", CASES / f"{name}.csv.gz")


@pytest.mark.parametrize(
    ("name", "zone", "samples", "start", "gaps", "warning"),
    [
        ("logger_restarted", "UTC", 1255, "00:00", 0, ""),
        ("autumn_second_pass", OSLO, 600, "00:10", 0, "ambiguous in Europe/Oslo.* or \\+0100"),
        ("autumn_second_pass", "+0100", 600, "01:10", 0, ""),
        ("autumn_false_gap", OSLO, 1200, "01:50", 0, ""),
        ("nul_after_power_cut", "UTC", 119, "00:00", 1, "NUL bytes"),
    ],
)
def test_logs_with_a_break_in_them(name, zone, samples, start, gaps, warning, read):
    (trace,) = read(CASES / f"{name}.csv.gz", timezone=zone)
    assert (len(trace), f"{trace.meta.start:%H:%M}", len(trace.meta.gaps)) == (samples, start, gaps)
    assert re.search(warning or "^$", read.warned)


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        ("time_s,cpu_w,GPUPower,dram_w", "{s},4{n},{w},9", "GPUPower"),
        ("time_s,node_power_w,gpu_power_w", "{s},9{n},{w}", "gpu_power_w"),
        ("time_s,PkgWatt,GFXWatt", "{s},9{n},{w}", "GFXWatt"),
        ("time_s,power_max,power_avg,power_cap", "{s},9{n},{w},700", "power_avg"),
        ("time_s,GPU 12V Power (W),GPU Power (W)", "{s},9{n},{w}", "GPU Power (W)"),
        ("time_s,gpu (%),power_w", "{s},{n},{w}", "power_w"),
        ("time_s,gpu,power_w", "{s},{n},{w}", "power_w"),
        ("{unix},device,Temp (C),Power (W)", "{unix},card0,41,{w}", "Power (W)"),
        ("timestamp,gpu,socket_power,power_management", "{unix},0,{w},ENABLED", "socket_power"),
        (
            "_timestamp,system.gpu.0.powerPercent,system.gpu.0.powerWatts,"
            "system.gpu.process.0.powerWatts,system.gpu.0.enforcedPowerLimitWatts",
            "{unix},{n},{w},{w},700",
            "system.gpu.0.powerWatts",
        ),
        (
            "Wall Time,max-cpu - system/gpu.0.powerWatts,max-cpu - system/gpu.0.powerWatts__MAX",
            "{unix},{w},900",
            "max-cpu - system/gpu.0.powerWatts",
        ),
        ("time_s,key,value", "{s},temp,4{n} C\n{s},power,{w} W\n{s},fan,3 %", "power"),
        ("time_s,gpu,metric,value", "{s},0,power.draw,{w}\n{s},0,power.limit,700", "power.draw"),
        (
            "time_s,hardware,type,sensor,value",
            "{s},CPU,Power,Package,4{n}\n{s},GPU,Power,Package,{w}\n{s},GPU,Load,Core,{n}",
            "GPU Power Package",
        ),
        ("", "{unix} power cap 700.00 W\n{unix} power now {w} W", "power now W"),
        ("t (s),GPU Chip Power (W),Board Power (W)", "{s},9{n},{w}", "Board Power (W)"),
        ("time_s,powerMilliWatts", "{s},{mw}", "powerMilliWatts"),
    ],
)
def test_the_gpus_own_power_is_taken(header, row, column, read):
    (trace,) = read(log_text(header.replace("{unix}", "1773480412.9"), row))
    np.testing.assert_allclose(trace.values(), WATTS)
    assert trace.meta.known.column == column


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("time_s,cpu_power_w,gpu_util", "{s},{w},{n}", "no power of a GPU"),
        ("#Entity POWER", "GPU 0 {w}\n#Entity TMPTR POWER\nGPU 0 41 {w}", "changes its columns"),
        ("gpu,max_power,temp", "0,700,4{n}", "a limit or a statistic"),
        ("time_s;power (W)", "{n};1,{n:03}", "decimals or thousands"),
        ("time_s,sensor,low,high", "{s},a,1,{w}\n{s},b,2,{w}", "several columns"),
    ],
)
def test_what_is_not_the_gpus_power_is_refused(header, row, cause, read):
    with pytest.raises(InputError, match=cause):
        read(log_text(header, row), rate_hz=1)


@pytest.mark.parametrize(("mark", "delimiter"), [(",", ";"), (",", "\t"), (",", ","), (".", ";")])
def test_plain_numbers_show_that_a_mark_groups_thousands(mark, delimiter, read):
    watts = [980, 1224, 1300, 412] * 5
    rows = (f'{n}{delimiter}"{w:,}"\n'.replace("1,", "1" + mark) for n, w in enumerate(watts, 22))
    (trace,) = read(f"time_s{delimiter}power_w\n" + "".join(rows))
    assert trace.values().tolist() == watts


def test_a_load_that_starts_idle_is_not_taken_for_an_index(read):
    rows = (f"{n},{0 if n < 1500 else 90 + n * n % 7},{70 + n % 9}\n" for n in range(1600))
    assert [len(trace) for trace in read("time_s,gpu,power_w\n" + "".join(rows))] == [1600]


@pytest.mark.parametrize("by_gpu", [False, True])
def test_sensors_of_several_gpus_in_any_order(by_gpu, read):
    header, *rows = log_text("time_s,sensor,watts", "{s},GPU{gpu},{w}", 2).decode().splitlines()
    rows = rows[::2] + rows[1::2] if by_gpu else rows
    traces = read("\n".join([header, *rows, ""]))
    np.testing.assert_allclose([trace.values() for trace in traces], [WATTS, WATTS + 1])
    assert [trace.meta.device for trace in traces] == ["0", "1"]


def test_gpus_that_only_their_models_tell_apart(read):
    log = log_text("time_s,name,power_w", "{s},NVIDIA A100,{w}\n{s},Tesla T4,7{n}")
    assert [trace.meta.device for trace in read(log)] == ["Tesla T4", "NVIDIA A100"]


def test_hosts_with_a_column_for_each_gpu_are_kept_apart(read):
    traces = read(log_text("time_s,host,gpu0_w,gpu1_w", "{s},n{gpu},{w},7{n}", 2))
    assert [trace.meta.device for trace in traces] == ["n0:0", "n0:1", "n1:0", "n1:1"]


@pytest.mark.parametrize("first", [1, 30, 59])
@pytest.mark.parametrize("size_bytes", [97, 1 << 20])
def test_each_part_of_a_restarted_log_is_read_by_its_own_titles(
    first, size_bytes, read, monkeypatch
):
    monkeypatch.setattr(blocks, "chunks", lambda source: lines.chunks(source, size_bytes))
    before = log_text("timestamp, index, power.draw [W]", "{smi}, {gpu}, {w} W", 2).splitlines()
    titles = "power.limit [W], power.draw [W], index, timestamp"
    after = log_text(titles, "700 W, {w} W, {gpu}, {smi}", 2).splitlines()
    traces = read(b"\n".join([*before[: 1 + 2 * first], after[0], *after[1 + 2 * first :], b""]))
    np.testing.assert_allclose([trace.values() for trace in traces], [WATTS, WATTS + 1])
    assert not read.warned


def test_rows_that_the_table_below_does_not_fit_are_counted(read):
    rows = [f"{n},{70 + n}" + ",41,9" * (n > 9) for n in range(60)]
    (trace,) = read("\n".join([*rows[:10], "time_s,power_w,temp,fan", *rows[10:], ""]))
    assert (len(trace), trace.meta.known.reading.dropped) == (50, {"unlike the rows below": 10})


@pytest.mark.parametrize(("before", "after", "rounds"), [(2, 3, 200), (1, 2, 1300)])
def test_a_gpu_that_joins_a_log_with_no_index_is_noticed(before, after, rounds, read):
    rows = (
        f"2026/03/02 00:{n // 60:02}:{n % 60:02}.00{gpu}, {70 + n % 9}.50 W\n"
        for n in range(2 * rounds)
        for gpu in range(before if n < rounds else after)
    )
    with pytest.raises(InputError, match=f"changed from {before} to {after}"):
        read("timestamp, power.draw [W]\n" + "".join(rows))


@pytest.mark.parametrize("name", TEXTS)
def test_every_line_is_accounted_for(name, read):
    sample = TEXTS[name]
    (trace, *_) = read(sample.content + b"\n# end\n", rate_hz=sample.rate_hz)
    reading = trace.meta.known.reading
    assert reading.rows == sample.content.count(b"\n") + 2
    assert (reading.used % COUNT, reading.dropped) == (0, {})


def test_a_reader_that_loses_a_row_is_stopped():
    with pytest.raises(RuntimeError, match="2 of 3 rows"):
        RowCount(total=3, used=2).settle([])


def test_info_and_import_name_the_column_and_keep_the_account(cli, save, tmp_path):
    path = save(log_text("time_s,cpu_w,gpu_w", "{s:.1f},4{n},{w}").replace(b"\n2.0,", b"\n?,"))
    assert "1 trace from the column 'gpu_w'" in cli("import", path, "-o", tmp_path / "c").stdout
    (stored,) = cli.json("import", path, "-o", tmp_path / "c")["traces"]
    assert (stored["column"], stored["reading"]["dropped"]) == ("gpu_w", {"no readable time": 1})
    shown = " ".join(cli("info", stored["path"]).stdout.split())
    assert "column gpu_w rows 59 used, of 61 skipped titles and comments: 1" in shown
    assert "dropped no readable time: 1 assumed taking 'gpu_w'" in shown
