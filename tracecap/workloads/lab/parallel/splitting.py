"""Leaving a rank with its share of a model, in the way that its workload names."""

from typing import Any

import torch

from tracecap.workloads.catalogue.spec import Workload
from tracecap.workloads.lab.parallel.pipeline import Pipeline, Stage
from tracecap.workloads.lab.parallel.sharding import keep_local, shard_fully, split_tensors
from tracecap.workloads.lab.parallel.weights import place


def split(
    module: Any, workload: Workload, device: torch.device, rank: int, seed: int
) -> Pipeline | None:
    """Split an unplaced model in place, and put it on `device`. A pipeline is run by the result."""
    pipeline = None
    if workload.mode == "pp":
        stage = Stage(module, rank, workload.ranks)
        pipeline = Pipeline(stage, device, workload.options["microbatches"])
    elif workload.mode == "fsdp":
        shard_fully(module, device, workload.ranks)
    else:
        split_tensors(module, device, workload.ranks)
    place(module, device, seed)
    if workload.label != "training":
        keep_local(module)
    return pipeline
