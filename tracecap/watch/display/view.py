"""A watch's status, drawn for a terminal."""

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tracecap import words
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.verdict.result import DeviceResult
from tracecap.watch.events import WatchEvent
from tracecap.watch.recording.archive import size_text
from tracecap.watch.recording.messages import Glance
from tracecap.watch.status import DeviceStatus, Status

MOST_DEVICES = 16
_BARS = "▁▂▃▄▅▆▇█"
_VERDICT_STYLES = {"consistent": "green", "violation": "bold red", "inconclusive": "yellow"}
_EVENT_STYLES = {"alarm": "bold red", "fault": "yellow", "gap": "yellow", "misdated": "yellow"}
_DOING = {Activity.IDLE: "idle", Activity.LOADING: "loading", Activity.DEAD: "no signal"}


def live_view(status: Status) -> Live:
    """While it is entered, it redraws the status on standard error."""
    return Live(
        console=Console(stderr=True),
        get_renderable=lambda: render(status),
        refresh_per_second=1,
        redirect_stdout=False,
    )


def render(status: Status) -> RenderableType:
    so_far = status.so_far
    results = {each.device: each for each in so_far.devices} if so_far else {}
    table = Table(box=None, pad_edge=False)
    table.add_column("device", overflow="ellipsis")
    for title in ("so far", "now", "load", "covered", "episodes"):
        table.add_column(title, no_wrap=True)
    names = list(status.devices)
    if len(names) > MOST_DEVICES:
        names = list(results or names)[:MOST_DEVICES]  # the most suspect come first
        table.caption = f"and {len(status.devices) - MOST_DEVICES:,} more"
    for name in names:
        table.add_row(_plain(name), *_cells(status.devices[name], results.get(name)))
    marks = ["rehearsal"] * bool(so_far and so_far.rehearsal)
    marks += ["operator telemetry only"] * bool(so_far and so_far.telemetry_only)
    heading = Text.assemble(
        _plain(status.source, "bold"),
        ("  connected", "green") if status.is_connected else ("  not connected", "yellow"),
        f"  disk {size_text(status.used_bytes)} of {size_text(status.budget_bytes)}",
        ("".join(f"  {mark}" for mark in marks), "cyan"),
    )
    return Group(heading, "", table, "", *map(event_line, list(status.events)))


def event_line(event: WatchEvent) -> Text:
    style = _EVENT_STYLES.get(event.event, "")
    return _plain(f"{event.time:%H:%M:%SZ} {event.event:<9} {event.message}", style)


def _cells(status: DeviceStatus, result: DeviceResult | None) -> list[Text]:
    glances = [glance for glance in list(status.glances) if len(glance.windows)]
    if result is None or not (result.recordings or result.coverage.declared_s):
        return [Text("starting", "dim"), _now(status, glances), _load(glances)]
    return [
        Text(result.verdict, _VERDICT_STYLES[result.verdict]),
        _now(status, glances),
        _load(glances),
        Text(words.share(result.coverage.share)),
        Text(f"{sum(result.episode_count.values()):,}"),
    ]


def _now(status: DeviceStatus, glances: list[Glance]) -> Text:
    if status.fault:
        return Text("sensor fault", "yellow")
    if not glances:
        return Text("")
    if glances[-1].is_suspect and status.open_episodes:
        return Text(status.open_episodes[0].finding, "bold red")
    if glances[-1].is_suspect:
        return Text("suspect", "yellow")
    return Text(_DOING.get(Activity(glances[-1].windows["activity"][-1]), "working"))


def _load(glances: list[Glance]) -> Text:
    """One bar for each window, in red if it was over a threshold."""
    loads = [max(float(glance.windows["load"][-1]), 0.0) for glance in glances]
    highest = max(loads, default=0.0) or 1.0
    bars = (_BARS[round(load / highest * (len(_BARS) - 1))] for load in loads)
    styles = ("red" if glance.is_suspect else "blue" for glance in glances)
    return Text.assemble(*zip(bars, styles, strict=True))


def _plain(text: str, style: str = "") -> Text:
    """Names come from files, so they may neither hold markup nor rewrite the terminal."""
    return Text(words.one_line(text, "?"), style)
