"""The JSON reply to a Prometheus range query for dcgm-exporter's power metric."""

from typing import Any

import numpy as np

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.gpus import DCGM_BLANK, METRICS, GpuIdentity, metric_rank, of_gpu
from tracecap.datasets.channels.series import DeviceRows
from tracecap.datasets.channels.spool import Scratch
from tracecap.datasets.text.stamps import from_unix
from tracecap.types import Doubles

QUERY = "DCGM_FI_DEV_POWER_USAGE"


def recognises(source: ForeignFile) -> bool:
    text = source.head_text.lstrip().lower()
    return text.startswith(("{", "[")) and any(
        key in text for key in ('"resulttype"', '"errortype"', '"metric"', '"values"')
    )


def read(source: ForeignFile) -> list[Channel]:
    found: dict[tuple[GpuIdentity, str], list[Doubles]] = {}
    results = _results(source)
    for result in results:
        labels = {key.lower(): str(value) for key, value in result["metric"].items()}
        metric = labels.get("__name__", "power")
        if metric.lower() in METRICS or metric == source.options.channel:
            host = labels.get("hostname") or labels.get("node") or labels.get("instance", "")
            gpu = GpuIdentity(host, labels.get("gpu", ""), labels.get("uuid", ""))
            found.setdefault((gpu, metric), []).append(result["values"])
    if not found:
        held = sorted({str(result["metric"].get("__name__")) for result in results})
        raise source.error(f"holds {', '.join(held[:5]) or 'no series'}; expected {QUERY}")
    source.require_channels(len(found))
    best, scratch = min(metric_rank(metric.lower()) for _, metric in found), Scratch()
    channels = []
    for gpu, metric in sorted(found, key=lambda key: (key[0].order, key[1])):
        times_s, values = _joined(source, gpu, found[gpu, metric])
        template = Channel(metric, values, "W", start=from_unix(times_s[0]))
        template.auxiliary = metric_rank(metric.lower()) > best
        template.meta = {"sensor": "telemetry"}
        # A range query has a point at every step, so even one that is absent is a gap.
        series = DeviceRows(source, scratch, [of_gpu(template, gpu)], "telemetry", regular=True)
        values = np.where(np.abs(values) < DCGM_BLANK, values, np.nan)
        series.append(np.round(times_s - times_s[0], 6), [values])
        channels += series.channels()
    return channels


def _results(source: ForeignFile) -> list[dict[str, Any]]:
    document = source.json(object_hook=_compact)
    if isinstance(document, dict) and document.get("status", "success") != "success":
        raise source.error(f"is the reply to a failed query: {document.get('error')}")
    data = document.get("data", document) if isinstance(document, dict) else {"result": document}
    if data.get("resultType", "matrix") != "matrix":
        raise source.error("holds one instant; query /api/v1/query_range for a trace")
    return [result for result in data["result"] if len(result["values"])]


def _compact(member: dict[str, Any]) -> dict[str, Any]:
    """Python's lists take ten times the memory, so each series is packed once it is parsed."""
    if "values" in member:
        member["values"] = np.array(member["values"], dtype=np.float64).reshape(-1, 2)
    return member


def _joined(source: ForeignFile, gpu: GpuIdentity, parts: list[Doubles]) -> Doubles:
    """A GPU gets a new series for each pod and MIG slice, but its power is the whole board's."""
    points = np.concatenate(parts)
    if not np.isfinite(points[:, 0]).all():
        raise source.error("holds times that are not numbers")
    distinct = points[np.unique(points[:, 0], return_index=True)[1]]
    if len(parts) > 1 and len(distinct) < len(points) and not (gpu.index or gpu.identity):
        raise source.error("has overlapping series with no gpu or UUID label; query by GPU")
    return distinct.T
