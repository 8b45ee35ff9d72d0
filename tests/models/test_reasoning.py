"""Servers that hold a tool loop to their providers' rules for reasoning."""

import importlib.util

import pytest

from benchmarks.chat_server import Response, completion, error, tool_calls
from reflexion_gym import FatalModelError, Model, ModelError, evaluate
from reflexion_gym.core.errors import RefusedPromptError
from tests.models.test_openai import HELLO, script

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
needs_litellm = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("litellm"), reason="needs litellm")]
STEPS = [("Search", {"query": "Vellmar"}), ("Lookup", {"keyword": "river"}), ("Finish", {"answer": "Oss"})]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]
USE_RESPONSES = error(
    400, "Function tools with reasoning_effort are not supported. Use /v1/responses, or set reasoning_effort to 'none'."
)


def thoughts(steps):
    return [f"dGhvdWdodC{step}x" for step in range(steps)]


def deepseek(request):
    earlier = [each.get("reasoning_content") for each in request["messages"] if each["role"] == "assistant"]
    if earlier != thoughts(len(earlier)):
        return error(400, "The reasoning_content in the thinking mode must be passed back to the API.")
    reply = tool_calls(STEPS[len(earlier)])
    reply.body["choices"][0]["message"]["reasoning_content"] = thoughts(3)[len(earlier)]
    return reply


def gemini(request):
    calls = [each["tool_calls"][0] for each in request["messages"] if each["role"] == "assistant"]
    if [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in calls] != thoughts(
        len(calls)
    ):
        return error(400, "Function call is missing a thought_signature in functionCall parts.")
    reply = tool_calls(STEPS[len(calls)])
    reply.body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = {
        "google": {"thought_signature": thoughts(3)[len(calls)]}
    }
    return reply


def native_gemini(request):
    parts = [
        part for each in request["contents"] for part in each["parts"] if {"function_call", "functionCall"} & set(part)
    ]
    if [part.get("thoughtSignature") for part in parts] != thoughts(len(parts)):
        return error(400, "Function call is missing a thought_signature in functionCall parts.")
    name, arguments = STEPS[len(parts)]
    part = {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": thoughts(3)[len(parts)]}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2, "totalTokenCount": 12}
    return Response(
        200,
        {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": usage,
        },
    )


def anthropic(request):
    firsts = [each["content"][0] for each in request["messages"] if each["role"] == "assistant"]
    if [block.get("signature") for block in firsts] != thoughts(len(firsts)):
        return error(400, "Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
    assert "cache_control" in request["messages"][-1]["content"][-1]
    name, arguments = STEPS[len(firsts)]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": thoughts(3)[len(firsts)]}
    use = {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": arguments}
    body = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [thinking, use],
        "stop_reason": "tool_use",
    }
    return Response(200, body | {"usage": {"input_tokens": 10, "output_tokens": 2}})


def responses(request):
    if "messages" in request:
        return USE_RESPONSES
    assert request["store"] is False and "reasoning" not in request and request["tools"][0]["name"] == "Search"
    calls = [place for place, item in enumerate(request["input"]) if item.get("type") == "function_call"]
    if [request["input"][place - 1].get("encrypted_content") for place in calls] != thoughts(len(calls)):
        return error(400, "A function_call item was provided without its required reasoning item.")
    assert all(request["input"][place + 1]["call_id"] == request["input"][place]["call_id"] for place in calls)
    (call,) = tool_calls(STEPS[len(calls)]).body["choices"][0]["message"]["tool_calls"]
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": thoughts(3)[len(calls)]}
    output = [reasoning, {"type": "function_call", "id": "fc_1", "call_id": call["id"], **call["function"]}]
    return Response(
        200, {"object": "response", "error": None, "output": output, "usage": {"input_tokens": 10, "output_tokens": 2}}
    )


@pytest.mark.parametrize("budgets", [[None], [12, 24, None]], ids=["fresh", "resumed"])
@pytest.mark.parametrize(
    ("spec", "respond"),
    [
        ("openai:m", deepseek),
        ("openai:m", gemini),
        ("openai:m", responses),
        pytest.param("anthropic:claude-haiku-4-5", anthropic, marks=needs_litellm),
        pytest.param("gemini:gemini-3-pro-preview", native_gemini, marks=needs_litellm),
    ],
)
def test_a_tool_loop_of_three_steps_finishes(spec, respond, budgets, server, monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush-key")
    server.respond = respond
    for budget in budgets:
        model = Model(
            spec, base_url=server.url if "openai" in spec else server.origin, api_key_env="KEY", max_retries=0
        )
        options = {"env_args": {"split": "sample"}, "limit": 1, "arms": ["retry"], "max_tokens_total": budget}
        run = evaluate("hotpotqa", agent="tools", model=model, out="run", **options)
        assert not run.errors
    (trial,) = run.trials
    assert (trial.success, len(trial.steps), run.summary()["paid"]["tokens"]) == (True, 3, 36)


def test_no_reasoning_serves_where_there_is_no_responses_api_and_only_with_tools(server):
    def respond(request):
        if "input" in request:
            return error(404, "Not found")
        return (
            USE_RESPONSES
            if "tools" in request and "reasoning_effort" not in request
            else request.get("reasoning_effort", "unset")
        )

    server.respond, model = respond, Model("openai:m", base_url=server.url)
    assert [model(HELLO, tools=TOOLS).text, model(HELLO).text] == ["none", "unset"]


def test_a_model_that_takes_only_the_responses_api_answers_in_text(server):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    cut = {"output": [said], "incomplete_details": {"reason": "max_output_tokens"}}
    script(
        server,
        error(404, "This model is only supported in v1/responses and not in v1/chat/completions."),
        Response(200, cut),
    )
    reply = Model("openai:m", base_url=server.url, max_tokens=5)(HELLO)
    assert (reply.text, reply.cut_off, server.requests[-1]["max_output_tokens"]) == ("Hi", True, 5)


ANTHROPICS_REFUSAL = {
    "id": "m",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [],
    "stop_reason": "refusal",
    "usage": {"input_tokens": 9, "output_tokens": 0},
}
GEMINIS_BLOCK = {
    "promptFeedback": {"blockReason": "PROHIBITED_CONTENT"},
    "usageMetadata": {"promptTokenCount": 9, "totalTokenCount": 9},
}


@pytest.mark.parametrize(
    ("spec", "response"),
    [
        ("openai:m", completion(None, finish="content_filter")),
        ("openai:m", completion("I was about to", finish="content_filter")),
        ("openai:m", Response(200, GEMINIS_BLOCK)),
        pytest.param("anthropic:claude-haiku-4-5", Response(200, ANTHROPICS_REFUSAL), marks=needs_litellm),
        pytest.param("gemini:gemini-2.5-flash", Response(200, GEMINIS_BLOCK), marks=needs_litellm),
    ],
)
def test_moderation_with_status_200_blocks_the_prompt_once(spec, response, server, monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush-key")
    server.respond = lambda request: response
    with pytest.raises(ModelError, match="blocked this prompt") as caught:
        Model(spec, base_url=server.url, api_key_env="KEY")(HELLO)
    assert (len(server.requests), type(caught.value)) == (1, RefusedPromptError)


@pytest.mark.parametrize("provider", [pytest.param(name, marks=needs_litellm) for name in ("gemini", "azure")])
def test_a_missing_key_stops_at_once(provider, server, monkeypatch):
    for name in ("GOOGLE_API_KEY", "AZURE_API_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(FatalModelError, match=f"set {provider.upper()}_API_KEY"):
        Model(f"{provider}:m", base_url=server.url)(HELLO)
    assert not server.requests


def test_vllm_without_its_tool_flags_stops_at_once(server):
    script(server, error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'))
    with pytest.raises(FatalModelError, match="Start vLLM with --enable-auto-tool-choice"):
        Model("openai:m", base_url=server.url)(HELLO, tools=TOOLS)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        (":1234", "http://127.0.0.1:1234/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (' "box.example:99" ', "http://box.example:99/v1"),
        ("http://box.example", "http://box.example:80/v1"),
        ("https://box.example/ollama/", "https://box.example:443/ollama/v1"),
        ("box.example/ollama", "http://box.example:11434/ollama/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ("[::1]:99", "http://[::1]:99/v1"),
        ("box.example:66000", "http://box.example:11434/v1"),
    ],
)
def test_ollamas_address_follows_its_own_rules(host, url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert Model("ollama:m")._provider._url == url  # No request is made.
