"""sidecapture stores: STORE/channels/NAME/SHARD/capture_N.npy, described by JSON beside them."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

from tracecap.datasets import paper
from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.formats import npy
from tracecap.datasets.limits import MAX_MARKS
from tracecap.errors import warn
from tracecap.trace import HealthFinding, Phase

SCHEMA = "sidecapture.dataset/v1"

_CAPTURES = "channels/*/*/capture_*.npy"


def captures(store: Path) -> list[Path]:
    return sorted(store.glob(_CAPTURES))


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolving would follow a cache's links


def recognises(source: ForeignFile) -> bool:
    return npy.recognises(source) and _absolute(source.path).match(_CAPTURES)


def read(source: ForeignFile) -> list[Channel]:
    path = _absolute(source.path)
    store, name = path.parents[3], path.parents[1].name
    channel, *others = npy.read(source)
    if others:
        raise source.error("holds several rows of samples; expected one")
    record = _beside(source, store / "records") or {}
    if (schema := record.get("schema_version", SCHEMA)) != SCHEMA:
        raise source.error(f"its record has schema {schema!r}; this release reads {SCHEMA!r}")
    stated = record.get("channels", {}).get(name, {})
    if stated.get("shape", [len(channel.samples)])[-1] != len(channel.samples):
        raise source.error(
            f"holds {len(channel.samples)} samples, but its record says {stated['shape']}"
        )
    labels = paper.describe_folder(store.name)
    if labels is None and paper.in_dataset(store):
        warn(f"{store}: its name follows none of the dataset's patterns, so it has no label")
    rate_hz = stated.get("sample_rate_hz") or source.options.rate_hz
    if not rate_hz and (labels or paper.in_dataset(store)):
        rate_hz = paper.RATE_HZ
        warn(f"{store}: has records with no sample rate; taking the paper's {rate_hz:,.0f} S/s")

    channel.name, channel.unit = name, str(stated.get("unit") or "")
    channel.auxiliary = record.get("primary_channel", name) != name
    channel.meta = {"sensor": "external", "health": _findings(record), **(labels or {})}
    channel.settings = {"store": store.name, "sampler": record.get("sampler_metadata", {})}
    if record.get("captured_at"):
        channel.start = datetime.fromisoformat(record["captured_at"])
    if rate_hz:
        channel.interval_s = 1 / rate_hz
        if not channel.auxiliary:
            channel.meta["phases"] = _phases(_beside(source, store / "annotations") or [], rate_hz)
    return [channel]


def _beside(source: ForeignFile, folder: Path) -> Any:
    path = folder / _absolute(source.path).parent.name / f"{source.path.stem}.json"
    return ForeignFile(path, source.options).json() if path.is_file() else None


def _findings(record: dict[str, Any]) -> list[HealthFinding]:
    health = record.get("health", {})
    if health.get("ok", True):
        return []
    message = f"the recorder marked this capture as unhealthy: {health.get('issues')}"
    return [HealthFinding(check="recorder", severity="error", message=message[:500])]


def _phases(annotations: list[Any], rate_hz: float) -> list[Phase]:
    return [
        Phase(
            name=str(mark["name"]),
            start_s=mark["start_sample"] / rate_hz,
            end_s=mark["end_sample"] / rate_hz,
        )
        for mark in list(annotations)[:MAX_MARKS]
        if isinstance(mark, dict) and None not in (mark.get("start_sample"), mark.get("end_sample"))
    ]
