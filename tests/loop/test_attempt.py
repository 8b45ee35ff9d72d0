import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest

from reflexion_gym import (
    ConfigError,
    Model,
    ReflexionWarning,
    ReflexionWrapper,
    Reply,
    ScriptedModel,
    ServiceError,
    Usage,
    evaluate,
    play,
)
from reflexion_gym.loop.attempt import OVER
from tests.conftest import cli
from tests.toys import GuessEnv, always_passes, note, run_guess


def player(function):
    return type("Player", (), {"play": lambda self, attempt: function(attempt), "uses_model": True})()


def wrapped(env=None, **options):
    return ReflexionWrapper(env or GuessEnv(), note, **options)


class Learner:
    def play(self, attempt):
        attempt.act("hmm")
        attempt.act(attempt.observation[-1:] if "note" not in attempt.info["memory"] else attempt.info["task_id"][1])
        return Reply("", usage=Usage(5, 1))


class AsyncLearner:
    async def play(self, attempt):
        await attempt.aact("hmm")
        attempt.act("hmm")
        return Reply(attempt.info["task_id"][1] if "note" in attempt.info["memory"] else "9", usage=Usage(5, 1))


@pytest.mark.parametrize("agent", [Learner, AsyncLearner])
def test_a_player_learns_in_the_wrapper_and_in_evaluate(agent, tmp_path):
    env = wrapped()
    first, second = play(env, agent()), play(env, agent())
    assert (first.passed, second.passed, second.reflections) == (False, True, ("note on t0 trial 1",))
    for number, given in enumerate((agent, agent())):
        run = run_guess(tmp_path / str(number), agent=given, workers=2)
        assert [arm["solved"] for arm in run.summary()["arms"].values()] == [4, 0]
        assert {trial.usage["agent"] for trial in run.trials} == {Usage(5, 1)}


def test_a_player_runs_from_the_command_line():
    options = ["--agent", f"{__name__}:AsyncLearner", "--reflector", "tests.toys:note"]
    assert "reflexion solved 4 more of 4" in cli("run", "tests.toys:GuessEnv", *options).stdout


def test_a_callable_is_called_as_before_even_if_it_has_play():
    class Both(Learner):
        def __call__(self, observation, info):
            return "0"

    assert [step.action for step in play(wrapped(), Both()).steps] == ["0"]


@pytest.mark.parametrize("actions", [[], ["hmm"]])
def test_a_trial_left_open_is_a_failure_that_no_evaluator_can_pass(actions, tmp_path):
    agent = player(lambda attempt: [attempt.act(action) for action in actions])
    run = run_guess(tmp_path, agent=agent, evaluator=always_passes, max_trials=1, limit=1)
    for trial in (play(wrapped(evaluator=always_passes), agent), run.trials[0]):
        assert (trial.end_reason, trial.passed, trial.success) == ("gave-up", False, False)


def test_the_truth_is_hidden_and_the_end_is_final():
    seen = []
    trial = play(wrapped(), player(lambda attempt: seen.extend([attempt.act("0"), attempt.act("1"), attempt.info])))
    assert (trial.passed, len(trial.steps), seen[:2]) == (True, 1, ["Noted.", OVER])
    assert not any(seen[2][key] for key in ("success", "feedback", "passed", "task_over"))


def stubborn(attempt):
    while True:
        with contextlib.suppress(Exception):
            attempt.act("hmm")


async def stubborn_async(attempt):
    while True:
        await asyncio.gather(attempt.aact("hmm"), attempt.aact("hmm"))


@pytest.mark.parametrize("loop", [stubborn, stubborn_async])
def test_the_step_limit_ends_an_agent_that_never_stops(loop):
    trial = play(wrapped(), player(loop))
    assert (trial.end_reason, len(trial.steps)) == ("step-limit", 3)


def test_the_budget_ends_a_trial_and_keeps_what_it_spent(tmp_path):
    def spend(attempt):
        while not attempt.done:
            attempt.act(Reply("hmm", usage=Usage(10, 0)))

    with pytest.warns(ReflexionWarning) as caught:
        run = run_guess(tmp_path, agent=player(spend), env_args={"max_steps": 1000}, max_tokens_total=50)
    assert "Stopped early" in str(caught[-1].message)
    assert (run.summary()["paid"]["tokens"], len(run.trials), run.errors) == (50, 0, [])


@pytest.mark.parametrize("is_async", [False, True])
def test_ctrl_c_ends_a_trial_and_keeps_what_it_spent(is_async, tmp_path):
    def interrupted(attempt):
        os.kill(os.getpid(), signal.SIGINT)
        while not attempt.done:
            attempt.act("hmm")
            time.sleep(0.01)
        return Reply("", usage=Usage(7, 0))

    agent = player((lambda attempt: asyncio.to_thread(interrupted, attempt)) if is_async else interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_guess(tmp_path, agent=agent, env_args={"max_steps": 10**6})
    assert (tmp_path / "spending.jsonl").read_text().count('"input_tokens": 7') == 1
    assert not (tmp_path / "trials.jsonl").read_text()


async def cancelled():
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


async def leaving():
    sys.exit(3)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda: 1 / 0, "ZeroDivision"), (sys.exit, "sys.exit"), (leaving, "sys.exit(3)"), (cancelled, "cancelled")],
)
@pytest.mark.parametrize("owns_loop", [False, True])
def test_an_agent_that_raises_or_exits_is_one_tasks_error(fault, message, owns_loop, tmp_path):
    def answer(observation, info):
        return fault() if info["task_id"] == "t1" else info["task_id"][1]

    agent = player(lambda attempt: answer(attempt.observation, attempt.info)) if owns_loop else answer
    with pytest.warns(ReflexionWarning, match="1 trials ended in an error"):
        run = run_guess(tmp_path, agent=agent, arms=["retry"])
    assert (len(run.trials), [message in error["message"] for error in run.errors]) == (3, [True])


class Outage(GuessEnv):
    def act(self, command):
        raise ServiceError("down")


def test_an_outage_is_no_failure_even_if_the_agent_plays_on():
    env = wrapped(Outage())
    with pytest.raises(ServiceError):
        play(env, player(stubborn))
    with pytest.raises(ZeroDivisionError):
        play(env, player(lambda attempt: 1 / 0))
    assert (env.reset()[1]["trial"], len(env.memory)) == (1, 0)


def test_an_async_agents_steps_run_on_the_envs_own_thread():
    threads = set()

    class Bound(GuessEnv):
        def act(self, command):
            threads.add(threading.current_thread())
            return super().act(command)

    play(wrapped(Bound()), AsyncLearner())
    assert threads == {threading.current_thread()}


def test_a_plain_act_in_an_async_agent_does_not_hang_an_async_evaluator():
    async def evaluator(trial):
        return always_passes(trial)

    async def blocking(attempt):
        attempt.act("0")

    with pytest.warns(ReflexionWarning, match="Await attempt.aact"):
        assert play(wrapped(evaluator=evaluator), player(blocking)).passed


def test_usage_may_be_reported_step_by_step(tmp_path):
    def stepwise(attempt):
        attempt.act(Reply("hmm", usage=Usage(100, 0)))
        attempt.act(Reply("hmm", usage=Usage(100, 0)))
        return Reply("0", usage=Usage(100, 0))

    run = run_guess(tmp_path, agent=player(stepwise), limit=1, arms=["retry"])
    assert run.trials[0].known_tokens == run.summary()["paid"]["tokens"] == 300


def test_a_summary_says_when_an_agent_never_acts(tmp_path):
    summary = run_guess(tmp_path, agent=player(lambda attempt: None), arms=["retry"]).summary()
    assert "In 12 of retry's 12 trials the agent took no step" in str(summary)


def test_model_calls_from_a_players_threads_count_once(tmp_path):
    model = Model(ScriptedModel("hmm"))

    def threaded(attempt):
        with ThreadPoolExecutor(1) as pool:
            while not attempt.done:
                pool.submit(lambda: attempt.act(model([{"role": "user", "content": "a b"}]).text)).result()
        return Reply("", usage=Usage(6, 3))

    run = run_guess(tmp_path, agent=player(threaded), limit=1, max_trials=1, arms=["retry"])
    assert run.trials[0].usage["agent"].total_tokens == run.summary()["paid"]["tokens"] == 9


def test_eight_workers_share_one_async_client(server, tmp_path):
    from openai import AsyncOpenAI

    client, at_once, busy = AsyncOpenAI(base_url=server.url, api_key="none", max_retries=0), [], set()
    server.respond = lambda request: time.sleep(0.02) or str(int(request["messages"][0]["content"][7:-1]) % 4)

    async def ask(attempt):
        busy.add(attempt)
        at_once.append(len(busy))
        said = await client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": attempt.observation}]
        )
        await attempt.aact(said.choices[0].message.content)
        busy.remove(attempt)

    run = run_guess(tmp_path, agent=player(ask), env_args={"tasks": 100}, workers=8, arms=["retry"])
    assert (run.summary()["arms"]["retry"]["solved"], run.errors, max(at_once)) == (100, [], 8)


def test_play_refuses_what_it_cannot_run():
    with pytest.raises(ConfigError, match="inside a ReflexionWrapper"):
        play(GuessEnv(), Learner())
    with pytest.raises(ConfigError, match=r"takes \(attempt\)"):
        play(wrapped(), type("Wrong", (), {"play": lambda self: None})())


def test_a_wrapper_warns_once_of_actions_that_are_not_understood():
    env = ReflexionWrapper(gym.make("Reflexion-HotPotQA-v0", split="sample"), strategy="retry")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        play(env, lambda observation, info: "Do => search Oss")
    assert ["'Do => search Oss'" in str(each.message) for each in caught] == [True]


def test_a_summary_says_when_actions_are_not_understood(tmp_path):
    def run(action, name):
        options = {"env_args": {"split": "sample"}, "arms": ["retry"], "limit": 2, "max_trials": 1, "progress": False}
        return str(evaluate("hotpotqa", agent=lambda *_: action, out=tmp_path / name, **options).summary())

    assert "12 of retry's 12 actions were not understood, such as 'Do => Oss'" in run("Do => Oss", "a")
    assert "understood" not in run("Search[nowhere]", "b")


def test_a_reply_that_is_all_thinking_ends_the_wrappers_trial():
    env = wrapped()
    env.reset()
    with pytest.warns(ReflexionWarning, match="--max-tokens"):
        assert env.step(Reply("", cut_off=True))[3]
    assert [trial.end_reason for trial in env.memory] == ["cut-off"]
