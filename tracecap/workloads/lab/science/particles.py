"""Molecular dynamics, a plasma's particles in cells, and Monte Carlo neutron transport."""

import math

import torch
from torch.nn import functional

from tracecap.workloads.lab.science import grids
from tracecap.workloads.lab.workspace import Stages, Workspace

Tensor = torch.Tensor


class _MoltenSalt:
    """Lennard-Jones ions of unit charge, in reduced units, with smooth particle-mesh Ewald."""

    SPACING, CUTOFF, SKIN, STEP = 1.1, 2.5, 0.4, 0.004
    SPLITTING = 1.1  # Ewald's parameter, which leaves 1e-4 of a pair's energy at the cutoff
    NEIGHBOURS = 112  # about 77 lie within the cutoff and its skin

    def __init__(self, space: Workspace) -> None:
        side = 8 if space.tiny else 64
        sites = grids.lattice(space, side)
        self.box, self.mesh = side * self.SPACING, 4 * side
        self.cells = int(self.box / (self.CUTOFF + self.SKIN))
        self.positions = (sites + 0.5) * self.SPACING
        self.charges = 1.0 - 2 * (sites.sum(1) % 2)  # rock salt
        self.velocities = space.normal(len(sites), 3) * 1.5
        self.velocities -= self.velocities.mean(0)
        self.atoms = torch.arange(len(sites), device=space.device)
        self.adjacent = grids.lattice(space, 3) - 1
        self.saved = space.on_host(len(sites), 3)
        waves = grids.wavevectors(space, self.mesh, self.box)
        smoothing = torch.exp(-waves.square().sum(0) / (4 * self.SPLITTING**2))
        splines = ((2 + torch.cos(waves * self.box / self.mesh)) / 3).prod(0).square()
        coulomb = 4 * math.pi * grids.inverse_square(waves) * (self.mesh / self.box) ** 3
        self.influence = coulomb * smoothing / splines
        self.list_neighbours()
        self.pair_forces()
        self.mesh_forces()

    def _separations(self, others: Tensor) -> Tensor:
        apart = self.positions[:, None] - self.positions[others]
        return apart.sub_((apart / self.box).round_(), alpha=self.box)

    def list_neighbours(self) -> None:
        """Sort atoms into cells, and keep the nearest of those in the 27 cells around each."""
        cell = (self.positions.remainder_(self.box) * (self.cells / self.box)).long()
        homes, order = grids.flat_index(cell, self.cells).sort()
        room = 2 * len(order) // self.cells**3 + 8
        slots = (self.atoms - torch.searchsorted(homes, homes)).clamp_(max=room - 1)
        table = order.new_full((self.cells**3 * room,), -1).scatter_(0, homes * room + slots, order)
        around = grids.flat_index(cell[:, None] + self.adjacent, self.cells)
        candidates = table.view(-1, room)[around].flatten(1)
        squares = self._separations(candidates).square_().sum(2)
        squares.masked_fill_((candidates < 0) | (candidates == self.atoms[:, None]), math.inf)
        nearest = squares.topk(self.NEIGHBOURS, largest=False, sorted=False).indices
        self.neighbours = candidates.gather(1, nearest)

    def _pairs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Separations and distances; then 1 / r^6 and the charges' product, 0 past the cutoff."""
        apart = self._separations(self.neighbours)
        distances = apart.norm(dim=2)
        near = distances < self.CUTOFF
        charges = self.charges[:, None] * self.charges[self.neighbours]
        return apart, distances, near * distances**-6, near * charges

    def pair_forces(self) -> None:
        apart, distances, sixth, charges = self._pairs()
        scaled = self.SPLITTING * distances
        screened = scaled.erfc() + 2 / math.sqrt(math.pi) * scaled * torch.exp(-scaled.square())
        virial = 24 * sixth * (2 * sixth - 1) + charges * screened / distances
        self.forces = (apart * (virial / distances.square())[..., None]).sum(1)

    def mesh_forces(self) -> None:
        """Spread the charges by cubic B-splines, solve by FFT, and gather the slope."""
        scaled = self.positions * (self.mesh / self.box)
        below = scaled.floor()
        past, short = scaled - below, 1 + below - scaled
        inner = [2 / 3 - each**2 + each**3 / 2 for each in (past, short)]
        values = torch.stack([short**3 / 6, *inner, past**3 / 6], 2).unbind(1)
        inner = [past * (1.5 * past - 2), short * (2 - 1.5 * short)]
        slopes = torch.stack([-(short**2) / 2, *inner, past**2 / 2], 2).unbind(1)
        points = grids.cloud_points(below.long() - 1, 4, self.mesh)
        shares = self.charges[:, None] * grids.cloud_weights(values)
        self.spread = shares.new_zeros(self.mesh**3).index_add_(
            0, points.flatten(), shares.flatten()
        )
        spectrum = torch.fft.rfftn(self.spread.view([self.mesh] * 3))
        self.potential = torch.fft.irfftn(spectrum * self.influence).flatten()
        felt = self.potential[points] * self.charges[:, None]
        for axis in range(3):
            weights = grids.cloud_weights([*values[:axis], slopes[axis], *values[axis + 1 :]])
            self.forces[:, axis].sub_((felt * weights).sum(1), alpha=self.mesh / self.box)

    def move(self) -> None:
        """Leapfrog, so velocities are half a step behind the forces."""
        self.positions.add_(self.velocities.add_(self.forces, alpha=self.STEP), alpha=self.STEP)

    def report(self) -> dict[str, Tensor]:
        """Save a frame, and give the energies of an ion."""
        self.saved.copy_(self.positions)
        _, distances, sixth, charges = self._pairs()
        at_cutoff = (sixth > 0) * (self.CUTOFF**-12 - self.CUTOFF**-6)
        screened = (charges * (self.SPLITTING * distances).erfc() / distances).sum()
        coulomb = (screened + self.spread.dot(self.potential)) / 2 / len(self.atoms)
        return {
            "kinetic": (self.velocities + self.forces * self.STEP / 2).square().sum(1).mean() / 2,
            "van_der_waals": 2 * (sixth.square() - sixth - at_cutoff).sum(1).mean(),
            "coulomb": coulomb - self.SPLITTING / math.sqrt(math.pi),
        }


def molecular_dynamics(space: Workspace) -> Stages:
    salt = _MoltenSalt(space)
    return {
        "neighbours": salt.list_neighbours,
        "pairs": salt.pair_forces,
        "mesh": salt.mesh_forces,
        "move": salt.move,
        "report": salt.report,
    }


def particle_in_cell(space: Workspace) -> Stages:
    """Two electron beams meet in a plane. Lengths are in cells, and times in 1 / ω_p."""
    side, per_cell, drift, step = 32 if space.tiny else 1024, 16, 3.0, 0.1
    count = per_cell * side**2
    positions, velocities = space.uniform(count, 2) * side, space.normal(count, 2) * 0.5
    velocities[::2, 0] += drift
    velocities[1::2, 0] -= drift
    waves = grids.wavevectors(space, side, side, dimensions=2)
    gauss = -1j * waves.sin() * grids.inverse_square(waves)  # by central differences
    density, field = space.normal(side**2).zero_(), space.normal(2, side**2).zero_()
    saved = space.on_host(2, side**2)

    def clouds() -> tuple[Tensor, Tensor]:
        below = positions.floor()
        past = positions - below
        weights = grids.cloud_weights(torch.stack([1 - past, past], 2).unbind(1))
        return grids.cloud_points(below.long(), 2, side), weights

    def deposit() -> None:
        points, weights = clouds()
        density.fill_(1).index_add_(0, points.flatten(), weights.flatten(), alpha=-1 / per_cell)

    def solve() -> None:
        field.copy_(torch.fft.irfft2(gauss * torch.fft.rfft2(density.view(side, side))).flatten(1))

    def push() -> None:
        points, weights = clouds()
        for velocity, component in zip(velocities.T, field, strict=True):
            velocity.sub_((component[points] * weights).sum(1), alpha=step)
        positions.add_(velocities, alpha=step).remainder_(side)

    def sort() -> None:
        order = grids.flat_index(positions.long(), side).argsort()
        positions.copy_(positions[order])
        velocities.copy_(velocities[order])

    def report() -> dict[str, Tensor]:
        saved.copy_(field)
        return {
            "charge": density.mean(),
            "momentum": velocities.mean(0),
            "kinetic": velocities.square().sum(1).mean() / 2,
            "field": field.square().sum(0).mean() / 2,
        }

    return {"deposit": deposit, "solve": solve, "push": push, "sort": sort, "report": report}


def neutron_transport(space: Workspace) -> Stages:
    """The multiplication of a bare sphere on a voxel mesh, for neutrons of one speed.

    The sphere is a textbook benchmark that is just critical. Lengths are in mean free paths.
    """
    radius, scattering, fission_yield = 1.98534, 0.69, 0.71  # the last two, of one collision
    side, count = (48, 2**16) if space.tiny else (512, 2**25)
    events, fewest = 16, 256
    centres = (torch.arange(side, device=space.device) + 0.5) * (2 / side) - 1
    squares = centres.square()
    fuel = (squares[:, None, None] + squares[:, None] + squares < 1).float().flatten()
    power, source = torch.zeros_like(fuel), space.normal(count, 3).zero_()
    sizes = [max(count >> event, fewest) for event in range(events)]
    sites, born = space.normal(sum(sizes), 3).zero_(), space.normal(sum(sizes)).fill_(1)

    def comb(weights: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Russian roulette: `size` survivors, and the equal weight that keeps the total."""
        edges = weights.cumsum(0, dtype=torch.float64)
        teeth = torch.arange(size, device=space.device, dtype=torch.float64) + space.uniform()
        each = edges[-1] / size
        return torch.searchsorted(edges, teeth * each).clamp_(max=len(edges) - 1), each.float()

    def track() -> None:
        """One generation, event by event. About half of the neutrons outlive each."""
        positions, weights = source, source.new_ones(count)
        for banked, children in zip(sites.split(sizes), born.split(sizes), strict=True):
            alive, weight = comb(weights, len(banked))
            flights = -torch.log1p(-space.uniform(len(banked), 1))
            headings = functional.normalize(space.normal(len(banked), 3))
            positions = banked.copy_(positions[alive].addcmul_(headings, flights))
            cell = ((positions + radius) * (side / 2 / radius)).floor_().long()
            voxels = grids.flat_index(cell, side)
            collided = fuel[voxels] * (positions.abs().amax(1) < radius) * weight
            power.index_add_(0, voxels, children.copy_(collided * fission_yield))
            weights = collided * scattering

    def bank() -> Tensor:
        """Draw the next generation from the fission sites, and give the multiplication."""
        chosen, multiplication = comb(born, count)
        source.copy_(sites[chosen])
        return multiplication

    saved = space.on_host(side**3)

    def report() -> None:
        saved.copy_(power)
        power.zero_()

    return {"track": track, "bank": bank, "report": report}
