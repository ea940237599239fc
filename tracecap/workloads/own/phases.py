"""Telling which phase a user's step is in: from its marks, or else from what PyTorch is doing."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tracecap import marks


class Phases:
    """Calls `on_phase` at each change. What follows a backward pass is the optimizer's."""

    def __init__(self, label: str, on_phase: Callable[[str], None]) -> None:
        self.on_phase = on_phase
        self.backwards = self.updates = 0
        self._first = "compute" if label == "non_ai" else "forward"
        self._seen = self._first
        self._marked: str | None = None
        self._depth = 0

    def begin_step(self) -> None:
        self._seen = self._first
        marks.mark(None)

    @contextmanager
    def watching(self, module: torch.nn.Module) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(marks.listening(self._hear, alone=True))
            stack.enter_context(register_optimizer_step_pre_hook(self._update))
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                stack.enter_context(module.register_forward_pre_hook(lambda *_: self._forward()))
            for name in ("backward", "grad"):  # autograd has no hook for a whole pass
                watched = self._around(getattr(torch.autograd, name))
                stack.enter_context(mock.patch.object(torch.autograd, name, watched))
            yield

    def _hear(self, name: str | None) -> None:
        self._marked = name
        self.on_phase(name or self._seen)

    def _see(self, name: str) -> None:
        if not self._depth:  # checkpointing runs forward passes inside the backward one
            self._seen = name
            self.on_phase(self._marked or name)

    def _forward(self) -> None:
        if not torch.compiler.is_compiling():
            self._see(self._first)

    def _update(self, *_: object) -> None:
        self.updates += 1
        self._see("optimizer")

    def _around(self, differentiate: Callable[..., Any]) -> Callable[..., Any]:
        if self._first == "compute":
            return differentiate

        @functools.wraps(differentiate)
        def watched(*args: Any, **kwargs: Any) -> Any:
            before = self._seen
            self._see("backward")
            self._depth += 1
            try:
                return differentiate(*args, **kwargs)
            finally:
                self._depth -= 1
                accumulates = differentiate.__name__ == "backward"
                self.backwards += accumulates
                self._see("optimizer" if accumulates else before)

        return watched
