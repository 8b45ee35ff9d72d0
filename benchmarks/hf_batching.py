"""Tokens a second from `hf:NAME`, one request at a time against 16 at once. Needs the extra `local`.

python -m benchmarks.hf_batching [NAME]
"""

from __future__ import annotations

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from reflexion_gym import Model


def tokens_a_second(model: Model, requests: int, workers: int) -> float:
    prompts = [[{"role": "user", "content": f"Tell a long story about {number} cats."}] for number in range(requests)]
    start = time.perf_counter()
    with ThreadPoolExecutor(workers) as pool:
        tokens = sum(reply.usage.output_tokens for reply in pool.map(model, prompts) if reply.usage)
    return tokens / (time.perf_counter() - start)


def main() -> None:
    name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = Model(f"hf:{name}", temperature=0, max_tokens=64)
    tokens_a_second(model, 1, 1)  # loads the weights
    alone, together = tokens_a_second(model, 4, 1), tokens_a_second(model, 32, 16)
    print(f"alone {alone:.0f} tokens/s, 16 at once {together:.0f} tokens/s, {together / alone:.1f} times")


if __name__ == "__main__":
    main()
