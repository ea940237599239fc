"""Synthetic input that lives on the device, so that no loader shapes the power draw."""

from typing import Any

import numpy as np
import torch

from tracecap.workloads.lab.models import BuiltModel

_POOL_BATCHES = 4


class Batches:
    """A small pool, read in turn. Tokens follow Zipf's law, so that there is something to learn."""

    def __init__(
        self, model: BuiltModel, batch: int, seq: int, device: torch.device, seed: int
    ) -> None:
        rng = np.random.default_rng(seed)
        self._task = model.task
        self._stride = batch
        if model.task == "images":
            shape = (_POOL_BATCHES * batch, getattr(model.config, "num_channels", 3))
            self._inputs = torch.randn(
                *shape, model.image_side, model.image_side, device=device, dtype=model.module.dtype
            ).contiguous(memory_format=torch.channels_last)
            labels = rng.integers(model.config.num_labels, size=shape[0])
        else:
            self._stride *= seq
            vocabulary = model.config.get_text_config().vocab_size
            ranks = vocabulary ** rng.random(_POOL_BATCHES * self._stride)
            labels = ranks.astype(np.int64)
        self._labels = torch.from_numpy(labels).to(device)

    def take(self, number: int, batch: int, seq: int, *, labelled: bool = False) -> dict[str, Any]:
        """The model's arguments for batch `number`, which is no larger than the pool's batches."""
        start = number % _POOL_BATCHES * self._stride
        if self._task == "images":
            labels = self._labels[start : start + batch]
            arguments: dict[str, Any] = {"pixel_values": self._inputs[start : start + batch]}
        else:
            labels = self._labels[start : start + batch * seq].view(batch, seq)
            arguments = {"input_ids": labels}
            if self._task == "seq2seq":
                arguments["decoder_input_ids"] = labels
            if self._task != "masked":
                arguments["use_cache"] = False
        return arguments | {"labels": labels} if labelled else arguments
