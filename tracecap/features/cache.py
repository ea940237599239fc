"""Features of stored traces, kept by content so that a second run need not compute them."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load, save

from tracecap.datasets.sources import TraceRef
from tracecap.features.analysis import Analysis
from tracecap.features.extract import WindowFeatures, extract
from tracecap.files import partial_in


def cache_folder() -> Path:
    if "TRACECAP_CACHE" in os.environ:
        return Path(os.environ["TRACECAP_CACHE"])
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tracecap"


@cache
def _code_digest() -> str:
    """Part of every key, so that a release that corrects a feature never reads the old value."""
    root = Path(__file__).parent.parent
    names = ("features/**/*", "signals/*", "chunks", "records", "resample")
    modules = sorted(path for name in names for path in root.glob(f"{name}.py"))
    return hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()


def cached_extract(ref: TraceRef, analysis: Analysis) -> WindowFeatures:
    """Like `extract`. The samples are checked against their digest even on a hit.

    A foreign file has no digest, and is not cached: hashing costs as much as the features do.
    Nor are a user's features, since no key could cover all that a function depends on.
    """
    if ref.digest is None or analysis.own:
        return extract(ref.open(), analysis)
    meta = ref.meta.model_dump_json(include={"unit", "scale", "offset", "coupling", "gaps"})
    key = json.dumps([ref.digest, ref.index, meta, analysis.model_dump(), _code_digest()])
    name = hashlib.sha256(key.encode()).hexdigest()
    path = cache_folder() / name[:2] / name
    with ref.verifying() as trace:
        if (known := _read(path)) is not None:
            return known
        features = extract(trace, analysis)
    with suppress(OSError):  # a cache that can't be written only costs time
        content = save(features.arrays())
        with partial_in(path.parent) as partial:
            partial.write_bytes(hashlib.sha256(content).digest() + content)
            partial.replace(path)
    return features


def _read(path: Path) -> WindowFeatures | None:
    with suppress(OSError, SafetensorError, TypeError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return WindowFeatures(**load(content[32:]))  # type: ignore[arg-type,unused-ignore]
    return None
