"""Multigrid, a blocked factorisation, a self-consistent field, and tomographic reconstruction."""

import itertools
import math

import torch
from torch.nn import functional

from tracecap.workloads.lab.science import grids
from tracecap.workloads.lab.workspace import Stages, Workspace

Tensor = torch.Tensor
_DOUBLE = torch.float64


def multigrid(space: Workspace) -> Stages:
    """V-cycles for Poisson's equation in a periodic cube, with damped Jacobi smoothing."""
    sides = [2**level for level in range(5 if space.tiny else 9, 1, -1)]
    solutions = [space.normal(1, 1, side, side, side, dtype=_DOUBLE).zero_() for side in sides]
    sources = [torch.zeros_like(each) for each in solutions]

    def residual(level: int) -> Tensor:
        left = sources[level].sub(solutions[level], alpha=6)
        for axis, shift in itertools.product((2, 3, 4), (-1, 1)):
            left += solutions[level].roll(shift, axis)
        return left

    def smooth(level: int, sweeps: int = 3) -> None:
        for _ in range(sweeps):
            solutions[level].add_(residual(level), alpha=1 / 7)

    def restart() -> None:
        solutions[0].zero_()
        sources[0].normal_().sub_(sources[0].mean())

    def coarsen() -> None:
        for level in range(len(sides) - 1):
            smooth(level)
            # Sources carry the square of their grid's spacing.
            torch.mul(functional.avg_pool3d(residual(level), 2), 4, out=sources[level + 1])
            solutions[level + 1].zero_()
        smooth(-1, sweeps=20)

    def refine() -> None:
        for level in reversed(range(len(sides) - 1)):
            solutions[level] += functional.interpolate(solutions[level + 1], scale_factor=2)
            smooth(level)

    return {
        "restart": restart,
        "coarsen": coarsen,
        "refine": refine,
        "residual": lambda: residual(0).norm() / sources[0].norm(),
    }


def cholesky(space: Workspace) -> Stages:
    """Kriging: build the covariance of scattered sites, factor it block by block, and solve."""
    size = 4 * space.side
    block, reach, nugget = size // 32, 0.1, 0.01
    matrix = space.normal(size, size, dtype=_DOUBLE)
    sites, observed = space.uniform(size, 2).double(), space.normal(size, 1, dtype=_DOUBLE)

    def covariance(rows: Tensor) -> Tensor:
        across, down = (rows[:, axis, None] - sites[:, axis] for axis in range(2))
        return across.hypot_(down).div_(-reach).exp_()

    def assemble() -> None:
        for rows, band in zip(sites.uniform_().split(block), matrix.split(block), strict=True):
            band.copy_(covariance(rows))
        matrix.diagonal().add_(nugget)

    def factor() -> None:
        """Left-looking: each panel first takes the update from all the panels before it."""
        for start in range(0, size, block):
            panel, done = matrix[start:, start : start + block], matrix[start:, :start]
            if start:
                panel.addmm_(done, done[:block].T, alpha=-1)
            corner, below = panel[:block], panel[block:]
            corner.copy_(torch.linalg.cholesky_ex(corner).L)
            below.copy_(torch.linalg.solve_triangular(corner.T, below, upper=True, left=False))

    def solve() -> Tensor:
        """The relative residual, against a covariance that is worked out afresh."""
        halfway = torch.linalg.solve_triangular(matrix, observed, upper=False)
        weights = torch.linalg.solve_triangular(matrix.T, halfway, upper=True)
        fitted = torch.cat([covariance(rows) @ weights for rows in sites.split(block)])
        error: Tensor = (fitted + nugget * weights - observed).norm() / observed.norm()
        return error

    return {"assemble": assemble, "factor": factor, "solve": solve}


def self_consistent_field(space: Workspace) -> Stages:
    """Plane-wave density functional theory, in atomic units, with local exchange.

    The atoms are Gaussian wells on a shaken cubic lattice, with two electrons each.
    """
    cells, points = (2, 8) if space.tiny else (6, 16)
    spacing, depth, width, mixing = 5.0, 3.0, 1.2, 0.5
    side, box, bands = cells * points, cells * spacing, cells**3
    shape, voxel = (side,) * 3, (box / side) ** 3
    waves = grids.wavevectors(space, side, box).double()
    kinetic, coulomb = waves.square().sum(0) / 2, 4 * math.pi * grids.inverse_square(waves)
    preconditioner = 1 / (kinetic + depth)
    sites = (grids.lattice(space, cells) + 0.5).double() * spacing
    coordinates = torch.arange(side, device=space.device, dtype=_DOUBLE) * (box / side)
    orbitals = space.normal(bands, side**3, dtype=_DOUBLE)
    external, potential, density = space.normal(3, side**3, dtype=_DOUBLE)

    def filtered(fields: Tensor, factors: Tensor) -> Tensor:
        spectra = torch.fft.rfftn(fields.view(-1, *shape), dim=(1, 2, 3))
        result: Tensor = torch.fft.irfftn(spectra.mul_(factors), dim=(1, 2, 3))
        return result.reshape(fields.shape)

    def hamiltonian() -> Tensor:
        return filtered(orbitals, kinetic).addcmul_(orbitals, potential)

    def orthonormalise() -> None:
        overlap = torch.linalg.cholesky_ex(orbitals @ orbitals.T).L
        orbitals.copy_(torch.linalg.solve_triangular(overlap, orbitals, upper=False))

    def mix(share: float = mixing) -> dict[str, Tensor]:
        fresh = orbitals.square().sum(0) * (2 / voxel)
        change = (fresh - density).abs().sum() / fresh.sum()
        density.lerp_(fresh, share)
        exchange = (density * (3 / math.pi)) ** (1 / 3)
        potential.copy_(external + filtered(density, coulomb) - exchange)
        return {"change": change, "electrons": density.sum() * voxel}

    def place_atoms() -> None:
        atoms = sites + 0.1 * torch.randn_like(sites)
        apart = (coordinates - atoms[..., None] + box / 2) % box - box / 2
        orbitals.copy_(grids.cloud_weights(torch.exp(-((apart / width) ** 2) / 2).unbind(1)))
        external.copy_(orbitals.sum(0) * -depth)
        orthonormalise()
        mix(1)

    def relax() -> None:
        """A step of preconditioned steepest descent on every band."""
        applied = hamiltonian()
        applied.addmm_(applied @ orbitals.T, orbitals, alpha=-1)
        orbitals.sub_(filtered(applied, preconditioner))
        orthonormalise()

    def diagonalise() -> Tensor:
        energies: Tensor
        energies, rotation = torch.linalg.eigh(orbitals @ hamiltonian().T)
        orbitals.copy_(rotation.T @ orbitals)
        return energies

    return {"atoms": place_atoms, "relax": relax, "diagonalise": diagonalise, "mix": mix}


def tomography(space: Workspace) -> Stages:
    """Parallel-beam reconstruction of a stack of slices, by SART with ordered subsets."""
    slices, side, subsets, views = (2, 32, 6, 6) if space.tiny else (128, 512, 12, 30)
    shape = [1, slices, side, side]

    def turning(angle: float) -> Tensor:
        cosine, sine = math.cos(angle), math.sin(angle)
        turn = torch.tensor([[[cosine, -sine, 0], [sine, cosine, 0]]], device=space.device)
        return functional.affine_grid(turn, shape, align_corners=False)

    def turned(stack: Tensor, grid: Tensor) -> Tensor:
        return functional.grid_sample(stack, grid, align_corners=False)

    angles = [math.pi * view / (subsets * views) for view in range(subsets * views)]
    there, back = ([turning(sign * angle) for angle in angles] for sign in (1, -1))
    across, down = there[0][0].unbind(2)
    inside = across.hypot(down) < 0.95
    hollow = torch.linspace(0.2, 0.35, slices, device=space.device)[:, None, None]
    phantom = (across.hypot(down / 0.8) < 0.8).float() - 0.5 * ((across - 0.3).hypot(down) < hollow)
    measured = torch.stack([turned(phantom[None], grid).sum(2) for grid in there])
    scan, saved = space.on_host(*measured.shape).copy_(measured), space.on_host(*shape)
    volume, misfits = space.normal(*shape).zero_(), torch.zeros_like(measured[:views])
    order = itertools.cycle(range(subsets))
    chosen = slice(0, None, subsets)

    def load() -> None:
        measured.copy_(scan)
        volume.zero_()

    def project() -> None:
        nonlocal chosen
        chosen = slice(next(order), None, subsets)
        for misfit, seen, grid in zip(misfits, measured[chosen], there[chosen], strict=True):
            torch.sub(seen, turned(volume, grid).sum(2), out=misfit)

    def backproject() -> None:
        for misfit, grid in zip(misfits, back[chosen], strict=True):
            volume.add_(turned(misfit[:, :, None].expand(shape), grid), alpha=1 / (side * views))
        volume.clamp_(min=0).mul_(inside)

    def save() -> Tensor:
        """The relative error against the object that was scanned."""
        saved.copy_(volume)
        error: Tensor = (volume - phantom).norm() / phantom.norm()
        return error

    return {"load": load, "project": project, "backproject": backproject, "save": save}
