"""A serving engine in the manner of vLLM: packed tokens, a paged KV cache, and graph replay."""
