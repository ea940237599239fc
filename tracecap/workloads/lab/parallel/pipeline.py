"""Pipeline parallelism: each rank holds a run of the layers, and microbatches pass through them."""

from typing import Any

import torch
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from tracecap.errors import InputError

_PARTS = {"embed_tokens", "layers", "norm"}


class _Elsewhere(torch.nn.Module):
    """Stands for a part of the model that another rank holds."""

    def forward(self, hidden: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return hidden


class Stage(torch.nn.Module):
    """Cuts a causal language model down to one rank's layers, and runs them."""

    def __init__(self, module: Any, rank: int, ranks: int) -> None:
        super().__init__()
        base = module.base_model
        holders = {name.partition(".")[0] for name, _ in base.named_parameters()}
        if holders != _PARTS or not hasattr(module, "lm_head"):
            raise InputError(
                "this model is not laid out as Llama is, so it can't be cut into stages; "
                "try _training_fsdp"
            )
        count = len(base.layers)
        if count < ranks:
            raise InputError(f"this model's {count} layers can't fill {ranks} stages; lower ranks")
        self.module, self.rank, self.ranks = module, rank, ranks
        self.is_first, self.is_last = rank == 0, rank == ranks - 1
        self.is_tied = module.lm_head.weight is base.embed_tokens.weight
        kept = range(count * rank // ranks, count * (rank + 1) // ranks)
        for index in set(range(count)).difference(kept):
            base.layers[index] = _Elsewhere()
        if not (self.is_first or (self.is_last and self.is_tied)):
            base.embed_tokens = _Elsewhere()
        if not self.is_last:
            base.norm = module.lm_head = _Elsewhere()
        if not self.is_first:
            # Some models scale their embeddings, which must not be done to these again.
            base.layers[kept[0] - 1].register_forward_hook(lambda *_: self._received)

    def forward(self, received: torch.Tensor) -> torch.Tensor:
        self._received = received
        given = {"input_ids" if self.is_first else "inputs_embeds": received, "use_cache": False}
        run = self.module if self.is_last else self.module.base_model
        output: torch.Tensor = run(**given)[0]
        return output


class Pipeline:
    """PyTorch's one-forward-one-backward schedule over every rank's stage."""

    def __init__(self, stage: Stage, device: torch.device, microbatches: int) -> None:
        self._stage, self._device = stage, device
        self._schedule = Schedule1F1B(
            PipelineStage(stage, stage.rank, stage.ranks, device), microbatches, self._loss
        )
        self._ends = torch.distributed.new_group([0, stage.ranks - 1]) if stage.is_tied else None

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor) -> Any:
        return self._stage.module.loss_function(logits, labels, logits.shape[-1])

    def run(self, tokens: torch.Tensor) -> torch.Tensor:
        """Leave the mean gradient for `tokens`, (all sequences, length), and return their loss."""
        stage = self._stage
        losses: list[torch.Tensor] = []
        inputs = [tokens] if stage.is_first else []
        self._schedule.step(*inputs, target=tokens, losses=losses, return_outputs=False)
        if stage.is_tied and (stage.is_first or stage.is_last):  # each has a copy of the table
            table = stage.module.base_model.embed_tokens.weight
            torch.distributed.all_reduce(table.grad, group=self._ends)
        loss = torch.zeros((), device=self._device)
        if stage.is_last:
            loss.copy_(torch.stack(losses).detach().mean())
        torch.distributed.broadcast(loss, stage.ranks - 1)
        return loss
