"""Recording the kernels and the memory of PyTorch code that runs on the meta device."""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tracecap.types import Doubles
from tracecap.workloads.kernels import Kind
from tracecap.workloads.lab.costs import Cost, Sizes, costs_of, precision_of, tensors_in
from tracecap.workloads.timeline import COLUMNS, TERMS, Place, terms

META = torch.device("meta")

# Where memory peaks depends on the batch, so the peak is noted for each of these.
_TYPICAL_TERMS = np.array([terms(1, 32), terms(8, 512), terms(64, 512), terms(8, 8192)])
_SYNC = Cost(np.zeros(TERMS), np.zeros(TERMS), Kind.SYNC)
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "resize_", "set_", "sym_", "is_", "_nnz")


class TracedSegment(NamedTuple):
    rows: Doubles
    peak_bytes: list[list[float]]
    places: list[Place]


class _Known(NamedTuple):
    """An operator's outputs and kernels. Meta kernels are slow, and layers repeat."""

    layouts: list[tuple[Any, ...]] | None  # None if it returns its first argument
    rows: list[Doubles]


class KernelRecorder(TorchDispatchMode):
    """Counts memory from its creation, and kernels from the last `take`."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sizes = sizes
        self._known: dict[Hashable, _Known] = {}
        self.locate: Callable[[], Place] = Place
        self._rows: list[Doubles] = []
        self._places: list[Place] = []
        self._dispatches = 0
        self._live = np.zeros(TERMS)
        self._peaks = np.zeros((len(_TYPICAL_TERMS), TERMS))
        self._peak_bytes = np.zeros(len(_TYPICAL_TERMS))

    def __len__(self) -> int:
        return len(self._rows)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with AsOnCuda(self), self:
            yield

    def take(self, *, from_now: bool = False) -> TracedSegment:
        """What was recorded since the last call. `from_now` leaves out memory that is held now."""
        rows = np.array(self._rows).reshape(-1, COLUMNS)
        peaks = np.unique(self._peaks - (self._live if from_now else 0), axis=0)
        places = self._places
        self._rows, self._places, self._dispatches = [], [], 0
        self._peaks[:], self._peak_bytes = self._live, _TYPICAL_TERMS @ self._live
        return TracedSegment(rows, peaks.tolist(), places)

    def live_bytes(self) -> Doubles:
        return self._live.copy()

    def wait(self) -> None:
        self.add(_SYNC)

    def add(self, cost: Cost) -> None:
        self._dispatches += 1
        self._launch([_row(cost)])

    def _launch(self, rows: list[Doubles]) -> None:
        for row in rows:
            self._rows.append(row := row.copy())
            self._places.append(self.locate())
            row[-1], self._dispatches = min(self._dispatches, 1000), 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._dispatches += 1
        if func.is_view:
            return func(*args, **kwargs)
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            # Reading a value waits for the GPU. The checks that models make come out true.
            self._launch([_row(_SYNC)])
            return True if args[0].dtype == torch.bool else 1
        key = (func, _signature(args), _signature(tuple(kwargs.items())))
        if known := self._known.get(key):
            self._launch(known.rows)
            if known.layouts is None:
                return args[0]
            made = [self._hold(_empty(*layout)) for layout in known.layouts]
            return made[0] if len(func._schema.returns) == 1 else tuple(made)
        return self._first_call(key, func, args, kwargs)

    def _first_call(self, key: Hashable, func: Any, args: Any, kwargs: Any) -> Any:
        result = _call(func, args, kwargs)
        inputs, outputs = tensors_in((args, kwargs)), tensors_in(result)
        if not any(tensor.is_meta for tensor in [*inputs, *outputs]):
            return result
        rows = []
        if not func.__name__.startswith(_NO_KERNEL):
            rows = [_row(cost) for cost in costs_of(func, args, kwargs, result, self.sizes)]
            self._launch(rows)
        if func._schema.is_mutable or func is torch.ops.aten._unsafe_view.default:
            if rows and result is args[0] and result.is_meta:
                self._known[key] = _Known(None, rows)
            return result
        dense = [each for each in outputs if each.is_meta and each.layout == torch.strided]
        for tensor in dense:
            self._hold(tensor)
        if dense and len(dense) == len(func._schema.returns) and not isinstance(result, list):
            layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in dense]
            self._known[key] = _Known(layouts, rows)
        return result

    def _hold(self, tensor: torch.Tensor) -> torch.Tensor:
        size = self.sizes.bytes(tensor)
        self._live += size
        weakref.finalize(tensor.untyped_storage(), self._live.__isub__, size).atexit = False
        live_bytes = _TYPICAL_TERMS @ self._live
        if (higher := live_bytes > self._peak_bytes).any():
            self._peaks[higher], self._peak_bytes[higher] = self._live, live_bytes[higher]
        return tensor


def _row(cost: Cost) -> Doubles:
    return np.concatenate([cost.flops, cost.bytes, [cost.kind, cost.precision, 0]])


def _empty(shape: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, stride, dtype=dtype, device=META)


def _signature(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        stride = value.stride() if value.layout == torch.strided else None
        return value.shape, stride, value.dtype, value.is_meta
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return type(value).__name__, value


def _call(func: Any, args: Any, kwargs: Any) -> Any:
    """Run an operator, standing in where meta has no kernel or no data to give."""
    aten = torch.ops.aten
    if func is aten.mv.default and args[0].layout == torch.sparse_csr:
        return args[1].new_empty(args[0].shape[0])
    if func is aten.copy_.default and args[1].is_meta and not args[0].is_meta:
        return args[0]
    return func(*args, **kwargs)


class AsOnCuda(TorchFunctionMode):
    """Keeps whole the functions that CUDA fuses, and that meta would take apart."""

    def __init__(self, recorder: KernelRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention:
            causal = kwargs.get("is_causal", False)
            fused: Any = _FusedAttention
            return fused.apply(self._recorder, causal, *args[:3])
        if func is functional.dropout and kwargs.get("training") and kwargs.get("p"):
            return torch.native_dropout(args[0], kwargs["p"], True)[0]
        return func(*args, **kwargs)


def _by_token(like: torch.Tensor, width: int) -> torch.Tensor:
    """Flash attention lays its outputs out token by token, not head by head."""
    batch, heads, tokens, _ = like.shape
    return like.new_empty(batch, tokens, heads, width).transpose(1, 2)


class _FusedAttention(torch.autograd.Function):
    """One kernel, which never writes out the scores and skips the masked half of them."""

    @staticmethod
    def forward(context: Any, recorder: KernelRecorder, causal: bool, *states: torch.Tensor) -> Any:
        query, key, value = states
        output = _by_token(query, value.shape[-1])
        scores = recorder.sizes.product([*query.shape[:3], key.shape[2]])
        flops = scores * (query.shape[-1] + value.shape[-1]) * (1 if causal else 2)
        moved = recorder.sizes.bytes(*states, output)
        context.recorder = recorder
        context.cost = Cost(flops, moved, Kind.ATTENTION, precision_of(query))
        context.save_for_backward(*states, output)
        recorder.add(context.cost)
        return output

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        cost = context.cost  # five products against two, as the scores are computed again
        context.recorder.add(cost._replace(flops=2.5 * cost.flops, bytes=2 * cost.bytes))
        return None, None, *(_by_token(each, each.shape[-1]) for each in context.saved_tensors[:3])
