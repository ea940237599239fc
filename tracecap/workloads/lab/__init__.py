"""The PyTorch side of the workloads: running them on a device, and tracing them on `meta`."""

import logging

# transformers imports torchao, which then warns of its optional kernels and of its own old calls.
for _name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno > logging.WARNING)
