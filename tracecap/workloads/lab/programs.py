"""The non-AI workloads in PyTorch. Each function sets up its data, and returns its stages."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from tracecap.workloads.catalogue.actions import FILLER_STAGE, Action, Op
from tracecap.workloads.lab.science import fluids, particles, solvers
from tracecap.workloads.lab.workspace import Stages, Workspace


def _run(function: Callable[..., object], *arguments: Any, **keywords: Any) -> Stages:
    return {"run": lambda: function(*arguments, **keywords)}


def _product(space: Workspace, rows: int, side: int, dtype: torch.dtype) -> Stages:
    left, right = space.normal(rows, side, dtype=dtype), space.normal(side, side, dtype=dtype)
    return _run(torch.mm, left, right)


def _atomics(space: Workspace) -> Stages:
    count = space.length // 4
    return _run(space.normal(16).index_add_, 0, space.integers(16, count), space.normal(count))


def _conv2d(space: Workspace) -> Stages:
    channels, side = space.side // 32, 16 if space.tiny else 128
    images = space.normal(32, channels, side, side, dtype=torch.bfloat16)
    filters = space.normal(channels, channels, 3, 3, dtype=torch.bfloat16)
    return _run(functional.conv2d, images, filters, padding=1)


def _int8_product(space: Workspace) -> Stages:
    left, right = (space.integers(127, space.side, space.side, dtype=torch.int8) for _ in range(2))
    return _run(torch._int_mm, left, right)


def _scatter(space: Workspace) -> Stages:
    count = space.length // 8
    addresses = space.integers(space.length, count)
    return _run(space.normal(space.length).scatter_, 0, addresses, space.normal(count))


def _spmv(space: Workspace) -> Stages:
    rows, per_row = space.length // 64, 16
    starts = torch.arange(0, (rows + 1) * per_row, per_row, device=space.device)
    # One column from each of `per_row` bands, so that a row's are sorted and distinct.
    band = rows // per_row
    columns = space.integers(band, rows, per_row) + torch.arange(0, rows, band, device=space.device)
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        matrix = torch.sparse_csr_tensor(
            starts, columns.flatten(), space.normal(rows * per_row), (rows, rows)
        )
    return _run(torch.mv, matrix, space.normal(rows))


def _neighbours(grid: torch.Tensor) -> torch.Tensor:
    """The sum of the four neighbours of each inner point."""
    return grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]


def _solver(space: Workspace) -> Stages:
    side = space.side // 2
    solution, residual, direction = space.normal(3, side, side, dtype=torch.float64)
    squared_norm = space.normal(dtype=torch.float64)

    def restart() -> None:
        solution.zero_()
        direction.copy_(residual.normal_())
        squared_norm.copy_(residual.flatten().dot(residual.flatten()))

    def iterate() -> None:
        product = 4 * direction - _neighbours(functional.pad(direction, (1, 1, 1, 1)))
        step = squared_norm / direction.flatten().dot(product.flatten())
        solution.addcmul_(direction, step)
        residual.addcmul_(product, step, value=-1)
        new_norm = residual.flatten().dot(residual.flatten())
        direction.mul_(new_norm / squared_norm).add_(residual)
        squared_norm.copy_(new_norm)

    return {"restart": restart, "iterate": iterate, "residual": lambda: residual.abs().max()}


def _stencil(space: Workspace) -> Stages:
    grid, saved = space.normal(space.side, space.side), space.on_host(space.side, space.side)
    return {
        "diffuse": lambda: grid[1:-1, 1:-1].lerp_(_neighbours(grid).div_(4), 0.8),
        "checkpoint": lambda: saved.copy_(grid),
    }


def _nbody(space: Workspace) -> Stages:
    bodies, softening, step = 4 * space.side, 0.01, 1e-3
    positions, velocities, pulls = space.normal(3, bodies, 3)

    def inverse_distances(tile: torch.Tensor) -> torch.Tensor:
        squares = torch.addmm(positions.square().sum(1), tile, positions.T, alpha=-2)
        # Softening by a floor also keeps rounding from making a square negative.
        return squares.add_(tile.square().sum(1, keepdim=True)).clamp_(min=softening).rsqrt_()

    def forces() -> None:
        for tile, pull in zip(positions.chunk(8), pulls.chunk(8), strict=True):
            weights = inverse_distances(tile).pow_(3)
            pull.copy_(weights @ positions - weights.sum(1, keepdim=True) * tile)

    def move() -> None:
        positions.add_(velocities.add_(pulls, alpha=step / bodies), alpha=step)

    def energy() -> object:
        potential = torch.stack([inverse_distances(tile).sum() for tile in positions.chunk(8)])
        return (velocities.square().sum() - potential.sum() / bodies) / 2

    return {"forces": forces, "move": move, "energy": energy}


def _filler(space: Workspace) -> Stages:
    side = space.side // 2
    return {FILLER_STAGE: _product(space, side, side, torch.bfloat16)["run"]}


SETUPS: dict[str, Callable[[Workspace], Stages]] = {
    "atomics_contended": _atomics,
    "conv2d": _conv2d,
    "cufft_c2c": lambda b: _run(torch.fft.fft, b.normal(b.side, b.side // 2, dtype=torch.cfloat)),
    "cufft_r2c": lambda b: _run(torch.fft.rfft, b.normal(64, b.length // 64)),
    "cumsum": lambda b: _run(torch.cumsum, b.normal(b.length), 0),
    "elementwise": lambda b: _run(torch.addcmul, *b.normal(3, b.length)),
    "gather_random": lambda b: _run(
        torch.gather, b.normal(b.length), 0, b.integers(b.length, b.length // 8)
    ),
    "histogram": lambda b: _run(torch.histc, b.normal(b.length), 256, -4, 4),
    "idle": lambda b: {},
    "l2_thrash": lambda b: _run(b.normal(b.length // 4).neg_),
    "layernorm_only": lambda b: _run(functional.layer_norm, b.normal(b.side, b.side), (b.side,)),
    "matmul_bf16": lambda b: _product(b, b.side, b.side, torch.bfloat16),
    "matmul_fp16": lambda b: _product(b, b.side, b.side, torch.float16),
    "matmul_int8": _int8_product,
    "matmul_tall": lambda b: _product(b, 32 * b.side, b.side // 16, torch.bfloat16),
    "memcpy_d2d": lambda b: _run(b.normal(b.length).copy_, b.normal(b.length)),
    "pcie_h2d": lambda b: _run(b.normal(b.length).copy_, b.on_host(b.length), non_blocking=True),
    "reduce_sum": lambda b: _run(torch.sum, b.normal(2 * b.length)),
    "rng_normal": lambda b: _run(b.normal(b.length).normal_),
    "scatter_random": _scatter,
    "softmax_large": lambda b: _run(torch.softmax, b.normal(b.side, b.side), 1),
    "sort": lambda b: _run(torch.sort, b.normal(b.length // 4)),
    "spmv_csr": _spmv,
    "topk": lambda b: _run(torch.topk, b.normal(b.length), b.side // 8),
    "transpose": lambda b: _run(b.normal(b.side, b.side).T.contiguous),
    "solver": _solver,
    "stencil": _stencil,
    "nbody": _nbody,
    "molecular_dynamics": particles.molecular_dynamics,
    "particle_in_cell": particles.particle_in_cell,
    "neutron_transport": particles.neutron_transport,
    "turbulence": fluids.turbulence,
    "lattice_boltzmann": fluids.lattice_boltzmann,
    "multigrid": solvers.multigrid,
    "cholesky": solvers.cholesky,
    "scf": solvers.self_consistent_field,
    "tomography": solvers.tomography,
    FILLER_STAGE: _filler,
}


class ProgramExecutor:
    """Performs a non-AI schedule. `wait` blocks until the device has drained."""

    parameters = 0
    loss = None

    def __init__(
        self, name: str, device: torch.device, wait: Callable[[], None], *, tiny: bool = False
    ) -> None:
        self.stages, self._wait = SETUPS[name](Workspace(device, tiny)), wait

    def perform(self, action: Action) -> None:
        if action.op is not Op.STAGE:
            self._wait()
            return
        stage = self.stages[action.stage]
        for _ in range(int(action.amount)):
            stage()
