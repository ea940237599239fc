"""The model families: shapes of public checkpoints, to be built with random weights.

The paper gives only short names, so the checkpoint behind each is our reading of its name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    """A transformers configuration.

    `batch` is the default; for the paper's families it is the one in its trace labels. `doubt` is
    set where the name fits checkpoints of different shapes, and says which others.
    """

    checkpoint: str
    model_type: str
    config: Mapping[str, Any]
    batch: int = 8
    doubt: str = ""
    images: bool = False


def _shape(
    vocabulary: int, width: int, mlp: int, layers: int, heads: int, kv_heads: int, **more: Any
) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "tie_word_embeddings": False,
        **more,
    }


PAPER_FAMILIES = {
    "apertus8b": Family(
        "swiss-ai/Apertus-8B-2509", "apertus", _shape(131072, 4096, 21504, 32, 32, 8)
    ),
    "dsv2lite": Family(
        "deepseek-ai/DeepSeek-V2-Lite",
        "deepseek_v2",
        _shape(102400, 2048, 10944, 27, 16, 16)
        | {"n_routed_experts": 64, "n_shared_experts": 2, "num_experts_per_tok": 6}
        | {"moe_intermediate_size": 1408, "first_k_dense_replace": 1}
        | {"kv_lora_rank": 512, "q_lora_rank": None},
    ),
    "falcon10b": Family(
        "tiiuae/Falcon3-10B-Base", "llama", _shape(131072, 3072, 23040, 40, 12, 4, head_dim=256)
    ),
    "gemma9b": Family(
        "google/gemma-2-9b",
        "gemma2",
        _shape(256000, 3584, 14336, 42, 16, 8, head_dim=256, tie_word_embeddings=True),
        batch=4,
    ),
    "granite8b": Family(
        "ibm-granite/granite-3.3-8b-instruct",
        "granite",
        _shape(49159, 4096, 12800, 40, 32, 8, tie_word_embeddings=True),
        doubt="other Granite 8B releases differ in vocabulary or depth",
    ),
    "llama8b": Family("meta-llama/Llama-3.1-8B", "llama", _shape(128256, 4096, 14336, 32, 32, 8)),
    "mistral7b": Family(
        "mistralai/Mistral-7B-v0.3",
        "mistral",
        _shape(32768, 4096, 14336, 32, 32, 8, sliding_window=None),
    ),
    "nemo12b": Family(
        "mistralai/Mistral-Nemo-Base-2407",
        "mistral",
        _shape(131072, 5120, 14336, 40, 32, 8, head_dim=128, sliding_window=None),
        batch=4,
    ),
    "olmo13b": Family("allenai/OLMo-2-1124-13B", "olmo2", _shape(100352, 5120, 13824, 40, 40, 40)),
    "ossmoe20b": Family(
        "openai/gpt-oss-20b",
        "gpt_oss",
        _shape(201088, 2880, 2880, 24, 64, 8, head_dim=64)
        | {"num_local_experts": 32, "num_experts_per_tok": 4},
        batch=4,
        doubt="the checkpoint's experts are 4-bit; here they are bfloat16, as training needs",
    ),
    "phi4": Family("microsoft/phi-4", "phi3", _shape(100352, 5120, 17920, 40, 40, 10)),
    "qwen14b": Family(
        "Qwen/Qwen3-14B",
        "qwen3",
        _shape(151936, 5120, 17408, 40, 40, 8, head_dim=128),
        doubt="could be Qwen2.5-14B",
    ),
    "qwen4b": Family(
        "Qwen/Qwen3-4B",
        "qwen3",
        _shape(151936, 2560, 9728, 36, 32, 8, head_dim=128, tie_word_embeddings=True),
    ),
    "qwen8b": Family(
        "Qwen/Qwen3-8B", "qwen3", _shape(151936, 4096, 12288, 36, 32, 8, head_dim=128)
    ),
    "stablelm12b": Family(
        "stabilityai/stablelm-2-12b",
        "stablelm",
        _shape(100352, 5120, 13824, 40, 32, 8, qk_layernorm=True, use_parallel_residual=True),
    ),
    "starcoder15b": Family(
        "bigcode/starcoder2-15b",
        "starcoder2",
        _shape(49152, 6144, 24576, 40, 48, 4, sliding_window=4096)
        | {"bos_token_id": 0, "eos_token_id": 0},
        batch=2,
        doubt="could be the first StarCoder, of 15.5B",
    ),
    "yi9b": Family("01-ai/Yi-1.5-9B", "llama", _shape(64000, 4096, 11008, 48, 32, 4)),
}

FAMILIES = PAPER_FAMILIES | {
    "resnet50": Family(
        "microsoft/resnet-50", "resnet", {"num_labels": 1000}, batch=128, images=True
    ),
}
