"""Performing a model's schedule in PyTorch, on a GPU, a CPU or the meta device."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tracecap.errors import InputError
from tracecap.workloads.catalogue.actions import FILLER_STAGE, Action, Op, share_of
from tracecap.workloads.catalogue.spec import Workload
from tracecap.workloads.lab import optimizers
from tracecap.workloads.lab.batches import Batches
from tracecap.workloads.lab.generation import Generation
from tracecap.workloads.lab.models import add_lora, build_model
from tracecap.workloads.lab.programs import ProgramExecutor

# Learning rates at full size and at the CPU scale.
_RATE, _TINY_RATE = 1e-5, 3e-3
_ZEROTH_ORDER_RATE, _TINY_ZEROTH_ORDER_RATE = 1e-7, 1.5e-3


class ModelExecutor:
    """Holds a model and what trains it. `wait` blocks until the device has drained."""

    def __init__(
        self,
        workload: Workload,
        device: torch.device,
        wait: Callable[[], None],
        *,
        seed: int = 0,
        tiny: bool = False,
        rank: int = 0,
    ) -> None:
        torch.manual_seed(seed)  # every rank starts from the same weights
        self._workload, self._device, self._wait = workload, device, wait
        self._seed, self._tiny = seed, tiny
        self.model = build_model(workload.model, device, tiny=tiny)
        if workload.generates and self.model.task != "causal":
            raise InputError(f"{workload}: this model does not decode; try _inference")
        if self.model.task == "images":
            self.model.module.to(memory_format=torch.channels_last)
        self.parameters = sum(tensor.numel() for tensor in self.model.module.parameters())
        self.batches = Batches(self.model, workload.batch, workload.seq, device, seed + rank)
        if workload.weights == "lora":
            add_lora(self.model, device)
        # Dropout would drown the small difference between a zeroth-order step's two losses.
        self.module.train(
            workload.label == "training" and "zeroth_order" not in workload.strategies
        )
        self.trained = [tensor for tensor in self.module.parameters() if tensor.requires_grad]
        self._sizes = [tensor.numel() for tensor in self.trained]
        # Counted apart, so that decoys never change what is trained on.
        self._trained_batches = self._other_batches = self._first_probe = 0
        self._loss: Any = None
        self._update_in_backward = self._adapters_off = False
        self._bare_decoys = bool(workload.options.get("bare_decoys"))
        if "fused_backward" in workload.strategies:
            for tensor in self.trained:
                tensor.register_post_accumulate_grad_hook(self._on_gradient)

    @property
    def module(self) -> Any:
        return self.model.module

    @property
    def loss(self) -> float | None:
        """The loss of the last training batch."""
        return None if self._loss is None else float(self._loss.detach())

    @functools.cached_property
    def generation(self) -> Generation:
        return Generation(self.module)

    @functools.cached_property
    def _optimizer(self) -> Any:
        rate = _TINY_RATE if self._tiny else _RATE
        return optimizers.build_optimizer(self._workload.options["optimizer"], self.trained, rate)

    @functools.cached_property
    def _zeroth_order(self) -> optimizers.ZerothOrder:
        rate = _TINY_ZEROTH_ORDER_RATE if self._tiny else _ZEROTH_ORDER_RATE
        return optimizers.ZerothOrder(self.trained, rate, self._seed)

    @functools.cached_property
    def _filler(self) -> ProgramExecutor:
        return ProgramExecutor(FILLER_STAGE, self._device, self._wait, tiny=self._tiny)

    def perform(self, action: Action) -> None:
        match action.op:
            case Op.INFER | Op.PREFILL | Op.DECODE:
                self._infer(action)
                self._wait()
            case Op.FORWARD:
                self._forward(action)
            case Op.BACKWARD:
                self._update_in_backward = action.update
                # Averaging over an update's batches is folded into the first gradient.
                share = 1 / self._workload.options.get("accumulate", 1)
                self._loss.backward(torch.full_like(self._loss, share))
            case Op.ALLREDUCE:
                self._average_gradients()
            case Op.UPDATE:
                share_now = share_of(self._sizes, action.part, action.parts)
                optimizers.update(self._optimizer, [self.trained[index] for index in share_now])
            case Op.PERTURB:
                if action.amount > 0:
                    self._first_probe = self._trained_batches
                self._trained_batches = self._first_probe  # both sides see the same batches
                self._zeroth_order.perturb(action.amount)
            case Op.PROBE:
                with torch.no_grad():
                    self._forward(action)
                self._zeroth_order.losses[action.part].append(self._loss)
            case Op.DESCEND:
                self._zeroth_order.descend()
            case Op.STAGE:
                self._filler.perform(action)
            case _:
                self._wait()

    @torch.no_grad()
    def _infer(self, action: Action) -> None:
        self._switch_adapters(off=self._bare_decoys)
        if action.op is Op.DECODE:
            self.generation.decode(action.batch, action.seq)
            return
        self._other_batches += 1
        arguments = self.batches.take(self._other_batches, action.batch, action.seq)
        if action.op is Op.PREFILL:
            self.generation.prefill(arguments["input_ids"], join=self._workload.mode != "decode")
        else:
            self.module(**arguments)

    def _switch_adapters(self, *, off: bool) -> None:
        if off != self._adapters_off:  # peft walks the whole model, so not for every token
            tuner = self.module.base_model
            (tuner.disable_adapter_layers if off else tuner.enable_adapter_layers)()
            self._adapters_off = off

    def _forward(self, action: Action) -> None:
        self._switch_adapters(off=False)
        batch = self.batches.take(self._trained_batches, action.batch, action.seq, labelled=True)
        self._trained_batches += 1
        self._loss = self.module(**batch).loss

    def _on_gradient(self, tensor: torch.Tensor) -> None:
        if self._update_in_backward:
            optimizers.update(self._optimizer, [tensor])

    def _average_gradients(self) -> None:
        for tensor in self.trained:
            if tensor.grad is not None:
                torch.distributed.all_reduce(tensor.grad, torch.distributed.ReduceOp.AVG)
