"""The JSON replies to Prometheus queries for any exporter's power, and VictoriaMetrics exports."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracecap.datasets.channels.foreign_file import Channel, ForeignFile
from tracecap.datasets.channels.gpus import DCGM_BLANK
from tracecap.datasets.formats.logs.documents import documents, is_json
from tracecap.datasets.formats.logs.exporters import lacking, series_of
from tracecap.datasets.formats.logs.series import Series, rows_for, skip_the_rest
from tracecap.datasets.text.stamps import from_unix
from tracecap.types import Doubles

UNNAMED = "power"

_MARK = re.compile(r'(?i)"(?:resultType|errorType)"\s*:|"metric"\s*:\s*\{')


def recognises(source: ForeignFile) -> bool:
    return bool(_MARK.search(source.head_text)) and is_json(source)


def read(source: ForeignFile) -> list[Channel]:
    found: dict[Series, list[Doubles]] = {}
    names, regular = set(), True
    for labels, points, stepped in _results(source):
        names.add(name := labels.pop("__name__", UNNAMED))
        source.rows.total += len(points)
        if (meaning := series_of(source, name, labels)) is None:
            continue
        series, factor = meaning
        if name == UNNAMED:  # an expression, such as `max by (gpu) (...)`
            remark = "is the result of a query that names no metric; taking it as watts"
            series = series._replace(metric=series.metric._replace(unit="W", remark=remark))
        points[:, 1] = np.where(np.abs(points[:, 1]) < DCGM_BLANK, points[:, 1] * factor, np.nan)
        found.setdefault(series, []).append(points)
        regular = regular and stepped
    if not found:
        raise source.error(lacking(names))
    joined = {series: _joined(source, series, parts) for series, parts in found.items()}
    if max(len(times_s) for times_s, _ in joined.values()) == 1:
        raise source.error("holds one instant; query /api/v1/query_range for a trace")
    for series in [series for series, (times_s, _) in joined.items() if len(times_s) == 1]:
        source.rows.drop("alone in its series", joined.pop(series).shape[1])
    zero_s = min(times_s[0] for times_s, _ in joined.values())
    channels = []
    # A range query has a point at every step, so even one that is absent is a gap.
    for series, rows in rows_for(source, joined, regular=regular, start=from_unix(zero_s)).items():
        times_s, values = joined[series]
        rows.append(np.round(times_s - zero_s, 6), [values])
        channels += rows.channels()
    skip_the_rest(source, "another metric, or a repeat")
    return channels


def _results(source: ForeignFile) -> Iterator[tuple[dict[str, str], Doubles, bool]]:
    """Each series' labels, its points as rows of time and value, and whether it has fixed steps."""
    for document, _ in documents(source, _compact):
        if document.get("status", "success") != "success":
            raise source.error(f"is the reply to a failed query: {document.get('error')}")
        for result in document.get("data", document).get("result", [document]):
            labels = {key.lower(): str(value) for key, value in result["metric"].items()}
            if len(points := result["points"]):
                yield labels, points, "values" in result and "timestamps" not in result


def _compact(member: dict[str, Any]) -> dict[str, Any]:
    """Python's lists take ten times the memory, so each series is packed once it is parsed."""
    if isinstance(member.get("metric"), dict):
        points = np.array(member.get("values", member.get("value")), dtype=np.float64)
        if "timestamps" in member:
            points = np.column_stack([np.divide(member["timestamps"], 1000), points])
        member = dict.fromkeys(member) | {"metric": member["metric"]}
        member["points"] = points.reshape(-1, 2)
    return member


def _joined(source: ForeignFile, series: Series, parts: list[Doubles]) -> Doubles:
    """A GPU gets a new series for each pod and MIG slice, but its power is the whole board's."""
    points = np.concatenate(parts)
    if not np.isfinite(points[:, 0]).all():
        raise source.error("holds times that are not numbers")
    _, firsts, which = np.unique(points[:, 0], return_index=True, return_inverse=True)
    if differing := int((np.abs(points[:, 1] - points[firsts[which], 1]) > 0).sum()):
        if not (series.gpu.index or series.gpu.identity):
            raise source.error("has overlapping series with no gpu or UUID label; query by GPU")
        source.rows.drop("at odds with another series of its GPU", differing)
    return points[firsts].T
