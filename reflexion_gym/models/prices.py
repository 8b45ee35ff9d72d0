"""What tokens cost, from the list prices that ship with genai-prices. Nothing is fetched."""

from __future__ import annotations

import functools


def list_price(name: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
    """US dollars for a call to OpenAI's model of this name, or `None` if it lists no such model."""
    if not has_list_price(name):
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=min(cached_tokens, input_tokens)
    )
    return float(genai_prices.calc_price(usage, name, provider_id="openai").total_price)


@functools.cache
def has_list_price(name: str) -> bool:
    import genai_prices

    try:
        genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, provider_id="openai")
    except LookupError:
        return False
    return True
