"""Periodic grids, and the points that particles share with them."""

import math
from collections.abc import Sequence

import torch

from tracecap.workloads.lab.workspace import Workspace

Tensor = torch.Tensor


def lattice(space: Workspace, side: int, dimensions: int = 3) -> Tensor:
    """Each point's whole coordinates, of shape (side**dimensions, dimensions)."""
    return torch.cartesian_prod(*[torch.arange(side, device=space.device)] * dimensions)


def wavevectors(space: Workspace, side: int, length: float, dimensions: int = 3) -> Tensor:
    """In radians per unit length, of shape (dimensions, *the shape of a real FFT)."""
    numbers = torch.arange(side, device=space.device)
    signed = (numbers + side // 2) % side - side // 2
    axes = torch.meshgrid(*[signed] * (dimensions - 1), numbers[: side // 2 + 1], indexing="ij")
    return torch.stack(axes) * (2 * math.pi / length)


def inverse_square(waves: Tensor) -> Tensor:
    """What solves Poisson's equation in Fourier space. The mean is dropped."""
    square = waves.square().sum(0)
    return torch.where(square > 0, 1 / square, 0)


def flat_index(points: Tensor, side: int) -> Tensor:
    """The place in a flattened grid of whole coordinates, which lie along the last axis."""
    index, *others = (points % side).unbind(-1)
    for coordinate in others:
        index = index * side + coordinate
    return index


def cloud_points(first: Tensor, width: int, side: int) -> Tensor:
    """The flat indices of a block of `width` points a side, from each particle's `first`."""
    along = (first[..., None] + torch.arange(width, device=first.device)) % side
    index, *others = along.unbind(1)
    for coordinates in others:
        index = (index[:, :, None] * side + coordinates[:, None]).flatten(1)
    return index


def cloud_weights(along_axes: Sequence[Tensor]) -> Tensor:
    """The weights of `cloud_points`, from a (particles, width) tensor for each axis."""
    weights, *others = along_axes
    for each in others:
        weights = (weights[:, :, None] * each[:, None]).flatten(1)
    return weights
