"""The kernels that CUDA launches for one PyTorch operator, with their FLOPs and bytes.

Tracing uses a prime batch size and a prime sequence length. Every size then factors into powers of
the two and a constant, so one trace gives each cost at every batch size and length.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from tracecap.types import Doubles
from tracecap.workloads.kernels import Kind, Precision
from tracecap.workloads.timeline import POWERS, TERMS

Terms = Doubles
Tensor = torch.Tensor


class Cost(NamedTuple):
    flops: Terms
    bytes: Terms
    kind: Kind
    precision: Precision = Precision.SINGLE


@dataclass(frozen=True)
class Sizes:
    """The primes being traced with. Without them, every size is a constant."""

    batch: int | None = None
    seq: int | None = None

    def product(self, factors: Iterable[int]) -> Terms:
        # A length that is one off, such as a cache before its new token, grows with the length.
        near = (self.seq - 1, self.seq + 1) if self.seq else ()
        rest = math.prod(self.seq if self.seq and each in near else each for each in factors)
        powers = [0, 0]
        for axis, prime in enumerate((self.batch, self.seq)):
            while prime and rest and rest % prime == 0 and powers[axis] < POWERS[-1][axis]:
                rest, powers[axis] = rest // prime, powers[axis] + 1
        terms = np.zeros(TERMS)
        terms[POWERS.index((powers[0], powers[1]))] = rest
        return terms

    def elements(self, tensor: Tensor) -> Terms:
        return self.product(tensor.shape)

    def bytes(self, *tensors: Tensor) -> Terms:
        """A broadcast dimension is read once."""
        total = np.zeros(TERMS)
        for tensor in tensors:
            stored = (
                size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step
            )
            total += self.product(stored) * tensor.element_size()
        return total


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MATMULS = _names("mm addmm bmm baddbmm _int_mm")
_GATHERS = _names("embedding index index_select gather nll_loss_forward")
_SCATTERS = _names("index_put _index_put_impl index_add index_copy scatter scatter_add")
_COPIES = _names("copy _to_copy clone")
_RANDOM = _names("normal uniform bernoulli randn rand randint randn_like rand_like randint_like")
_FILLS = _names("fill zero zeros_like ones_like full_like new_zeros new_ones new_full") | _RANDOM
_REDUCTIONS = _names(
    "sum mean amax amin max min argmax any all dot var cumsum linalg_vector_norm _softmax "
    "_log_softmax _softmax_backward_data _log_softmax_backward_data native_layer_norm "
    "native_layer_norm_backward native_batch_norm native_batch_norm_backward topk sort "
    "native_group_norm native_group_norm_backward avg_pool2d avg_pool3d mse_loss"
)
_REARRANGEMENTS = _names("cat stack roll constant_pad_nd")
_FEW_ADDRESSES = 4096
_FFT_POINTS_PER_PASS = 4096  # about what fits in a multiprocessor's shared memory
_PANEL_COLUMNS = 128  # of a triangle, that the dense solvers take on in one launch
_PRECISIONS = {
    torch.bfloat16: Precision.HALF,
    torch.float16: Precision.HALF,
    torch.float64: Precision.DOUBLE,
    torch.complex128: Precision.DOUBLE,
    torch.int8: Precision.INT8,
}


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def precision_of(tensor: Tensor) -> Precision:
    return _PRECISIONS.get(tensor.dtype, Precision.SINGLE)


def _vector_precision(tensor: Tensor) -> Precision:
    """Off the tensor cores, narrow types are worked on as float32."""
    return Precision.DOUBLE if precision_of(tensor) is Precision.DOUBLE else Precision.SINGLE


def costs_of(op: Any, args: Any, kwargs: Any, result: Any, sizes: Sizes) -> list[Cost]:
    """The kernels of an operator that does work on the device."""
    name = op.overloadpacket.__name__.removesuffix("_")
    given, outputs = tensors_in((args, kwargs)), tensors_in(result)
    inputs = [tensor for tensor in given if tensor.is_meta]
    if name.startswith(("_foreach_", "_fused_adam")):
        return [_multi_tensor(name, args, inputs, outputs, sizes)]
    if name == "mv" and args[0].layout == torch.sparse_csr:
        return [_sparse_product(args[0], outputs[0], sizes)]
    if not any(tensor.numel() and tensor.layout == torch.strided for tensor in outputs):
        return []
    output, written = outputs[0], sizes.bytes(*outputs)
    if name == "as_strided":  # in place, it only relabels
        return []
    if name in _COPIES:
        return [_copy(given[-1], output, sizes)]
    if name in _FILLS:
        kind = Kind.RANDOM if name in _RANDOM else Kind.ELEMENTWISE
        return [Cost(sizes.elements(output), written, kind)]
    if name in _GATHERS:
        kind = Kind.RANDOM_ACCESS if inputs[0].dim() == 1 else Kind.STRIDED_COPY
        return [Cost(np.zeros(TERMS), 2 * written + sizes.bytes(*inputs[1:]), kind)]
    if name in _SCATTERS:
        return [_scatter(name, inputs, sizes)]
    if name == "_grouped_mm":
        return [_grouped_product(args[0], args[1], output, sizes)]

    moved = sizes.bytes(*inputs) + written
    if name in _MATMULS:
        flops = 2 * sizes.product([*output.shape, inputs[-1].shape[-2]])
        return [Cost(flops, moved, Kind.MATMUL, precision_of(inputs[-1]))]
    if name == "convolution":
        return _convolution(args, output, sizes)
    if name == "convolution_backward":
        return _convolution_gradients(args, result, sizes)
    if name in ("linalg_cholesky_ex", "linalg_solve_triangular"):
        return _triangular(inputs[0], output, moved, sizes, factors=name == "linalg_cholesky_ex")
    if name == "_linalg_eigh":
        return _eigenvectors(inputs[0], sizes)
    if name.startswith("_fft_"):
        return _fft(inputs[0], args[1], moved, sizes)
    if name in ("sort", "topk") and inputs[0].dim() == 1:
        return _radix(name, inputs[0], written, sizes)

    largest = max([*inputs, *outputs], key=Tensor.numel)
    precision = _vector_precision(largest)
    if name == "histc":
        kind = Kind.ATOMIC
    elif name == "searchsorted":
        kind = Kind.RANDOM_ACCESS
    elif name in _REDUCTIONS and torch.Tag.pointwise not in op.tags:
        kind = Kind.REDUCTION
    elif name not in _REARRANGEMENTS and _vectorised(inputs, output):
        kind = Kind.ELEMENTWISE
    else:
        kind = Kind.STRIDED_COPY
    cost = Cost(sizes.elements(largest), moved, kind, precision)
    if name.startswith(("native_batch_norm", "native_group_norm")):  # the statistics come first
        return [cost._replace(bytes=sizes.bytes(*inputs)), cost._replace(kind=Kind.ELEMENTWISE)]
    if "layer_norm" in name or "softmax" in name:  # their kernels read only contiguous rows
        scattered = (tensor for tensor in inputs if not tensor.is_contiguous())
        copies = [
            Cost(np.zeros(TERMS), 2 * sizes.bytes(each), Kind.STRIDED_COPY) for each in scattered
        ]
        return [*copies, cost]
    return [cost]


def _layout(tensor: Tensor) -> list[tuple[int, int]]:
    return [pair for pair in zip(tensor.shape, tensor.stride(), strict=True) if pair[0] > 1]


def _vectorised(inputs: Sequence[Tensor], output: Tensor) -> bool:
    """CUDA's fast path needs operands that are dense, alike in layout, and of one type."""
    span = 1 + sum((size - 1) * step for size, step in _layout(output))
    return (
        span == output.numel()
        and all(_layout(tensor) == _layout(output) for tensor in inputs)
        and len({tensor.dtype for tensor in [*inputs, output]} - {torch.bool}) <= 1
    )


def _copy(source: Tensor, target: Tensor, sizes: Sizes) -> Cost:
    if source.is_meta != target.is_meta:
        return Cost(np.zeros(TERMS), sizes.bytes(target), Kind.HOST_TRANSFER)
    narrows = source.dtype == torch.float32 and precision_of(target) is Precision.HALF
    if _vectorised([source], target):
        kind = Kind.COPY
    elif narrows and _layout(source) == _layout(target):  # the one cast with a vectorised kernel
        kind = Kind.ELEMENTWISE
    else:
        kind = Kind.STRIDED_COPY
    return Cost(np.zeros(TERMS), sizes.bytes(source, target), kind)


def _scatter(name: str, inputs: Sequence[Tensor], sizes: Sizes) -> Cost:
    target, source = inputs[0], inputs[-1]
    if target.dim() > 1:
        kind = Kind.STRIDED_COPY
    elif "add" in name and target.numel() <= _FEW_ADDRESSES:
        kind = Kind.ATOMIC
    else:
        kind = Kind.RANDOM_ACCESS
    return Cost(sizes.elements(source), sizes.bytes(*inputs[1:], source), kind)


def _filtering(maps: Tensor, filters: Tensor, groups: int, moved: Terms, sizes: Sizes) -> Cost:
    """`maps` is the side of a convolution that has one channel for each of `filters`."""
    flops = 2 * sizes.product([*maps.shape, *filters.shape[1:]])
    if groups > 1 and filters.shape[1] == 1:  # depthwise, with no product for the tensor cores
        return Cost(flops, moved, Kind.CONVOLUTION, Precision.SINGLE)
    precision = Precision.TF32 if maps.dtype == torch.float32 else precision_of(maps)
    return Cost(flops, moved, Kind.CONVOLUTION, precision)


def _convolution(args: Any, output: Tensor, sizes: Sizes) -> list[Cost]:
    images, filters, bias, *_, transposed, _, groups = args
    moved = sizes.bytes(images, filters, output)
    costs = [_filtering(images if transposed else output, filters, groups, moved, sizes)]
    if bias is not None:  # PyTorch adds it after cuDNN's kernel
        costs.append(Cost(sizes.elements(output), 2 * sizes.bytes(output), Kind.STRIDED_COPY))
    return costs


def _convolution_gradients(args: Any, gradients: Any, sizes: Sizes) -> list[Cost]:
    """Each costs what the convolution did. torch's own count overlooks groups in the filters'."""
    upstream, images, filters, *_, transposed, _, groups, wanted = args
    passes = sum(wanted[:2])
    moved = sizes.bytes(upstream, images, filters, *tensors_in(gradients[:2])) / max(passes, 1)
    costs = [_filtering(images if transposed else upstream, filters, groups, moved, sizes)] * passes
    if wanted[2]:
        costs.append(Cost(sizes.elements(upstream), sizes.bytes(upstream), Kind.REDUCTION))
    return costs


def _grouped_product(left: Tensor, right: Tensor, output: Tensor, sizes: Sizes) -> Cost:
    """Each row meets one expert, and only the experts in use are read."""
    flops = 2 * sizes.product([*left.shape[-2:], right.shape[-1]])
    moved = sizes.bytes(left, output)
    if right.dim() == 3:
        moved[-1] += right.numel() * right.element_size()
    else:
        moved += sizes.bytes(right)
    return Cost(flops, moved, Kind.GROUPED_MATMUL, precision_of(right))


def _sparse_product(matrix: Tensor, output: Tensor, sizes: Sizes) -> Cost:
    entries = matrix.values()
    moved = sizes.bytes(matrix.crow_indices(), matrix.col_indices(), entries, entries, output)
    return Cost(2 * sizes.elements(entries), moved, Kind.RANDOM_ACCESS)


def _multi_tensor(
    name: str, args: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: Sizes
) -> Cost:
    if name.startswith("_fused_adam"):  # the weights and both moments
        outputs = [*args[0], *args[2], *args[3]]
    read = {id(tensor): tensor for tensor in inputs}.values()
    moved = sizes.bytes(*read, *(outputs or args[0]))
    return Cost(sizes.product([sum(map(Tensor.numel, args[0]))]), moved, Kind.MULTI_TENSOR)


def _fft(signal: Tensor, axes: Sequence[int], moved: Terms, sizes: Sizes) -> list[Cost]:
    stages = math.log2(math.prod(signal.shape[axis] for axis in axes))
    passes = max(len(axes), math.ceil(stages / math.log2(_FFT_POINTS_PER_PASS)))
    flops = sizes.elements(signal) * stages * (5 if signal.is_complex() else 2.5)
    return [Cost(flops / passes, moved, Kind.FFT, _vector_precision(signal))] * passes


def _triangular(
    triangle: Tensor, output: Tensor, moved: Terms, sizes: Sizes, *, factors: bool
) -> list[Cost]:
    """A Cholesky factorisation or a triangular solve, one panel after another."""
    side = triangle.shape[-1]
    flops = sizes.elements(output) * side / (3 if factors else 1)
    panels = math.ceil(side / _PANEL_COLUMNS)
    return [Cost(flops / panels, moved / panels, Kind.MATMUL, precision_of(output))] * panels


def _eigenvectors(matrix: Tensor, sizes: Sizes) -> list[Cost]:
    """A sweep for each column makes it tridiagonal; products then turn the vectors back."""
    side, elements, held = matrix.shape[-1], sizes.elements(matrix), sizes.bytes(matrix)
    sweep = Cost(4 / 3 * elements, held / 3, Kind.REDUCTION, precision_of(matrix))
    return [sweep] * side + [Cost(2 * side * elements, 3 * held, Kind.MATMUL, sweep.precision)]


def _radix(name: str, keys: Tensor, written: Terms, sizes: Sizes) -> list[Cost]:
    """A pass for each byte of the key, and one more to count or to collect."""
    scan = Cost(sizes.elements(keys), sizes.bytes(keys), Kind.SORT)
    digit = scan._replace(bytes=2 * written) if name == "sort" else scan
    return [scan] + [digit] * keys.element_size()
