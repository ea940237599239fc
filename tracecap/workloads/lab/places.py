"""Where in a text model each traced kernel belongs, so that the twin can split and reshape it."""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tracecap.types import Doubles
from tracecap.workloads.timeline import TERMS, Place


def layers_of(module: Any) -> list[Any]:
    """The model's one stack of layers, or nothing if it has none or several."""
    stacks = [
        each
        for each in module.modules()
        if isinstance(each, torch.nn.ModuleList) and len(each) and _split_parts(each[0])
    ]
    inner = {id(each) for stack in stacks for layer in stack for each in layer.modules()}
    outer = [stack for stack in stacks if id(stack) not in inner]
    return list(outer[0]) if len(outer) == 1 else []


def _split_parts(layer: Any) -> list[Any]:
    """Attention and the MLP, which hold a layer's matrices."""
    return [part for part in layer.children() if any(t.dim() > 1 for t in part.parameters())]


class Locator:
    """Follows a forward pass by hooks. A backward kernel belongs where its autograd node was made.

    `kept` is the memory that the layers, and their split parts, have added since `reset`.
    """

    def __init__(self, module: Any, live_bytes: Callable[[], Doubles]) -> None:
        self._live_bytes = live_bytes
        layers = layers_of(module)
        self._places: dict[int, Place] = {}
        for index, layer in enumerate(layers):
            self._watch(layer, "layers", Place(index), Place(index + 1))
            self._places |= {id(tensor): Place(index) for tensor in layer.parameters()}
            for part in _split_parts(layer):
                inside = Place(index, split=True)
                self._watch(part, "split", inside, Place(index))
                self._places |= {id(tensor): inside for tensor in part.parameters()}
                for each in part.modules():
                    if isinstance(each, torch.nn.Linear):
                        self._watch(each, "", inside._replace(linear=True), inside)
        outside = Place()
        for tensor in module.parameters():
            if id(tensor) in self._places:
                outside = Place(len(layers))
            self._places.setdefault(id(tensor), outside)
        self.reset()

    def reset(self) -> None:
        """Call before each forward pass."""
        self._place = Place()
        self._numbers, self._history = [-1], [self._place]
        self.kept = {"layers": np.zeros(TERMS), "split": np.zeros(TERMS)}

    def place_of(self, tensor: torch.Tensor) -> Place:
        return self._places[id(tensor)]

    def __call__(self) -> Place:
        """Of the kernel that is being launched."""
        node: Any = torch._C._current_autograd_node()
        if node is not None and "AccumulateGrad" not in node.name():
            self._place = self._history[bisect.bisect(self._numbers, node._sequence_nr()) - 1]
        return self._place

    def _watch(self, module: Any, tally: str, inside: Place, after: Place) -> None:
        module.register_forward_pre_hook(functools.partial(self._move, inside, tally, -1))
        module.register_forward_hook(functools.partial(self._move, after, tally, 1))

    def _move(self, place: Place, tally: str, sign: int, *_: Any) -> None:
        self._place = place
        self._numbers.append(torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]
        self._history.append(place)
        if tally:
            self.kept[tally] += sign * self._live_bytes()
