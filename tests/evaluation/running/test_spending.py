"""No spending that the user cannot see, and no more calls than the workers can make."""

import asyncio
import json
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import openai
import pytest

from benchmarks.chat_server import Response, completion, error
from reflexion_gym import (
    FatalModelError,
    Model,
    ModelError,
    ReflexionWarning,
    Reply,
    Skill,
    Usage,
    evaluate,
    load_run,
)
from reflexion_gym.strategies.skills.content import Source
from reflexion_gym.strategies.skills.skill import with_history
from tests.conftest import command
from tests.programs.helpers import soon
from tests.toys import GuessEnv, run_guess

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")

CALL_TOKENS = 110
ASKED = [{"role": "user", "content": "Say a digit."}]


class Billing:
    """Answers in a server's place, and keeps the server's own account."""

    def __init__(self, behave):
        self.behave, self.lock = behave, threading.Lock()
        self.in_flight = self.most_in_flight = self.tokens = self.dropped = 0

    def __call__(self, request):
        with self.lock:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            seconds, response = self.behave(request)
        time.sleep(seconds)
        with self.lock:
            self.in_flight -= 1
            self.tokens += CALL_TOKENS if response.status in (0, 200) else 0
            self.dropped += response.status == 0
        return response

    def settle(self):
        while self.in_flight:
            time.sleep(0.01)


def answer(text="Action: wait"):
    return completion(text, usage=(100, 10))


class ToolEnv(GuessEnv):
    tool_schemas = (
        {"type": "function", "function": {"name": "say", "parameters": {"type": "object", "properties": {}}}},
    )


def agents_on(server, **settings):
    model = Model("openai:m", base_url=server.url, **settings)
    model._provider.prepare()  # The first import of the SDK must not use up a trial's time.
    client = openai.OpenAI(base_url=server.url, api_key="x", max_retries=0)

    async def awaiting(observation, info):
        return (await model.acall(ASKED)).text

    def with_its_own_client(observation, info):
        client.chat.completions.create(model="m", messages=ASKED)
        return Reply("wait", usage=Usage(100, 10))

    class Player:
        def play(self, attempt):
            while not attempt.done:
                attempt.act(model(ASKED).text)

    return {
        "react": {"agent": "react", "model": model},
        "tools": {"agent": "tools", "model": model},
        "function": {"agent": lambda observation, info: model(ASKED).text},
        "async": {"agent": awaiting},
        "player": {"agent": Player()},
        "own client": {"agent": with_its_own_client},
    }


KINDS = ["react", "tools", "function", "async", "player", "own client"]


def run_on(server, out, kind, settings=None, **options):
    agent = agents_on(server, **settings or {})[kind]
    options = {"env_args": {"tasks": 40}, "arms": ["retry"], "workers": 4, "progress": False, **agent, **options}
    return evaluate(ToolEnv, out=out, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_trial_that_runs_out_of_time_keeps_its_place_and_is_counted(kind, server, tmp_path):
    server.respond = billing = Billing(lambda request: (0.5, answer()))
    run = run_on(server, tmp_path, kind, trial_timeout=0.1, max_tokens_total=500)
    billing.settle()
    assert billing.most_in_flight <= 4
    assert 500 <= run.summary()["paid"]["tokens"] == billing.tokens < 500 + 4 * CALL_TOKENS


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_a_slow_failing_and_refusing_server_is_accounted_for(kind, seed, server, tmp_path):
    rng, budget = random.Random(f"{kind}{seed}"), 4000
    refusal = error(400, "Unsupported value: 'temperature'")

    def behave(request):
        faults = [error(500, "down"), error(429, "slow down"), answer(None), Response(0)]
        if "temperature" in request:
            faults.append(refusal)
        return rng.choice([0, 0, 0.02, 0.4]), rng.choice(faults) if rng.random() < 0.3 else answer()

    server.respond = billing = Billing(behave)
    run = run_on(server, tmp_path, kind, {"max_tokens": 10}, trial_timeout=0.25, max_tokens_total=budget)
    billing.settle()
    summary = run.summary()
    paid = summary["paid"]
    assert billing.most_in_flight <= 4
    assert summary["stopped_by_budget"]
    assert paid["tokens"] == billing.tokens - billing.dropped * CALL_TOKENS
    assert paid["is_lower_bound"] or not billing.dropped
    if kind != "own client":  # What its client does with a dropped request, we cannot see.
        assert paid["calls_without_usage"] == billing.dropped
        assert billing.tokens <= budget + 4 * CALL_TOKENS


def test_calls_that_never_get_a_reply_spend_the_budget(server, tmp_path):
    server.respond = billing = Billing(lambda request: (0.3, answer()))
    summary = run_on(server, tmp_path, "react", {"timeout": 0.1}, max_tokens_total=500).summary()
    billing.settle()
    assert summary["stopped_by_budget"] and billing.tokens <= 500 + 4 * CALL_TOKENS
    assert summary["paid"]["calls_without_usage"] == len(server.requests)
    assert "calls got no reply" in str(summary)


def test_a_model_that_refuses_tools_either_way_is_asked_twice(server, tmp_path):
    def respond(request):
        assert len(server.requests) < 50
        return error(400, "Tools need reasoning_effort 'none', and this model has no reasoning_effort 'none'.")

    server.respond = respond
    with pytest.raises(FatalModelError, match="neither with reasoning nor without"):
        run_on(server, tmp_path, "tools", workers=1)
    assert len(server.requests) == 2


def test_all_the_ways_of_asking_again_share_one_bound(server):
    sampling = {f"knob{number}": 1 for number in range(30)}
    ways = [lambda: error(500, "down"), lambda: completion(None, usage=None)]
    for respond, most in [
        (lambda request: error(400, f"Unknown {next(name for name in request if 'knob' in name)}"), 8),
        (lambda request: ways[len(server.requests) % 2](), 4),
    ]:
        server.requests.clear()
        server.respond = respond
        with pytest.raises(ModelError):
            Model("openai:m", base_url=server.url, max_retries=3)(ASKED, **sampling)
        assert len(server.requests) == most


def with_few_descriptors(*arguments):
    script = 'ulimit -n 256 && exec "$@"'
    return subprocess.run(["sh", "-c", script, "sh", *command(*arguments)], capture_output=True, text=True, timeout=120)


@pytest.mark.slow
def test_many_workers_with_few_descriptors_lose_no_reply(server, tmp_path):
    server.respond = Billing(lambda request: (0.5, answer("Action: 0")))
    options = ["--model", "openai:m", "--base-url", server.url, "--arm", "retry", "--max-trials", 1, "--out", tmp_path]
    result = with_few_descriptors("run", "tests.toys:GuessEnv", "--env-arg", "tasks=300", "--workers", 300, *options)
    assert result.returncode == 0, result.stderr
    assert "ulimit -n" in result.stderr
    assert len(load_run(tmp_path).trials) == len(server.requests) == 300


class Hoarder(GuessEnv):
    """Opens files until none is left, when the first reply has come."""

    held = []  # noqa: RUF012

    def act(self, command):
        try:
            while not self.held or self.held[-1]:
                self.held.append(open(sys.executable, "rb"))  # noqa: SIM115
        except OSError:
            self.held.append(None)
            Path("hoarded").mkdir(exist_ok=True)  # This needs no descriptor.
        return super().act(command)


@pytest.mark.slow
def test_running_out_of_descriptors_names_the_cause_and_keeps_the_replies(server, tmp_path):
    all_have_asked, hoarded = threading.Barrier(8), Path("hoarded").resolve()

    def respond(request):
        """The others get their replies after the hoarding, or it would also take the descriptors that the run frees."""
        if not hoarded.exists() and all_have_asked.wait(60):
            soon(hoarded.exists)
        return answer("Action: 0")

    server.respond = respond
    options = ["--model", "openai:m", "--base-url", server.url, "--workers", 8, "--out", tmp_path]
    result = with_few_descriptors("run", f"{__name__}:Hoarder", "--env-arg", "tasks=30", *options)
    assert (result.returncode, "too many open files" in result.stderr) == (2, True), result.stderr
    cached = [line for file in tmp_path.glob("cache/*/*") for line in file.read_text().splitlines() if line]
    assert len([json.loads(line) for line in cached]) == len(server.requests)


@pytest.mark.parametrize("where", ["start", "load_tasks"])
def test_resuming_a_finished_run_costs_nothing_if_the_env_uses_a_model(where, server, tmp_path):
    model = Model("openai:m", base_url=server.url)

    class Talking(GuessEnv):
        def start(self, task):
            return super().start(task) + (model(ASKED).text if where == "start" else "")

        def load_tasks(self, split, data):
            return {(model(ASKED).text if where == "load_tasks" else "t"): 0}

    for _ in range(2):
        server.requests.clear()
        options = {
            "agent": lambda *_: "0",
            "arms": ["retry"],
            "skill": with_history(Skill("A tip."), sources={"a": Source("x", "y")}),
        }
        assert evaluate(Talking, out=tmp_path, **options).summary()["finished"]
    assert not server.requests


def test_async_agents_that_await_the_model_run_side_by_side(server, tmp_path):
    together = threading.Barrier(4)
    server.respond = lambda request: answer(str(together.wait(20)))
    run = run_on(server, tmp_path, "async", {"max_retries": 0}, env_args={"tasks": 4}, max_trials=1)
    assert [trial.usage["agent"].total_tokens for trial in run.trials] == [CALL_TOKENS] * 4
    server.respond = lambda request: "Hello."
    assert asyncio.run(Model("openai:m", base_url=server.url).acall(ASKED)).text == "Hello."


def test_a_blocking_call_in_an_async_agent_draws_a_warning(server, tmp_path):
    model = Model("openai:m", base_url=server.url)

    async def agent(observation, info):
        return model(ASKED).text

    with pytest.warns(ReflexionWarning, match="await model.acall"):
        run_guess(tmp_path, agent=agent, arms=["retry"], limit=1)
