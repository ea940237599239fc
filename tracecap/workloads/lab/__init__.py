"""The PyTorch side of the workloads: running them on a device, and tracing them on `meta`."""

import logging

# transformers and diffusers import torchao, which sets off warnings about parts that go unused.
for _name in ("torchao", "torch.utils._pytree", "diffusers.quantizers.torchao.torchao_quantizer"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno > logging.WARNING)
