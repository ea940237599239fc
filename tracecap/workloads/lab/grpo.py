"""Post-training by GRPO (Shao et al., arXiv 2402.03300), on rollouts that the model samples."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tracecap.workloads.catalogue.actions import Action, Span
from tracecap.workloads.catalogue.spec import Workload
from tracecap.workloads.lab.batches import Batches
from tracecap.workloads.lab.engine.passes import ModelRunner

_CLIP, _KL_WEIGHT, _LEAST_SPREAD = 0.2, 0.04, 1e-4


class Grpo:
    """A reply's reward is the share of its tokens that have an even number.

    `error` is one less the last round's mean reward. Unlike GRPO's loss, it falls with learning.
    """

    def __init__(
        self, module: Any, workload: Workload, batches: Batches, device: torch.device
    ) -> None:
        self._batches, self._seq, self._group = batches, workload.seq, workload.options["group"]
        self._prompts, self._round = workload.options["prompts"], 0
        self._models = module, copy.deepcopy(module).eval().requires_grad_(False)
        # The engine's model has its own attention and compiled code, but the very same weights.
        shared = {id(each): each for each in itertools.chain(module.parameters(), module.buffers())}
        sampler = copy.deepcopy(module, shared)
        self.runner = ModelRunner(sampler, workload, device, self._prompt, samples=True)
        self._lengths = [0] * workload.slots
        self._advantages = torch.empty(0)
        self._scores: dict[tuple[int, tuple[Span, ...]], Tensor] = {}
        self.error: Tensor | None = None

    def _prompt(self, slot: int) -> Tensor:
        number = self._round * self._prompts + slot // self._group
        prompt: Tensor = self._batches.take(number, 1, self._seq)["input_ids"][0]
        return prompt

    def roll_out(self, action: Action) -> None:
        self.runner.run(action.spans, action.batch)
        for span in action.spans:
            self._lengths[span.slot] = span.cached + span.tokens + 1

    def reward(self) -> None:
        replies = self.runner.text[: len(self._lengths), self._seq :]
        rewards = self._mean((replies % 2 == 0).float(), self._lengths).view(-1, self._group)
        spread, mean = torch.std_mean(rewards, dim=1, keepdim=True)
        self._advantages = ((rewards - mean) / (spread + _LEAST_SPREAD)).flatten()
        self.error = 1 - rewards.mean()
        self._scores.clear()
        self._round += 1

    @torch.no_grad()
    def score(self, action: Action) -> None:
        self._scores[action.part, action.spans] = self._log_probabilities(action.part, action)

    def loss(self, action: Action) -> Tensor:
        now = self._log_probabilities(0, action)
        sampled, first = (self._scores[model, action.spans] for model in (0, 1))
        advantages = self._advantages[[span.slot for span in action.spans], None]
        ratio = (now - sampled).exp()
        gain = torch.min(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages)
        divergence = (first - now).exp() - (first - now) - 1
        lengths = [span.tokens for span in action.spans]
        return self._mean(_KL_WEIGHT * divergence - gain, lengths).mean()

    def _log_probabilities(self, model: int, action: Action) -> Tensor:
        """Of each reply's tokens: (rollouts, longest reply), and 0 past a reply's end."""
        tokens = self.runner.text[[span.slot for span in action.spans], : action.seq]
        replies = tokens[:, self._seq :]
        logits = self._models[model](
            input_ids=tokens[:, :-1], logits_to_keep=replies.shape[1], use_cache=False
        ).logits
        found: Tensor = logits.float().log_softmax(-1).gather(2, replies[..., None])[..., 0]
        return found * self._in_reply(found, [span.tokens for span in action.spans])

    def _mean(self, values: Tensor, lengths: Sequence[int]) -> Tensor:
        in_reply = self._in_reply(values, lengths)
        return (values * in_reply).sum(1) / in_reply.sum(1)

    def _in_reply(self, values: Tensor, lengths: Sequence[int]) -> Tensor:
        positions = self._seq + torch.arange(values.shape[1], device=values.device)
        return positions < torch.tensor(lengths, device=values.device)[:, None]
