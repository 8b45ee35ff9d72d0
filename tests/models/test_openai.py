import logging
import pickle
import traceback

import pytest

from benchmarks.chat_server import Response, completion, error
from reflexion_gym import (
    Completion,
    ConfigError,
    ContextOverflowError,
    FatalModelError,
    Model,
    ModelError,
    ReflexionWarning,
    ScriptedModel,
    Usage,
)
from reflexion_gym.core.call_context import CallContext, Pacer, in_context

HELLO = [{"role": "user", "content": "hello"}]
TRANSIENT = [
    error(429, "Rate limit reached", code="rate_limit_exceeded"),
    error(500, "oops"),
    Response(502, "<html>Bad gateway</html>"),
    error(503, "Loading model"),
    error(408, "timeout"),
    Response(200, {"choices": None, "error": {"message": "upstream failed", "code": 502}}),
    Response(200, {"choices": []}),
    Response(200, "<html>Please wait</html>"),
    Response(200, '{"choices": [{"mess', (("Content-Type", "application/json"),)),
    Response(200, "{", (("Content-Length", "99"), ("Connection", "close"))),
    completion(None, usage=None),
    Response(0),
]


def script(server, *responses):
    queue = list(responses)
    server.respond = lambda request: queue.pop(0) if len(queue) > 1 else queue[0]


def model_on(server, spec="openai:m", **settings):
    return Model(spec, base_url=server.url, **settings)


def test_only_what_was_set_is_sent_and_no_key_is_needed(server):
    assert model_on(server)(HELLO).usage == Usage(10, 2, None)
    model_on(server, temperature=0, max_tokens=9, extra_body={"top_k": 1})(HELLO, temperature=0.8)
    plain = {"model": "m", "messages": HELLO}
    assert server.requests == [plain, {**plain, "temperature": 0, "max_tokens": 9, "top_k": 1}]


def test_thinking_and_stop_sequences_are_cut_on_our_side(server):
    script(server, "<think>STOP early</think>\nanswer STOP more")
    assert model_on(server)(HELLO, stop=["STOP"]).text == "answer "
    assert "stop" not in server.requests[0]


def test_prices_come_from_the_list_or_from_the_user(server):
    script(server, completion("a", usage=(1_000_000, 1_000_000)))
    assert model_on(server, "openai:gpt-4o-mini")(HELLO).usage.cost == pytest.approx(0.75)
    assert model_on(server, price=(1, 2))(HELLO).usage.cost == 3


@pytest.mark.parametrize("usage", [None, (0, 0)])
def test_missing_usage_is_unknown(server, usage):
    script(server, completion("a", usage=usage))
    assert model_on(server)(HELLO).usage is None


@pytest.mark.parametrize("fault", TRANSIENT)
def test_transient_faults_are_retried(server, fault):
    script(server, fault, fault, "fine")
    assert model_on(server)(HELLO).text == "fine"
    assert len(server.requests) == 3


def test_content_that_stays_missing_is_an_outage_unless_tokens_were_generated(server):
    script(server, completion(None))
    assert model_on(server)(HELLO).text == ""
    script(server, completion(None, usage=None))
    with pytest.raises(ModelError, match="without content"):
        model_on(server)(HELLO)


def test_a_temperature_that_is_too_high_does_not_cost_the_lower_ones(server):
    server.respond = lambda request: error(400, "temperature: at most 1") if request["temperature"] > 1 else "fine"
    model = model_on(server)
    with pytest.warns(ReflexionWarning, match="above 1"):
        for temperature in (1.0, 1.1, 0.8):
            model(HELLO, temperature=temperature)
    assert [request["temperature"] for request in server.requests] == [1.0, 1.1, 1.0, 0.8]


def test_retries_end_with_an_error_that_is_not_fatal(server):
    script(server, error(500, "oops"))
    with pytest.raises(ModelError, match="3 times running") as caught:
        model_on(server, max_retries=2)(HELLO)
    assert not isinstance(caught.value, FatalModelError)


@pytest.mark.parametrize(("header", "seconds"), [(("Retry-After", "7"), 7), (("retry-after-ms", "2500"), 2.5)])
@pytest.mark.parametrize("status", [429, 200])
def test_retry_after_is_honoured(server, header, seconds, status):
    waits, pacer = [], Pacer()
    pacer.sleep = waits.append
    script(server, error(status, "slow down")._replace(headers=(header,)), "fine")
    with in_context(CallContext(pacer=pacer)):
        model_on(server)(HELLO)
    assert seconds <= sum(waits) <= seconds * 1.2


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (error(429, "You exceeded your quota", code="insufficient_quota"), "Add credit"),
        (error(401, "bad key"), "Set OPENAI_API_KEY"),
        (Response(403, "<html>no</html>"), "Set OPENAI_API_KEY"),
        (error(200, "no auth", code=401), "Set OPENAI_API_KEY"),
        (error(404, "The model `m` does not exist", code="model_not_found"), "model's name"),
        (error(400, "m is not a valid model ID"), "model's name"),
        (error(429, "daily limit")._replace(headers=(("Retry-After", "86400"),)), "Resume then"),
    ],
)
def test_fatal_faults_stop_at_once(server, fault, advice):
    script(server, fault)
    with pytest.raises(FatalModelError, match=advice):
        model_on(server)(HELLO)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "Too long", code="context_length_exceeded"),
        Response(400, {"object": "error", "message": "This model's maximum context length is 4096 tokens."}),
        error(400, "try increasing it", type="exceed_context_size_error"),
    ],
)
def test_context_overflow_is_recognised(server, fault):
    script(server, fault)
    with pytest.raises(ContextOverflowError):
        model_on(server)(HELLO)


def reasoning_model(request):
    if "max_tokens" in request:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    return error(400, "Unsupported value: 'temperature'") if "temperature" in request else "fine"


def test_a_reasoning_models_refusals_are_learnt_once(server):
    server.respond = reasoning_model
    model = model_on(server, max_tokens=50)
    assert [model(HELLO, temperature=0.8).text for _ in range(2)] == ["fine", "fine"]
    assert server.requests[2:] == [{"model": "m", "messages": HELLO, "max_completion_tokens": 50}] * 2


def test_a_temperature_that_the_user_fixed_is_never_dropped_silently(server):
    server.respond = reasoning_model
    with pytest.raises(FatalModelError, match="rejects your temperature"):
        model_on(server, temperature=0)(HELLO)


@pytest.mark.parametrize("text", [None, "", "<think>on and on"])
def test_a_limit_spent_on_thinking_names_the_fix(server, text):
    script(server, completion(text, finish="length"))
    with pytest.warns(ReflexionWarning, match="Raise max_tokens"):
        assert model_on(server)(HELLO) == Completion("", Usage(10, 2), cut_off=True)


def test_no_key_and_no_server_are_one_line_each(closed_url):
    with pytest.raises(FatalModelError, match=r"\ANo API key.*set OPENAI_API_KEY.*\Z"):
        Model("openai:gpt-4o-mini")
    with pytest.raises(FatalModelError, match=r"\ACannot reach.*--base-url.*\Z"):
        Model("openai:m", base_url=closed_url)(HELLO)
    with pytest.raises(FatalModelError, match="ollama serve"):
        Model("ollama:m", base_url=closed_url)(HELLO)


@pytest.mark.parametrize(
    "arguments",
    [
        {"spec": "gpt-4o"},
        {"base_url": "localhost:8000"},
        {"temperature": "hot"},
        {"price": 3},
        {"api_key_env": "sk-proj-abcdef"},
        {"api_key_env": "gsk_abcdef"},
    ],
)
def test_bad_settings_are_refused(arguments, closed_url):
    with pytest.raises(ConfigError) as caught:
        Model(**{"spec": "openai:m", "base_url": closed_url, **arguments})
    assert "abcdef" not in str(caught.value)


def test_keys_reach_the_server_and_no_error_or_log(server, monkeypatch, caplog):
    monkeypatch.setenv("MY_GATE", "hush-in-the-variable")
    url = server.url.replace("/v1", "/hush-in-the-path/v1?code=hush-in-the-query")
    server.respond = lambda request: error(401, f"bad: {server.visits}")
    model = Model("openai:m", base_url=url, api_key_env="MY_GATE")
    with caplog.at_level(logging.DEBUG):
        for _ in range(2):
            with pytest.raises(FatalModelError) as caught:
                model(HELLO)
    assert server.visits[0] == (
        "/hush-in-the-path/v1/chat/completions?code=hush-in-the-query",
        "Bearer hush-in-the-variable",
    )
    assert "chat/completions" in caplog.text
    assert "hush" not in "".join(traceback.format_exception(caught.value)) + caplog.text + repr(model)


def test_a_used_model_can_be_pickled(server):
    model = model_on(server, temperature=0.5)
    model([{"role": "user", "content": "lone \ud800 surrogate"}])
    twin = pickle.loads(pickle.dumps(model))
    assert (twin, twin(HELLO).text) == (model, "Action: look")


def test_ollama_uses_its_own_host_and_never_the_openai_key(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-only")
    assert Model("ollama:llama3:8b")(HELLO).usage == Usage(10, 2, 0.0)
    assert server.visits == [("/v1/chat/completions", "Bearer unused")]
    assert server.requests[0]["model"] == "llama3:8b"


@pytest.mark.parametrize(
    ("window", "words", "tokens_read", "cut"),
    [(2048, 1000, 1000, False), (2048, 2100, 1700, True), (None, 2000, 2000, False), (None, 4000, 2000, True)],
)
def test_ollamas_silent_truncation_is_an_overflow(server, window, words, tokens_read, cut):
    if window:
        server.pages["/api/ps"] = Response(200, {"models": [{"name": "m:latest", "context_length": window}]})
    script(server, completion("fine", usage=(tokens_read, 1)))
    messages = [{"role": "user", "content": "one " * words}]
    if cut:
        with pytest.raises(ContextOverflowError, match="OLLAMA_CONTEXT_LENGTH"):
            model_on(server, "ollama:m")(messages)
    else:
        assert model_on(server, "ollama:m")(messages).text == "fine"


def test_the_scripted_model_follows_its_script():
    model = ScriptedModel(["one two", OSError("down")])
    assert model(HELLO, temperature=1).usage == Usage(1, 2)
    for expected in (OSError, ModelError):
        with pytest.raises(expected):
            model(HELLO)
    assert model.calls[0] == {"messages": HELLO, "temperature": 1}


def test_a_plain_function_is_a_model_with_unknown_usage():
    answer = Model(lambda messages: "hi")(HELLO, temperature=0.8)
    assert (answer.text, answer.usage) == ("hi", None)
