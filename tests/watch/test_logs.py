"""Following a log while it is written, rotated and damaged."""

import errno
import gzip
import json
import os
import re
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.core.test_forged_lines import FORGED, assert_is_honest
from tests.watch.support import EPOCH, SERVING, TRAINING, ZERO_S, rendered
from tracecap.capture.instrument import InstrumentError
from tracecap.datasets.sources import ReadOptions, open_traces
from tracecap.watch.sources.log import LogSource
from tracecap.watch.sources.readings import Misdated

HEADER = "timestamp, index, power.draw [W], power.draw.instant [W]\n"


def watts(row, gpu):
    return 100 + 200 * gpu + row % 97


def smi_rows(first, stop, start=EPOCH, zone=UTC, step_s=0.1, power=watts):
    def stamp(row):
        moment = start + timedelta(seconds=step_s * row, milliseconds=row % 3)
        return f"{moment.astimezone(zone):%Y/%m/%d %H:%M:%S.%f}"[:-3]

    rows = ((row, gpu) for row in range(first, stop) for gpu in (0, 1))
    return "".join(f"{stamp(r)}, {gpu}, 50.00 W, {power(r, gpu):.2f} W\n" for r, gpu in rows)


class Follower:
    def __init__(self, path, **options):
        self.path = path
        self.source = LogSource(path, ReadOptions(**{"timezone": "UTC", **options}), path.parent)
        self.values, self.times_s = defaultdict(list), defaultdict(list)
        self.misdated = 0

    def catch_up(self):
        with closing(self.source.read()) as batches:
            while batch := next(batches):
                for each in batch:
                    if isinstance(each, Misdated):
                        self.misdated += each.rows
                        continue
                    self.values[each.meta.device] += each.samples.tolist()
                    self.times_s[each.meta.device] += (each.zero_s + each.times_s).tolist()
        return self

    def append(self, text, path=None):
        with (path or self.path).open("ab") as file:
            file.write(text.encode() if isinstance(text, str) else text)
        return self.catch_up()

    def has_rows(self, rows):
        return self.values == {str(gpu): [watts(row, gpu) for row in rows] for gpu in (0, 1)}


@pytest.fixture
def follow(tmp_path):
    made = []

    def start(content=None, **options):
        path = tmp_path / "power.log"
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        made.append(Follower(path, **options))
        return made[-1].catch_up()

    yield start
    for each in made:
        each.source.close()


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_every_row_arrives_once_wherever_the_writes_end(follow, encoding, ending):
    text = HEADER + smi_rows(0, 150) + HEADER + smi_rows(150, 300)
    content = text.replace("\n", ending).encode(encoding)
    log = follow(content[:5001])
    for start in range(5001, len(content), 4099):
        log.append(content[start : start + 4099])
    assert log.has_rows(range(300))
    expected_s = [ZERO_S + row / 10 + row % 3 / 1000 for row in range(300)]
    assert log.times_s["1"] == pytest.approx(expected_s, abs=1e-5, rel=0)


def test_a_renamed_log_is_read_to_its_end_and_then_its_successor(follow):
    log = follow(HEADER + smi_rows(0, 20))
    old = log.path.rename(log.path.with_suffix(".1"))
    log.append(smi_rows(20, 25), old).path.touch()
    log.append(smi_rows(25, 30), old)
    with old.open("a") as file:
        file.write(smi_rows(30, 35))
    assert log.append(HEADER + smi_rows(35, 60)).has_rows(range(60))


@pytest.mark.parametrize("hole", [0, 5000], ids=["appending", "sparse"])
def test_a_truncated_log_keeps_its_header_even_over_a_restart(follow, hole):
    log = follow(HEADER + smi_rows(0, 20))
    os.truncate(log.path, 0)
    assert log.append(bytes(hole) + smi_rows(20, 70).encode()).has_rows(range(70))
    assert follow().has_rows(range(20, 70))


def test_missing_readings_error_text_and_a_clock_set_back_stop_nothing(follow):
    log = follow(HEADER + smi_rows(0, 40))
    log.append("Unable to determine the device handle for GPU 0000:3B:00.0: Unknown Error\n")
    log.append(smi_rows(40, 41).replace("140.00 W", "[N/A]").replace("340.00 W", "[N/A]"))
    log.append(smi_rows(41, 80)).append(smi_rows(30, 100))
    assert log.has_rows([*range(40), *range(41, 100)])


def ahead(first, stop, seconds, **clock):
    return smi_rows(first, stop, start=EPOCH + timedelta(seconds=seconds), **clock)


def without_index(text):
    return re.sub(r", (index|[01]),", ",", text)


@pytest.mark.filterwarnings("ignore:.*no GPU index")
@pytest.mark.parametrize(
    ("at", "shape", "step_s"), [(0, str, 0.1), (50, str, 10), (50, without_index, 0.1)]
)
@pytest.mark.parametrize(("polls", "seconds"), [(1, 86_400), (5, 600)])
def test_polls_dated_ahead_are_counted_and_blind_nothing(follow, polls, seconds, at, shape, step_s):
    clock, after = {"step_s": step_s}, at + polls
    pieces = [HEADER + smi_rows(0, at, **clock)]
    pieces += [ahead(row, row + 1, seconds, **clock) for row in range(at, after)]
    pieces += [smi_rows(after, after + 1, **clock), smi_rows(after + 1, 90, **clock)]
    live = follow("")
    for piece in pieces:
        live.append(shape(piece))
    for log in (live, follow()):
        assert log.has_rows([*range(at), *range(after, 90)])
        assert log.misdated == 2 * polls


def test_a_clock_that_really_steps_forward_is_followed(follow):
    log = follow(HEADER + smi_rows(0, 40)).append(ahead(40, 50, 600))
    assert log.has_rows(range(40))
    log.append(ahead(50, 51, 86_400)).append(ahead(51, 150, 600))
    assert log.has_rows([*range(50), *range(51, 150)])
    assert log.times_s["0"][40] == pytest.approx(ZERO_S + 604, abs=0.01, rel=0)


def test_a_log_may_pause_or_restart_after_its_first_poll(follow):
    log = follow(HEADER + smi_rows(0, 1) + ahead(1, 30, 600))
    assert log.append(ahead(30, 150, 600)).has_rows(range(150))
    assert follow(
        HEADER.replace("index", "gpu") + smi_rows(0, 1) + HEADER + smi_rows(1, 50)
    ).has_rows(range(1, 50))


def test_the_last_rows_after_a_pause_are_read_once_the_log_is_still(follow):
    log = follow(HEADER + smi_rows(0, 40) + ahead(40, 45, 600) + ahead(45, 46, 86_400))
    os.utime(log.path, (ZERO_S + 605,) * 2)
    assert log.catch_up().has_rows(range(45))


def test_gpus_whose_clocks_disagree_are_both_read(follow):
    pairs = zip(
        smi_rows(0, 60).splitlines(True)[::2], ahead(0, 60, 600).splitlines(True)[1::2], strict=True
    )
    log = follow(HEADER + "".join(map("".join, pairs)))
    assert (log.has_rows(range(60)), log.misdated) == (True, 0)


@pytest.mark.parametrize("before", [5, 40])
def test_a_restarted_logger_may_have_other_columns(follow, before):
    other = (HEADER + smi_rows(before, 90)).replace(" W, ", " W, 77 %, ")
    other = other.replace("[W], ", "[W], utilization.gpu [%], ")
    live = follow(HEADER + smi_rows(0, before)).append(other[:200]).append(other[200:])
    for log in (live.append(HEADER + smi_rows(90, 130)), follow()):
        assert log.has_rows(range(130))


def test_the_layout_is_found_once_and_each_poll_parses_a_bounded_part(follow, monkeypatch):
    log = follow(HEADER + smi_rows(0, 2000))
    with monkeypatch.context() as patch:
        patch.setattr("tracecap.datasets.text.layout.find_delimiter", None)
        for first in range(2000, 2200, 20):
            log.append(smi_rows(first, first + 20))
            assert log.source._copy.stat().st_size < log.path.stat().st_size / 10
    assert log.has_rows(range(2200))


def test_the_hour_that_clocks_repeat_is_not_lost(follow):
    clock = {"start": datetime(2026, 10, 24, 23, 50, tzinfo=UTC), "zone": ZoneInfo("Europe/Oslo")}
    log = follow(HEADER + smi_rows(0, 30, step_s=10, **clock), timezone="Europe/Oslo")
    for first in range(30, 870, 70):
        log.append(smi_rows(first, first + 70, step_s=10, **clock))
    assert log.has_rows(range(870))
    assert np.diff(log.times_s["0"]) == pytest.approx(10, abs=0.01)


def test_dcgmi_rows_are_timed_by_their_arrival(follow, tmp_path):
    def rows(first, stop):
        pairs = ((row, gpu) for row in range(first, stop) for gpu in (0, 1))
        return "".join(f"GPU {gpu}     {watts(row, gpu):.3f}\n" for row, gpu in pairs)

    def write(text, at_s):
        with path.open("a") as file:
            file.write(text)
        os.utime(path, (ZERO_S + at_s,) * 2)

    path, header = tmp_path / "power.log", "#Entity   POWER\nID        W\n"
    write(header + rows(0, 20), 19)
    log = follow(rate_hz=1)
    for first, at_s in ((20, 121), (120, 223), (220, 1000)):  # 2% slow, and then a long pause
        write(header + rows(first, first + 100), at_s)
        log.catch_up()
    assert log.has_rows(range(320))
    times_s = np.array(log.times_s["0"]) - ZERO_S
    assert times_s[[0, 69, 219, 220, 319]] == pytest.approx([0, 70, 223, 901, 1000], abs=1e-3)


def test_a_log_that_stops_growing_is_a_fault_until_it_grows(follow, monkeypatch):
    log = follow(HEADER + smi_rows(0, 20))
    with monkeypatch.context() as patch:
        patch.setattr("tracecap.watch.sources.log.STALE_S", 0)
        with pytest.raises(InstrumentError, match="stopped growing"):
            list(log.source.read())
    assert log.append(smi_rows(20, 30)).has_rows(range(30))


@pytest.mark.filterwarnings("ignore::tracecap.errors.TracecapWarning")
@pytest.mark.parametrize("name", ["nvidia_smi_8xh100_no_index", "dcgm_8xh100_t3"])
def test_a_real_log_read_in_pieces_is_the_log_read_whole(follow, data_dir, name):
    with gzip.open(data_dir / "nodes" / f"{name}.csv.gz") as file:
        content = b"".join(file.readlines()[: 1 + 8 * 200])
    size = len(content) // 14
    log = follow(content[:size])
    for start in range(size, len(content), size):
        log.append(content[start : start + size])
    whole = open_traces(log.path, ReadOptions(timezone="UTC"))
    assert len(whole) == len(log.values) == 8
    for trace in whole:
        assert log.values[trace.meta.device] == pytest.approx(trace.values().tolist())


def write_log(site, seconds):
    """GPU 1 trains. The log's last row falls before the declared end."""
    power = [rendered((name, seconds), sensor="nvml").values() for name in (SERVING, TRAINING)]
    path = site.folder.with_name("smi.csv")
    path.write_text(HEADER + smi_rows(0, 10 * seconds, power=lambda row, gpu: power[gpu][row]))
    return path


def test_the_command_audits_each_gpu_of_a_log_and_catches_up_after_a_restart(log_site, cli):
    path = write_log(log_site.declare(40, devices=["0", "1"]), 40)
    whole = path.read_text()
    path.write_text("".join(whole.splitlines(keepends=True)[:401]))
    command = log_site.command("--follow", path, "--timezone", "UTC", "--segment-length", 10)
    assert cli.json(*command, code=3)["covered_share"] < 0.51
    path.write_text(whole)
    result = cli.json(*command, code=3)
    assert (result["covered_share"] > 0.9, result["telemetry_only"]) == (True, True)
    assert [(each["device"], each["flagged"]) for each in result["devices"]] == [
        ("1", True),
        ("0", False),
    ]
    log_site.assert_equals_offline(result)


def test_the_command_says_how_many_rows_were_dated_ahead_and_carries_on(log_site, cli):
    path = write_log(log_site.declare(40, devices=["0", "1"]), 40)
    lines = path.read_text().splitlines(keepends=True)
    lines[301:301] = [ahead(150, 151, 86_400), ahead(151, 156, 600)]
    path.write_text("".join(lines))
    result = cli.json(*log_site.command("--follow", path, "--timezone", "UTC"), code=3)
    assert (result["covered_share"] > 0.9, result["watch"]["misdated_rows"]) == (True, 12)
    assert sum(event["rows"] for event in log_site.events("misdated")) == 12
    assert log_site.signed("stopped")[-1]["misdated_rows"] == 12


def test_names_forge_no_line_in_a_watch_its_audit_or_their_verification(log_site, cli):
    path = write_log(log_site.declare(40, devices=[f"{FORGED}:0", f"{FORGED}:1"]), 40)
    declaration, bundle = log_site.declaration, path.with_name("bundle")
    declaration.write_text(declaration.read_text().replace('"Example Compute"', json.dumps(FORGED)))
    source = ("--follow", path, "--timezone", "UTC", "--device", FORGED)
    watched = cli(*log_site.command(*source, "--events"), code=3)
    assert_is_honest(watched.output)
    assert f"{FORGED}:1" in [json.loads(line).get("device") for line in watched.stdout.splitlines()]
    signing = ("--model", log_site.model, "--rehearsal", "--key", log_site.key_path, "-o", bundle)
    assert_is_honest(cli("audit", declaration, log_site.folder, *signing, code=3).output)
    verify = ("verify", bundle, "--key", log_site.public_path)
    assert_is_honest(cli(*verify, "--recompute").output)
    assert cli.json(*verify)["operator"] == FORGED


def test_a_log_that_cannot_be_used_is_refused_with_what_to_try(log_site, cli, monkeypatch):
    path = write_log(log_site.declare(40, devices=["GPU-aaaa", "GPU-bbbb"]), 40)
    command = log_site.command("--follow", path)
    assert f"{path}: its times have no zone; pass --timezone" in cli.refuses(*command)
    assert "unknown device '0'" in cli.refuses(*command, "--timezone", "UTC")
    path.write_text("no such\ncolumns here\n")
    monkeypatch.setattr("tracecap.watch.sources.log.PATIENCE_S", 0)
    assert f"{path}: holds no rows of numbers" in cli.refuses(*command)
    path.write_text('{"timestamp": 1772366400, "power_w": 100.5}\n' * 40)
    assert f"{path}: is not a table" in cli.refuses(*command)


def test_the_watch_of_an_empty_log_can_end(log_site, cli, monkeypatch):
    monkeypatch.setattr("tracecap.watch.recording.recorder.LATE_S", 0)
    path = log_site.declare_from_now().folder.with_name("smi.csv")
    path.touch()
    result = cli.json(*log_site.command("--follow", path, "--duration", 0.1), code=4)
    assert "no recording" in result["reasons"][0]


def test_a_full_disk_ends_the_command_with_an_alarm_and_no_traceback(log_site, cli, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write_log(log_site.declare(40, devices=["0", "1"]), 40)
    monkeypatch.setattr("tracecap.datasets.store.trace_file.publish", no_space)
    printed = cli(*log_site.command("--follow", path, "--timezone", "UTC"), code=2)
    assert f"alarm: {log_site.folder}: the disk is full" in printed.stderr
    assert printed.stdout.startswith("inconclusive")
    assert log_site.chain().closed


@pytest.mark.filterwarnings("ignore:.*marked as gaps")
def test_the_filler_of_an_even_log_is_never_a_reading(tmp_path):
    cells = ["[N/A]" if row in (3, 4, 5) else f"{100 + row} W" for row in range(40)]
    rows = (f"2026/03/01 12:00:{row:02}.000, {cell}\n" for row, cell in enumerate(cells))
    (path := tmp_path / "even.csv").write_text("timestamp, power.draw [W]\n" + "".join(rows))
    (trace,) = open_traces(path, ReadOptions(timezone="UTC"))
    assert np.flatnonzero(trace.in_gaps()).tolist() == [3, 4, 5]
    (values,) = Follower(path).catch_up().values.values()
    assert values == [100, 101, 102, *range(106, 140)]
