"""Running a step on one device, wherever its author put the tensors."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from tracecap.workloads.lab.costs import tensors_in

Tensor = torch.Tensor


class Placement(TorchFunctionMode):
    """Gives operators a copy on `device` of each trained tensor, and of any that meets one.

    Work on the host's tensors alone stays there, unless `everything` is the device's. "cuda" means
    `device`. The originals are never changed. `needed` says whether any of this has happened.
    """

    def __init__(self, device: torch.device, *, everything: bool) -> None:
        super().__init__()
        self.device, self.needed = device, False
        self._everything = everything
        self._stand_ins: Any = WeakIdKeyDictionary()
        self._copies: Any = WeakIdKeyDictionary()
        self._optimizers: set[int] = set()
        self._undo = ExitStack()

    @contextmanager
    def lasting(self) -> Iterator[None]:
        """Round all the steps. Afterwards, optimizers are as they were."""
        with self._undo, register_optimizer_step_pre_hook(self._before_update):
            yield

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The copy that takes the tensor's place from now on."""
        if tensor not in self._stand_ins:
            with torch._C.DisableTorchFunction():
                copy = self._copy(tensor).requires_grad_(tensor.requires_grad)
                if isinstance(tensor, torch.nn.Parameter):
                    copy = torch.nn.Parameter(copy, tensor.requires_grad)
            self._stand_ins[tensor], self.needed = copy, True
        found: Tensor = self._stand_ins[tensor]
        return found

    def _copy(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device)

    def _is_replaced(self, tensor: Tensor) -> bool:
        if tensor in self._stand_ins:
            return True
        is_work = tensor.requires_grad or (self._everything and tensor.dim() > 0)
        return is_work and tensor.device != self.device

    def _replaced(self, tensor: Tensor) -> Tensor:
        return self.stand_in(tensor) if self._is_replaced(tensor) else tensor

    def _moved(self, tensor: Tensor) -> Tensor:
        """A batch that never changes is sent once."""
        if tensor.device == self.device:
            return tensor
        version = 0 if tensor.is_inference() else tensor._version
        if self._copies.get(tensor, (None,))[0] != version:
            self._copies[tensor], self.needed = (version, tensor.to(self.device)), True
        moved: Tensor = self._copies[tensor][1]
        return moved

    def _before_update(self, optimizer: Any, *_: object) -> None:
        if id(optimizer) in self._optimizers:
            return
        self._optimizers.add(id(optimizer))
        with torch._C.DisableTorchFunction():
            groups = [self._group(group) for group in optimizer.param_groups]
        pairs = zip(tensors_in(groups), tensors_in(optimizer.param_groups), strict=True)
        if self.device.type == "meta" or any(ours is not theirs for ours, theirs in pairs):
            for name, value in (("param_groups", groups), ("state", type(optimizer.state)(dict))):
                self._undo.callback(setattr, optimizer, name, getattr(optimizer, name))
                setattr(optimizer, name, value)

    def _group(self, group: dict[str, Any]) -> dict[str, Any]:
        return group | {"params": [self._replaced(tensor) for tensor in group["params"]]}

    def _redirected(self, place: Any) -> Any:
        is_cuda = isinstance(place, str | torch.device) and str(place).startswith("cuda")
        if is_cuda and self.device.type != "cuda":
            self.needed = True
            return self.device
        return place

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is Tensor.cuda and self.device.type != "cuda":
            func, args, kwargs = Tensor.to, (args[0], "cuda"), {}
        if func is Tensor.to:
            args = tuple(map(self._redirected, args))
        if "device" in kwargs:
            kwargs["device"] = self._redirected(kwargs["device"])
        if any(map(self._is_replaced, tensors_in((args, kwargs)))):
            args, kwargs = tree_map_only(Tensor, self._replaced, (args, kwargs))
        result = self._call(func, types, args, kwargs)
        # A custom autograd function would get it past this mode.
        return self._replaced(result) if kwargs.get("requires_grad") else result

    def _call(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            if not self._is_mixed(args, kwargs):
                raise
        args, kwargs = tree_map_only(Tensor, self._moved, (args, kwargs))
        return func(*args, **kwargs)

    def _is_mixed(self, args: Any, kwargs: Any) -> bool:
        return len({tensor.device == self.device for tensor in tensors_in((args, kwargs))}) > 1


def holds_no_tensors(module: torch.nn.Module) -> bool:
    return next(module.parameters(), None) is None and next(module.buffers(), None) is None
