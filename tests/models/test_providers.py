"""Providers' errors and usage, in the forms that their docs give."""

import contextlib
import json
import socket
import threading
import time

import genai_prices
import openai
import pytest

from benchmarks.chat_server import Response, completion, error
from reflexion_gym import ContextOverflowError, FatalModelError, Model, ModelError, ReflexionWarning, evaluate
from reflexion_gym.core.errors import RefusedPromptError
from tests.models.test_openai import HELLO, model_on, script
from tests.toys import GuessEnv

PRICED = "gpt-6-sol"


def outcome(server, response):
    script(server, response, "fine")
    try:
        return model_on(server)(HELLO).text
    except ModelError as caught:
        return type(caught)


def with_usage(usage):
    return Response(200, completion("a").body | {"usage": usage})


def run_with_own_sdk(server):
    client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)

    def agent(observation, info):
        return client.chat.completions.create(model="m", messages=HELLO).choices[0].message.content

    return evaluate(GuessEnv, agent=agent, arms=["retry"], max_trials=1, progress=False)


def test_the_shared_cases_give_their_outcomes(shared_data, server):
    outcomes = {
        "ContextOverflowError": ContextOverflowError,
        "FatalModelError": FatalModelError,
        "ModelError for this task only; the run goes on": RefusedPromptError,
        "asked again": "fine",
    }
    for case in map(json.loads, (shared_data / "cases" / "services.jsonl").read_text().splitlines()):
        given, expected = case["input"], case["expected"]
        if "usage" in given:
            script(server, with_usage(given["usage"]))
            usage = model_on(server, f"openai:{PRICED}")(HELLO).usage
            plain = {"input_tokens": 10_000, "output_tokens": 100}
            costs = [
                float(genai_prices.calc_price(genai_prices.Usage(**plain, **more), PRICED).total_price)
                for more in ({"cache_write_tokens": 10_000}, {})
            ]
            assert usage.output_tokens == 1000 if "1,000" in expected else usage.cost == costs[0] > costs[1]
            continue
        response = Response(given["status"], given["body"], tuple(given.get("headers", {}).items()))
        if expected == "the run stops":
            script(server, response)
            with pytest.raises(FatalModelError):
                run_with_own_sdk(server)
        else:
            assert outcome(server, response) == outcomes[expected], case


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (error(400, "Input is too long for requested model."), ContextOverflowError),
        (error(400, "The initial prompt is greater than the context length."), ContextOverflowError),
        (error(400, "This model's maximum prompt length is 8192."), ContextOverflowError),
        (error(429, "Too many tokens, please wait."), "fine"),
        (error(429, "You exceeded your current quota."), "fine"),
        (error(429, "Limit.", code="project_spend_limit_exceeded"), FatalModelError),
        (error(429, "Limit.", details={"error_code": "enforced_spend_limit_reached"}), FatalModelError),
        (error(400, "You have reached your specified API usage limits."), FatalModelError),
        (error(402, "Not enough.", metadata={"limit_source": "openrouter_credits"}), FatalModelError),
        (
            error(403, "Budget limit exceeded", metadata={"limit_source": "openrouter_guardrail_budget"}),
            FatalModelError,
        ),
        (Response(400, [{"error": {"message": "API key not valid."}}]), FatalModelError),
        (error(400, "Filtered.", code="content_filter"), RefusedPromptError),
        (error(403, "Flagged.", metadata={"flagged_input": "my credit balance is too low"}), RefusedPromptError),
    ],
)
def test_each_fault_has_its_kind(server, response, expected):
    assert outcome(server, response) == expected


def test_a_moderated_prompt_costs_an_own_agent_only_its_task(server):
    script(server, error(403, "Your input was flagged."), "1")
    with pytest.warns(ReflexionWarning, match="1 trials count as failures"):
        assert run_with_own_sdk(server).trials


def test_tools_that_need_reasoning_switched_off_get_that(server):
    refusal = error(400, "Function tools with reasoning_effort are not supported. Set reasoning_effort to 'none'.")
    server.respond = lambda request: "fine" if request.get("reasoning_effort") == "none" else refusal
    with pytest.warns(ReflexionWarning, match="only without reasoning"):
        assert model_on(server)(HELLO, tools=[{"type": "function", "function": {"name": "f"}}]).text == "fine"


@contextlib.contextmanager
def trickling(at_once):
    """A server that sends `at_once`, and then a byte each second until the test is over."""
    over = threading.Event()

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(at_once)
            while not over.wait(1):
                connection.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        over.set()


@pytest.mark.parametrize("at_once", [b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n", b"HTTP/1.1 200 OK\r\nA:"])
def test_the_timeout_holds_for_the_whole_request(at_once):
    with trickling(at_once) as url:
        model = Model("openai:m", base_url=url, timeout=2, max_retries=0)
        model._provider.prepare()  # The SDK's import is no part of the request.
        start = time.monotonic()
        with pytest.raises(ModelError, match="within the timeout of 2 s"):
            model(HELLO)
        assert time.monotonic() - start < 3


@pytest.mark.parametrize("spec", ["ollama:m", "openai:m"])
@pytest.mark.parametrize("window", [None, 2048])
@pytest.mark.parametrize(("task_words", "step_words"), [(3000, 10), (300, 450)])
def test_a_task_that_ollama_dropped_is_an_overflow(server, spec, window, task_words, step_words):
    def as_ollama(request):
        counts = [len(message["content"].split()) + 4 for message in request["messages"]]
        while sum(counts) > 2048 and len(counts) > 2:
            del counts[1]
        return Response(200, completion("ok", usage=(sum(counts), 1)).body | {"system_fingerprint": "fp_ollama"})

    server.respond = as_ollama
    if window:
        server.pages["/api/ps"] = Response(200, {"models": [{"name": "m", "context_length": window}]})
    model, chat = (
        model_on(server, spec),
        [{"role": "system", "content": "Hi"}, {"role": "user", "content": "a " * task_words}],
    )
    while True:
        chat.append({"role": "user", "content": "b " * step_words})
        if sum(len(message["content"].split()) + 4 for message in chat) > 2048:
            break
        assert model(chat).text == "ok"
    with pytest.raises(ContextOverflowError, match="OLLAMA_CONTEXT_LENGTH"):
        model(chat)
