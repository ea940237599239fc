"""Simulate the power draw of your own PyTorch model, with no GPU."""

from collections import Counter

import torch
from torch import nn

import tracecap


def encoder():
    layer = nn.TransformerEncoderLayer(2048, 16, 8192, batch_first=True, dtype=torch.bfloat16)
    return nn.TransformerEncoder(layer, 8)


def step(model, optimizer):
    device = next(model.parameters()).device
    with tracecap.mark("data"):  # forward, backward and optimizer are marked for you
        tokens = torch.randn(16, 1024, 2048, dtype=torch.bfloat16, device=device)
    loss = model(tokens).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


# On the command line: tracecap simulate --workload examples/own_workload.py:training -o corpus
training = tracecap.TorchWorkload(encoder, step, "training", "encoder", optimizer=torch.optim.AdamW)

if __name__ == "__main__":
    # The model is built on the meta device, so its 400 million weights take no memory.
    (trace,) = tracecap.simulate(training, rate_hz=10_000, duration_s=2)
    print(trace)
    seconds = Counter()
    for phase in trace.meta.phases:
        seconds[phase.name] += phase.end_s - phase.start_s
    print({name: round(total, 3) for name, total in seconds.most_common()})
