"""Traced kernels, stored so that they can be evaluated at any batch size and sequence length.

A kernel's FLOPs and bytes are each a sum of coefficients times `terms(batch, seq)`.
"""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tracecap.errors import InputError, newer_format
from tracecap.files import atomic_path
from tracecap.types import Doubles
from tracecap.workloads.kernels import Kernels

FORMAT_VERSION = 1
FOLDER = Path(__file__).parent / "timelines"
PROGRAMS_TIMELINE = "programs"

# Powers of batch and of sequence length. One more term follows: the share of experts in use.
POWERS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2))
TERMS = len(POWERS) + 1
COLUMNS = 2 * TERMS + 3  # FLOPs terms, bytes terms, kind, precision, dispatches


class UntraceableError(InputError):
    """What a model computes depends on its data, so it can't be traced on the meta device."""

    def __init__(self, message: str, weight_bytes: int = 0) -> None:
        super().__init__(message)
        self.weight_bytes = weight_bytes


class Place(NamedTuple):
    """Where in a text model a kernel or a tensor belongs."""

    layer: int = -1  # -1 before the first layer, and the number of layers after the last
    split: bool = False  # in attention or the MLP, which tensor parallelism splits
    linear: bool = False  # in one of their linear layers, which FP8 replaces


class Layers(BaseModel):
    """A decoder's stack of layers. The sizes are one layer's."""

    count: int
    state_bytes: int  # what a token carries from one layer to the next
    cache_bytes: int  # a token's keys and values
    attention_flops: int  # for one token attending to one other


class Tensor(BaseModel):
    """A trained tensor. Tensors of one `shape` share their optimizer kernels."""

    shape: str
    elements: int
    bytes: int
    ready_at: int  # kernels of the backward pass that run before it has its gradient
    place: Place = Place()


class Facts(BaseModel):
    """What tracing learnt, besides the kernels."""

    format_version: int = FORMAT_VERSION
    parameters: int = 0
    active_parameters: int = 0  # those that multiply each token
    weight_bytes: int = 0
    images: bool = False
    routed_share: float = 0.0  # of a layer's experts, for one token
    longest_seq: int | None = None  # where positions are learnt, and so can run out
    layers: Layers | None = None
    trained: dict[str, list[Tensor]] = {}  # by `full` or `lora`
    peak_bytes: dict[str, list[list[float]]] = {}  # by segment: terms at each candidate peak
    spans: dict[str, tuple[int, int]] = {}


def terms(batch: int, seq: int, experts_in_use: float = 1.0) -> Doubles:
    return np.array([*(float(batch) ** i * float(seq) ** j for i, j in POWERS), experts_in_use])


@dataclass(frozen=True, eq=False)
class Timeline:
    """Named segments of kernels. Layers repeat, so each distinct kernel is one row of `table`."""

    facts: Facts
    table: Doubles
    order: NDArray[np.int32]
    places: NDArray[np.int16] | None = None  # a row of `Place` for each of `order`

    @classmethod
    def build(
        cls, facts: Facts, segments: Mapping[str, Doubles], places: Sequence[Place] = ()
    ) -> Self:
        ends = np.cumsum([len(rows) for rows in segments.values()]).tolist()
        spans = dict(zip(segments, zip([0, *ends], ends, strict=False), strict=True))
        seen: dict[bytes, int] = {}
        rows = np.concatenate(list(segments.values()))
        order = [seen.setdefault(row.tobytes(), len(seen)) for row in rows]
        table = np.frombuffer(b"".join(seen), dtype=np.float64).reshape(-1, COLUMNS)
        facts = facts.model_copy(update={"spans": spans})
        located = np.array(places, np.int16) if places else None
        return cls(facts, table, np.array(order, np.int32), located)

    def kernels(self, segment: str, batch: int = 1, seq: int = 1) -> Kernels:
        tokens = batch if segment.endswith("/decode") else batch * seq
        values = terms(batch, seq, 1 - (1 - self.facts.routed_share) ** tokens)
        rows = self.table[self.order[slice(*self.facts.spans[segment])]]
        return Kernels(
            rows[:, :TERMS] @ values,
            rows[:, TERMS : 2 * TERMS] @ values,
            rows[:, -3].astype(np.uint8),
            rows[:, -2].astype(np.uint8),
            rows[:, -1].astype(np.uint16),
        )

    def places_of(self, segment: str) -> NDArray[np.int16]:
        """Shape (3, kernels): the fields of each kernel's `Place`."""
        first, stop = self.facts.spans[segment]
        if self.places is None:
            return np.tile(np.array(Place(), np.int16), (stop - first, 1)).T
        return self.places[first:stop].T

    def peak_bytes(self, segment: str, batch: int = 1, seq: int = 1) -> float:
        """The most memory that a segment holds at once, beyond the weights."""
        return float(np.max(np.array(self.facts.peak_bytes[segment]) @ terms(batch, seq)))

    def save(self, path: Path) -> None:
        facts = np.frombuffer(self.facts.model_dump_json().encode(), dtype=np.uint8)
        arrays: dict[str, Any] = {"facts": facts, "table": self.table, "order": self.order}
        if self.places is not None:
            arrays["places"] = self.places
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as arrays:
                facts = Facts.model_validate_json(arrays["facts"].tobytes())
                timeline = cls(facts, arrays["table"], arrays["order"], arrays.get("places"))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path}: is not a readable timeline; `tracecap workloads rebuild` writes it again"
            ) from error
        if facts.format_version > FORMAT_VERSION:
            raise newer_format(path, "timeline", facts.format_version, FORMAT_VERSION)
        return timeline
