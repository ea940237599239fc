"""Decoding with a KV cache, for a batch that requests join and leave."""

import inspect
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from tracecap.errors import InputError


class Generation:
    """Greedy decoding. A shorter request's cache is padded with zeros, and is not masked.

    That costs what a padded batch costs, but the text means nothing: this is load, not a service.
    """

    def __init__(self, module: Any) -> None:
        self._module = module
        base = module.get_base_model() if hasattr(module, "peft_config") else module
        takes = inspect.signature(base.forward).parameters
        self._last_logits_only = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        self._cache: Any = None
        self._tokens = torch.empty(0)
        self._length = 0

    def prefill(self, prompts: torch.Tensor, *, join: bool) -> None:
        """Read `prompts`, as a new batch or as more requests in the present one."""
        earlier, self._cache = self._cache if join else None, None
        output = self._module(input_ids=prompts, use_cache=True, **self._last_logits_only)
        tokens = output.logits[:, -1:].argmax(-1)
        self._cache, length = getattr(output, self._cache_name, None), prompts.shape[1]
        if self._cache is None:
            raise InputError("this model keeps no KV cache; try _inference")
        if earlier is not None:
            length = max(length, self._length)
            for old, new in zip(
                _resized(earlier, length), _resized(self._cache, length), strict=True
            ):
                new.keys = torch.cat([old.keys, new.keys])
                new.values = torch.cat([old.values, new.values])
            tokens = torch.cat([self._tokens, tokens])
        self._tokens, self._length = tokens, length

    @property
    def can_fit(self) -> bool:
        """False for a cache that holds a recurrent state, which can't be cut or padded."""
        return _holds_keys_and_values(self._cache)

    def fit(self, batch: int, context: int) -> None:
        """Keep the newest `batch` requests, ready for a token that attends to `context`."""
        if (len(self._tokens), self._length) != (batch, context - 1):
            self._tokens, self._length = self._tokens[-batch:], context - 1
            for layer in _resized(self._cache, self._length):
                layer.keys, layer.values = layer.keys[-batch:], layer.values[-batch:]

    def decode(self, batch: int, context: int) -> None:
        self.fit(batch, context)
        output = self._module(
            input_ids=self._tokens, use_cache=True, **{self._cache_name: self._cache}
        )
        self._tokens = output.logits[:, -1:].argmax(-1)
        self._length += 1


def _holds_keys_and_values(cache: Any) -> bool:
    layers = getattr(cache, "layers", [None])
    return all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)


def _resized(cache: Any, length: int) -> list[Any]:
    """The cache's layers, cut or padded on the left to hold `length` tokens."""
    if not _holds_keys_and_values(cache):
        raise InputError("this model's cache can't be shared between requests; try _decode")
    for layer in cache.layers:
        kept = length
        if layer.is_sliding:
            layer.cumulative_length, kept = length, min(length, layer.sliding_window - 1)
        layer.keys, layer.values = _padded(layer.keys, kept), _padded(layer.values, kept)
    return list(cache.layers)


def _padded(states: torch.Tensor, length: int) -> torch.Tensor:
    missing = length - states.shape[-2]
    if missing <= 0:
        return states[..., -missing:, :]
    return torch.nn.functional.pad(states, (0, 0, missing, 0))
