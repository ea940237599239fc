"""Splitting each layer's tensors between the ranks: FSDP, and tensor parallelism."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig
from transformers.distributed.utils import TransformersDeviceMesh

from tracecap.errors import InputError
from tracecap.workloads.lab.speedups import layers_of

# Rules that transformers' own plans lack.
_MORE_RULES = {
    "apertus": {"model.layers.*.mlp.act_fn": "replicated_with_grad_allreduce"},  # it is trained
    # Each head has a norm of its own, so attention must see every head.
    "stablelm": {
        "model.embed_tokens": "embedding_rowwise",
        **{f"model.layers.*.self_attn.{each}_proj": "colwise_gather_output" for each in "qkv"},
        "model.layers.*.self_attn.o_proj": "rowwise_split_input",
        "model.layers.*.mlp.gate_proj": "colwise",
        "model.layers.*.mlp.up_proj": "colwise",
        "model.layers.*.mlp.down_proj": "rowwise",
        "lm_head": "colwise_gather_output",
    },
}


def shard_fully(module: Any, device: torch.device, ranks: int) -> None:
    """FSDP2: each layer's weights are gathered while the one before it runs."""
    mesh = init_device_mesh(device.type, (ranks,))
    for unit in (*layers_of(module), module):
        fully_shard(unit, mesh=mesh)


def split_tensors(module: Any, device: torch.device, ranks: int) -> None:
    """By the model's own plan in transformers. Experts are dealt out whole."""
    config = module.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or getattr(
        config, "num_attention_heads", 0
    )
    if heads % ranks:
        raise InputError(
            f"this model's {heads} key and value heads can't be split between {ranks} ranks"
        )
    rules = _MORE_RULES.get(config.model_type)
    if not (rules or config.base_model_tp_plan):
        raise InputError(
            f"transformers has no plan to split a {config.model_type} model's layers; "
            "try _training_fsdp, or one rank"
        )
    expert_ranks = ranks if module.ep_plan else 1
    meshes = (
        init_device_mesh(device.type, shape, mesh_dim_names=("pp", "dp_replicate", *names))
        for shape, names in [
            ((1, 1, 1, ranks), ("fsdp", "tp")),
            ((1, 1, ranks // expert_ranks, expert_ranks), ("efsdp", "ep")),
        ]
    )
    if output := module.get_output_embeddings():  # a plan can't see a tied weight's second name
        output.weight = torch.nn.Parameter(output.weight.detach())
    split = DistributedConfig(tp_size=ranks, ep_size=expert_ranks, tp_plan=rules)
    module.maybe_distribute_model(module, split, TransformersDeviceMesh(*meshes))
    module.tie_weights()


def keep_local(module: Any) -> None:
    """Inference needs no record of how a linear layer was split, and is quicker without it."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            for name, tensor in list(layer.named_parameters(recurse=False)):
                setattr(layer, name, torch.nn.Parameter(_local(tensor), requires_grad=False))


class LocalShards:
    """This rank's part of each tensor, which is all that its optimizer sees."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = tensors
        self.shards = [_local(tensor) for tensor in tensors]

    def take_gradients(self) -> None:
        for tensor, shard in zip(self._tensors, self.shards, strict=True):
            gradient, tensor.grad = tensor.grad, None
            if isinstance(tensor, DTensor) and isinstance(gradient, DTensor):
                gradient = gradient.redistribute(placements=tensor.placements)
            if gradient is not None and shard.numel():
                shard.grad = _local(gradient).contiguous()


def _local(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor
