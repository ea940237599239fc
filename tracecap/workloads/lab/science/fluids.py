"""Flows: pseudo-spectral turbulence, and a channel by the lattice Boltzmann method."""

import itertools
import math

import torch

from tracecap.workloads.lab.science import grids
from tracecap.workloads.lab.workspace import Stages, Workspace

Tensor = torch.Tensor
_SPACE = (1, 2, 3)


def turbulence(space: Workspace) -> Stages:
    """The Navier-Stokes equations in a periodic box, with its largest eddies driven steadily."""
    side, power = 16 if space.tiny else 256, 0.1
    step = 0.2 * 2 * math.pi / side
    viscosity = (power * (1.3 / (side / 3)) ** 4) ** (1 / 3)  # resolves the Kolmogorov scale
    waves = grids.wavevectors(space, side, 2 * math.pi)
    square, inverse = waves.square().sum(0), grids.inverse_square(waves)
    curl, dealiased = 1j * waves, square < (side / 3) ** 2
    driven = (square > 0) & (square < 2.5**2)
    copies = 1.0 + (waves[2] > 0)  # a real FFT leaves out each mode's mirror image
    shells, saved = square.sqrt().round().long().flatten(), space.on_host(3, side, side, side)

    def on_grid(modes: Tensor) -> Tensor:
        values: Tensor = torch.fft.irfftn(modes, dim=_SPACE, norm="forward")
        return values

    def solenoidal_modes(values: Tensor) -> Tensor:
        modes: Tensor = torch.fft.rfftn(values, dim=_SPACE, norm="forward") * dealiased
        return modes - waves * ((waves * modes).sum(0) * inverse)

    def energies(modes: Tensor) -> Tensor:
        return modes.abs().square().sum(0) * copies / 2

    velocity = solenoidal_modes(space.normal(3, side, side, side)) * driven
    velocity *= (0.3 / energies(velocity).sum()).sqrt()

    def slope(modes: Tensor) -> Tensor:
        vorticity = on_grid(torch.linalg.cross(curl, modes, dim=0))
        advection = solenoidal_modes(torch.linalg.cross(on_grid(modes), vorticity, dim=0))
        drive = driven * (power / 2 / (energies(modes) * driven).sum())
        growth: Tensor = drive - viscosity * square
        return advection + growth * modes

    def advance() -> None:
        """One step of the classical Runge-Kutta method."""
        start, rate = velocity.clone(), torch.zeros_like(velocity)
        for reach, share in ((0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1, 1 / 6)):
            rate = slope(start.add(rate, alpha=reach * step))
            velocity.add_(rate, alpha=share * step)

    def statistics() -> dict[str, Tensor]:
        """`gain` is the energy that a step should add: the drive less the dissipation."""
        energy = energies(velocity)
        return {
            "spectrum": energy.new_zeros(side).index_add_(0, shells, energy.flatten()),
            "gain": step * (power - 2 * viscosity * (square * energy).sum()),
            "divergence": (waves * velocity).sum(0).abs().max(),
        }

    def snapshot() -> None:
        # Rounding lets modes drift from a real, solenoidal field, and the drive would feed that.
        velocity.copy_(solenoidal_modes(values := on_grid(velocity)))
        saved.copy_(values)

    return {"advance": advance, "statistics": statistics, "snapshot": snapshot}


def lattice_boltzmann(space: Workspace) -> Stages:
    """Flow driven between two walls, on the D3Q19 lattice with one relaxation time."""
    shape = (4, 10, 4) if space.tiny else (512, 128, 256)
    relaxation, peak_speed = 0.9, 0.05
    viscosity = (relaxation - 0.5) / 3
    # In this order, each link's opposite is as far from the other end.
    links = [each for each in itertools.product((-1, 0, 1), repeat=3) if 0 in each]
    directions = torch.tensor(links, dtype=torch.float32, device=space.device)
    shares = [(1 / 3, 1 / 18, 1 / 36)[sum(map(abs, link))] for link in links]
    weights = torch.tensor(shares, device=space.device)[:, None]
    push = directions.new_tensor([[8 * viscosity * peak_speed / shape[1] ** 2], [0], [0]])
    populations = weights.repeat(1, math.prod(shape))
    collided, saved = populations.clone(), space.on_host(4, *shape)

    def moments(shift: float) -> tuple[Tensor, Tensor]:
        density = populations.sum(0, keepdim=True)
        return density, (directions.T @ populations).div_(density).add_(push, alpha=shift)

    def collide() -> None:
        density, velocity = moments(relaxation)  # the force enters by shifting the equilibrium
        along = directions @ velocity
        equilibrium = (4.5 * along + 3).mul_(along).add_(1 - 1.5 * velocity.square().sum(0))
        equilibrium.mul_(weights).mul_(density)
        torch.lerp(populations, equilibrium, 1 / relaxation, out=collided)

    def stream() -> None:
        before, after = collided.view(-1, *shape), populations.view(-1, *shape)
        for number, link in enumerate(links):
            axes = [axis for axis in range(3) if link[axis]]
            shifts = [link[axis] for axis in axes]
            after[number].copy_(before[number].roll(shifts, axes) if axes else before[number])
            if link[1]:  # what ran into a wall bounces back
                wall = 0 if link[1] > 0 else -1
                after[number, :, wall].copy_(before[-1 - number, :, wall])

    def snapshot() -> Tensor:
        """The density and the velocity's three components."""
        return saved.copy_(torch.cat(moments(0.5)).view(4, *shape))

    return {"collide": collide, "stream": stream, "snapshot": snapshot}
