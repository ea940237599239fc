"""A commented declaration for the operator to fill in."""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tracecap.audit.declaration import FORMAT_VERSION, Declaration, start_of
from tracecap.datasets.sources import TraceRef

PLACEHOLDER = "Operator's name"

_TEMPLATE = """\
# A declaration for `tracecap audit`: what these GPUs do, and when.
format_version = {format_version}
operator = {operator}

# Each GPU, named as in its traces (`tracecap info` shows the name).
devices = {devices}

# The least share of the declared time that usable recordings must cover, and the longest
# time that may pass without one. For a scope that takes short captures at random times,
# lower the first and raise the second.
least_coverage = {least_coverage}
longest_gap_s = {longest_gap_s}

# An AC probe shows the same for an idle GPU as when it is unplugged. A quiet spell counts
# as idling only up to this length; `tracecap challenge` can break up a longer one.
longest_quiet_s = {longest_quiet_s}

# Idling and model loading are always reported. They are permitted unless these are false.
allow_idle = true
allow_loading = true

# The declared work, learnt by `tracecap enroll`. The path is relative to this file.
{profile}

# If true, any work unlike the profile is a violation, even of a permitted class. If false,
# such work makes the audit inconclusive, until it is explained or enrolled.
only_enrolled = {only_enrolled}

# Gives an idle level, for a rig whose own idling was never enrolled.
# gpu_model = "h100-sxm"

# One [[span]] for each stretch of time. Times need a zone: Z, or an offset such as +01:00.
# The spans of one device may not overlap.
[[span]]
start = {start}
end = {end}
permitted = {permitted}  # any of "training", "inference" and "non_ai"; [] for none
# devices = {first_device}  # if the span is not for all of them
"""


def template(
    devices: Sequence[str] = ("gpu-0",),
    start: datetime | None = None,
    end: datetime | None = None,
    *,
    operator: str = PLACEHOLDER,
    permitted: Sequence[str] = ("inference",),
    profile: str | None = None,
    only_enrolled: bool = False,
) -> str:
    """By default, for the 24 hours from the start of this one."""
    start = start or datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    limits = ("least_coverage", "longest_gap_s", "longest_quiet_s")
    return _TEMPLATE.format(
        format_version=FORMAT_VERSION,
        only_enrolled=_toml(only_enrolled),
        operator=_toml(operator),
        devices=_toml(list(devices)),
        first_device=_toml(list(devices[:1])),
        profile=f"profile = {_toml(profile)}" if profile else '# profile = "serving.profile"',
        start=_toml_time(start),
        end=_toml_time(end or start + timedelta(days=1)),
        permitted=_toml(list(permitted)),
        **{name: Declaration.model_fields[name].default for name in limits},
    )


def extent_of(refs: Sequence[TraceRef]) -> tuple[list[str], datetime, datetime]:
    """The devices of some traces, and the whole seconds that they span."""
    starts_s = [start_of(ref.meta, ref.source).timestamp() for ref in refs]
    ends_s = [start_s + ref.duration_s for start_s, ref in zip(starts_s, refs, strict=True)]
    devices = list(dict.fromkeys(ref.meta.device for ref in refs if ref.meta.device))
    return (
        devices or ["gpu-0"],
        datetime.fromtimestamp(math.floor(min(starts_s)), UTC),
        datetime.fromtimestamp(math.ceil(max(ends_s) - 1e-3), UTC),
    )


def as_toml(declaration: Declaration) -> str:
    """A declaration that was made in Python, as the file that a bundle holds."""
    keys = declaration.model_dump(mode="json", by_alias=True, exclude_none=True)
    tables = [("[[span]]\n", span) for span in keys.pop("span")]
    return "\n".join(
        head + "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())
        for head, table in [("", keys), *tables]
    )


def _toml(value: object) -> str:
    """JSON's strings are TOML's, but for DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _toml_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")
