"""The table of providers, and what each must offer. A provider's file is imported when a model first names it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion
from reflexion_gym.models.providers.function import FunctionProvider
from reflexion_gym.models.settings import ModelSettings
from reflexion_gym.registry.loading import load_attribute

# By the prefix of a model's name. Each class is called with the rest of that name and the `ModelSettings`.
_PROVIDERS = {
    "openai": "reflexion_gym.models.providers.openai:OpenAIProvider",
    "ollama": "reflexion_gym.models.providers.ollama:OllamaProvider",
    "hf": "reflexion_gym.models.providers.huggingface:HuggingFaceProvider",
    "litellm": "reflexion_gym.models.providers.litellm:LiteLLMProvider",
}
# Short forms of litellm:PROVIDER/NAME.
_THROUGH_LITELLM = {name: name for name in ("anthropic", "azure", "bedrock", "gemini")} | {"vertex": "vertex_ai"}


class Provider(Protocol):
    """What a `Model` sends its chats to."""

    def complete(self, messages: Sequence[Message], sampling: Mapping[str, Any]) -> Completion:
        """Returns the model's reply with its usage. The `Model` caches and counts it.

        Args:
            messages: The chat, in the form of OpenAI's chat completions.
            sampling: The request's other parameters, such as `temperature`, `max_tokens` and `tools`.
        """
        ...


def provider_for(spec: object, settings: ModelSettings) -> Provider:
    """Returns a new provider for the model.

    Args:
        spec: A model's name, such as `openai:NAME`, or a function.
        settings: The model's settings.
    """
    if callable(spec):
        return FunctionProvider(spec, settings)
    provider, name = split_spec(spec)
    if provider not in _PROVIDERS or not name:
        others = [f"{each}:NAME" for each in (*_PROVIDERS, *_THROUGH_LITELLM) if each not in ("openai", "litellm")]
        raise ConfigError(
            f"{spec!r} is not a model. Write openai:NAME (for any compatible server), {', '.join(others)} "
            "or litellm:PROVIDER/NAME."
        )
    built: Provider = load_attribute(_PROVIDERS[provider])(name, settings)
    return built


def split_spec(spec: object) -> tuple[str, str]:
    """Returns the provider's prefix and the rest of the name. Short forms for LiteLLM are written out.

    Args:
        spec: A model's name, such as `openai:NAME`, or a function.
    """
    provider, _, name = str(spec).partition(":")
    is_short = name and provider in _THROUGH_LITELLM
    return ("litellm", f"{_THROUGH_LITELLM[provider]}/{name}") if is_short else (provider, name)
