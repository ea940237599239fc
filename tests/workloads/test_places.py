"""What the twin derives from a user's own model's layers, against PyTorch itself."""

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from tracecap.workloads import Kind, parse_workload
from tracecap.workloads.catalogue.actions import Action, Op
from tracecap.workloads.playback import Playback

SIZES = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 96, "num_hidden_layers": 2}


# The second ends each layer with a norm, so none of its products can be left out.
@pytest.mark.parametrize("kind", ["llama", "olmo2"])
def test_checkpointing_repeats_the_products_that_pytorch_does(tmp_path, kind):
    config = transformers.AutoConfig.for_model(kind, **SIZES, num_attention_heads=4)
    config.save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_config(config).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    tokens = torch.zeros((3, 10), dtype=torch.long)
    loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    with FlopCounterMode(display=False) as counter:
        loss.backward()

    playback = Playback(parse_workload(f"hf:{tmp_path}_training_full@checkpointing=1"))
    kernels = playback.kernels(Action(Op.BACKWARD, "backward", 3, 10))
    counted = counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    assert kernels.flops[kernels.kind == Kind.MATMUL].sum() == counted


def test_a_model_with_no_stack_of_decoder_layers_is_not_sharded(cli, tmp_path):
    transformers.BertConfig(**SIZES, num_attention_heads=4).save_pretrained(tmp_path)
    name = f"hf:{tmp_path}_training_fsdp_seq32"
    assert "one stack of layers" in cli.refuses("workloads", "show", name)
