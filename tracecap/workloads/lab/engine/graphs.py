"""Recording a function's kernels once, to launch them again with one call."""

from collections.abc import Callable

import torch

Pass = Callable[[], torch.Tensor]


class Graphs:
    """CUDA graphs that share their memory, so only the latest replay's result is valid."""

    def __init__(self, device: torch.device) -> None:
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None

    def capture(self, run: Pass) -> Pass:
        """`run` must read only tensors that stay in place. A CPU just calls it each time."""
        if self._pool is None:
            return run
        run()  # compiling, and libraries' first calls, can't be captured
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread polls CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            result = run()

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay
