"""What a non-AI program is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

Stages = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Workspace:
    """Where a program's data lives, and how large it is."""

    device: torch.device
    tiny: bool

    @property
    def side(self) -> int:
        return 128 if self.tiny else 8192

    @property
    def length(self) -> int:
        """Elements in a vector: 256 MiB of float32 at full size, far more than any cache."""
        return self.side**2

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype)

    def uniform(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, device=self.device)

    def integers(self, below: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        return torch.randint(below, shape, device=self.device, dtype=dtype)

    def on_host(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, pin_memory=self.device.type == "cuda")
