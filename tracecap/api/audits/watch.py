"""A live audit."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ByteSize

from tracecap.api.arguments import Location, Names, Positive, checked, names, read_options, valid
from tracecap.api.audits.audit import ProfileArgument, planned
from tracecap.api.audits.enroll import DeclarationArgument
from tracecap.api.models import ModelArgument
from tracecap.audit.plan import BUDGET
from tracecap.capture.rig import load_rig
from tracecap.datasets.options import ReadOptions
from tracecap.errors import InputError
from tracecap.signing.keys import load_private_key
from tracecap.signing.terms import load_terms
from tracecap.twin import Stretch
from tracecap.watch.display.metrics import MetricsServer, parse_address
from tracecap.watch.events import WatchEvent
from tracecap.watch.monitor import Monitor, WatchResult, WatchSettings
from tracecap.watch.sources.log import LogSource
from tracecap.watch.sources.readings import LiveSource
from tracecap.watch.sources.rig import RigSource
from tracecap.workloads import choose_workload


@checked
def watch(
    declaration: DeclarationArgument,
    *,
    output: Location,
    key: Location,
    model: ModelArgument | None = None,
    profile: ProfileArgument | None = None,
    false_alarm_budget: Positive = BUDGET,
    rehearsal: bool = False,
    terms: Location | None = None,
    setup: Location | None = None,
    resource: str | None = None,
    workloads: Names = (),
    capture_rate_hz: Positive | None = None,
    follow: Location | None = None,
    disk_budget: str | int = "10GB",
    segment_s: Positive | None = None,
    duration_s: Positive | None = None,
    metrics: str | None = None,
    events: bool = False,
    on_event: Callable[[WatchEvent], None] | None = None,
    attend: Callable[[Monitor, str | None], AbstractContextManager[object]] | None = None,
    **read: Any,
) -> WatchResult:
    """Record and audit the rig `setup`, or the growing log `follow`, until it ends or is stopped.

    `attend` gets the monitor, with its `status` and `stop`, and the metrics' URL. It returns a
    context that lasts while the watch runs. `events` writes JSON Lines to standard output.
    A new chain commits to the signed `terms`, and the watch is held to its chain's terms.
    """
    options, folder = read_options(**read), Path(output)
    if isinstance(disk_budget, str) and not re.search("(?i)[kmgt]", disk_budget):
        raise InputError(f"`disk_budget={disk_budget}` is not a size with a unit, such as 500MB")
    budget_bytes = valid("disk_budget", disk_budget, ByteSize)
    with ExitStack() as stack:
        plan = stack.enter_context(
            planned(declaration, model, profile, false_alarm_budget, rehearsal)
        )
        private = load_private_key(Path(key))
        agreed = load_terms(Path(terms)) if terms else None
        settings = WatchSettings(
            folder, private, budget_bytes, segment_s, duration_s, events, agreed
        )
        source: LiveSource
        if follow and not (setup or resource or workloads or capture_rate_hz):
            source = stack.enter_context(closing(LogSource(Path(follow), options, folder)))
        elif setup and not follow:
            if replace(options, rate_hz=None, device=None) != ReadOptions():
                raise InputError(
                    "a rig takes only `capture_rate_hz=` and `device=`; its file says the rest"
                )
            rate_hz, stretches = capture_rate_hz or options.rate_hz, list(_stretches(workloads))
            source = RigSource(load_rig(Path(setup), resource), options.device, rate_hz, stretches)
        else:
            raise InputError(
                "expected one source: `setup=...` (with any `resource=`, `workloads=` or "
                "`capture_rate_hz=`), or `follow=...`"
            )
        monitor, url = Monitor(plan, source, settings, on_event), None
        if metrics:
            url = stack.enter_context(
                closing(MetricsServer(monitor.status, *parse_address(metrics)))
            ).url
        with attend(monitor, url) if attend else nullcontext():
            try:
                return monitor.run()
            except InputError as error:
                if setup:  # a rig's advice is about the rate that it records at
                    error.args = (str(error).replace("`rate_hz=", "`capture_rate_hz="),)
                raise


def _stretches(workloads: Names) -> Iterator[Stretch]:
    for text in names(workloads):
        name, _, seconds = text.rpartition(":")
        if name and seconds and not seconds[0].isidentifier():  # else it may be MODULE:NAME
            yield Stretch(choose_workload(name), valid("workloads", seconds, Positive))
        else:
            yield Stretch(choose_workload(text.removesuffix(":")))
