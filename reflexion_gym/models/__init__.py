"""Language models. `model.py` has `Model`, `providers/` reaches them, and `proxy/` serves them to programs.

To add a provider:

1. Write `providers/NAME.py`. For a server with OpenAI's API, subclass `OpenAIProvider`, as `providers/ollama.py` does.
   For another API, subclass `RemoteProvider`, which brings the retries and the errors. Any other class needs only
   the method `complete` of `Provider`.
2. Add its prefix to the table in `providers/by_name.py`, and a row to docs/models.md. If genai-prices has another name
   for it, add that to `prices.py`. Embeddings have their own list of providers, in `embeddings.py`.

A new setting of a model goes into `ModelSettings`, in `settings.py`, and into the arguments of `Model`.
"""
