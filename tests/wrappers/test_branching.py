"""Going back to a step: `keep_steps`, `rewind` and `attempt.branch()`."""

import asyncio
import random
import re
import subprocess
import threading
from pathlib import Path

import gymnasium as gym
import pytest

from reflexion_gym import (
    Completion,
    ConfigError,
    LLMReflector,
    Model,
    Outcome,
    ReflexionWrapper,
    ScriptedModel,
    TaskEnv,
    Usage,
    evaluate,
    load_run,
    play,
    register_env,
)
from reflexion_gym.agents import ReActAgent
from reflexion_gym.evaluation.replays.stored_env import EnvChoice
from reflexion_gym.evaluation.replays.whole_run import replay
from reflexion_gym.strategies import Recollection, Strategy
from tests.conftest import ROOT, command
from tests.programs.helpers import soon


class Lock(TaskEnv):
    """Takes three letters, and opens if they spell its word."""

    replayable = True
    max_steps = 3

    def load_tasks(self, split, data):
        return {word: word for word in data or ("abc", "cab")}

    def start(self, task):
        self.word, self.typed = task, ""
        return f"Lock {task}."

    def act(self, command):
        self.typed += command
        done = len(self.typed) == 3
        return Outcome(f"Typed {self.typed}.", done, self.typed == self.word, feedback="SECRET" if done else "")


def lock_player(messages):
    """Types the last letter wrong unless it has a note, and names that step when it reflects."""
    prompt = "\n".join(message["content"] for message in messages)
    if "First wrong step: its number" in prompt:
        return Completion("First wrong step: 3\nMind the end.", Usage(10, 1))
    word, typed = re.search(r"Lock (\w+)", prompt)[1], max(["", *re.findall(r"Typed (\w+)", prompt)], key=len)
    return Completion(f"Action: {word[len(typed)] if len(typed) < 2 or 'Mind' in prompt else 'x'}", Usage(10, 1))


def test_rewind_keeps_the_steps_before_the_wrong_one_and_asks_no_model_for_them():
    model = ScriptedModel(lock_player)
    env = ReflexionWrapper(Lock(), LLMReflector(model), strategy="rewind")
    first, second = (play(env, ReActAgent(model)) for _ in range(2))
    assert (second.passed, second.kept_steps, second.steps[:2]) == (True, 2, first.steps[:2])
    asked, retry = (call["messages"][-1]["content"] for call in model.calls[3:])
    assert "Step 1:\n> Action: a\nTyped a.\nStep 2:" in asked
    assert retry.startswith(
        "Your notes from earlier attempts at this task:\n- First wrong step: 3\nMind the end.\n\n"
        "A new attempt begins now. It keeps the first steps of your last one.\n\nLock abc.\n\n"
        "You have already taken these steps:\n> Action: a\nTyped a.\n> Action: b\nTyped ab.\n\nGo on from here."
    )


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("First wrong step: 2", 1),
        ("**First wrong step:** Step 3. Step 1 was fine.", 2),
        ("Step 1 was fine. The first wrong step was 3.", 2),
        ("It went wrong at step #2.", 1),
        ("First wrong step: 4", 0),
        ("First wrong step: 0", 0),
        ("Try again.", 0),
    ],
)
def test_the_step_is_read_as_models_write_it(said, kept):
    env = ReflexionWrapper(Lock(), lambda trial: said, strategy="rewind")
    _, second = (play(env, lambda observation, info: "x") for _ in range(2))
    assert (second.kept_steps, len(second.steps), said in second.memory) == (kept, 3, True)


class Keeping(Strategy):
    uses_model = False

    def __init__(self, steps):
        self.steps = steps

    def recall(self, opening, past):
        return Recollection("", keep_steps=self.steps)


def test_kept_steps_count_towards_the_limit_and_the_last_is_never_kept():
    class Waiter:
        def play(self, attempt):
            limits.append((attempt.max_steps, attempt.info["step"]))
            while not attempt.done:
                attempt.act("")

    env, limits = ReflexionWrapper(Lock(), strategy=Keeping(9)), []
    assert [(each.kept_steps, len(each.steps)) for each in (play(env, Waiter()), play(env, Waiter()))] == [
        (0, 3),
        (2, 3),
    ]
    assert limits == [(3, 0), (1, 0)]


SAMPLES = {
    "AlfWorld": lambda info: random.Random(info["step"]).choice(info["admissible_commands"]),
    "HotPotQA": lambda info: ["Search[Vellmar]", "Lookup[river]", "Finish[no]"][info["step"] % 3],
    "WebShop": lambda info: info["admissible_commands"][-1] if info["step"] else "search[shoes]",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_rewind_works_in_the_built_in_envs_in_both_drivers(name):
    def agent(observation, info):
        return SAMPLES[name](info)

    arguments, settings = {"split": "sample", "max_steps": 4}, {"reflector": lambda trial: "Step 3.", "max_trials": 2}
    env = ReflexionWrapper(gym.make(f"Reflexion-{name}-v0", **arguments), strategy="rewind", **settings)
    run = evaluate(name, env_args=arguments, agent=agent, arms=["rewind"], limit=1, **settings)
    for first, second in ([play(env, agent), play(env, agent)], run.trials):
        assert (second.kept_steps, second.replay_differed, second.steps[:2]) == (2, False, first.steps[:2])
        assert 2 < len(second.steps) <= 4
    assert run.trials[1].steps == list(env.memory)[1].steps


class Restless(Lock):
    opened = 0

    def start(self, task):
        self.opened += 1
        return super().start(task)

    def act(self, command):
        outcome = super().act(command)
        return outcome._replace(observation=f"{outcome.observation} Opened {self.opened} times.")


def test_a_retry_starts_from_the_beginning_if_the_env_answers_otherwise_and_the_summary_counts_that():
    run = evaluate(Restless, model=lock_player, arms=["rewind"], max_trials=2, workers=1)
    retries = [trial for trial in run.trials if trial.number == 2]
    assert [(each.kept_steps, each.replay_differed, each.passed) for each in retries] == [(0, True, True)] * 2
    assert all("from the start" in trial.memory and len(trial.calls) == 1 + 3 for trial in retries)
    assert run.summary()["arms"]["rewind"]["failed_replays"] == 2
    assert "2 of rewind's retries started from the beginning" in str(run.summary())


def test_an_env_that_may_act_on_the_world_is_never_replayed_unasked():
    class Mailer(Lock):
        replayable = False

        def act(self, command):
            sent.append(command)
            return super().act(command)

    class Brancher:
        def play(self, attempt):
            attempt.branch().act("a")

    sent, model = [], ScriptedModel(lock_player)
    for refused in (
        lambda: ReflexionWrapper(Mailer(), model=model, strategy="rewind"),
        lambda: evaluate(Mailer, model=model, arms=["random-rewind"]),
        lambda: evaluate("workspace", env_args={"split": "sample"}, model=model, arms=["rewind"]),
        lambda: play(ReflexionWrapper(Mailer(), strategy="retry"), Brancher()),
    ):
        with pytest.raises(ConfigError, match="replayable = True"):
            refused()
    assert not sent and not model.calls
    play(env := ReflexionWrapper(Mailer(), strategy=Keeping(2)), lambda observation, info: "x")
    with pytest.raises(ConfigError, match="replayable = True"):
        env.reset()
    assert sent == ["x"] * 3


def test_a_run_with_rewinds_replays_and_counts_its_kept_steps(tmp_path):
    run = evaluate(Lock, model=lock_player, arms=["rewind", "random-rewind", "retry"], max_trials=4, out="run")
    arms = run.summary()["arms"]
    assert (arms["rewind"]["solved"], arms["rewind"]["kept_steps"], arms["retry"]["kept_steps"]) == (2, 4, 0)
    control = [trial for trial in run.trials if trial.arm == "random-rewind"]
    assert len({trial.kept_steps for trial in control}) > 1
    assert {trial.memory.partition("\n")[0] for trial in control} == {
        "",
        *(f"This is attempt {n} at this task." for n in (2, 3, 4)),
    }
    assert replay(run, tmp_path / "replay", EnvChoice(allow_code=True)).summary()["arms"] == arms


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result(server):
    def respond(request):
        if len(server.requests) == stop_at:
            killed.wait(60)
        return lock_player(request["messages"]).text

    def run(out):
        options = ["--model", "openai:m", "--base-url", server.url, "--arm", "rewind", "--workers", 1, "--out", out]
        return subprocess.Popen(command("run", f"{__name__}:Lock", *options), cwd=ROOT)

    server.respond, killed, stop_at = respond, threading.Event(), 0
    whole, resumed = (str(Path.cwd() / name) for name in ("whole", "resumed"))
    assert run(whole).wait(120) == 0
    stop_at = len(server.requests) + 5  # the first call of the retry, after its steps were kept
    process = run(resumed)
    soon(lambda: len(server.requests) == stop_at)
    process.kill(), process.wait(), killed.set()
    assert run(resumed).wait(120) == 0
    assert list(load_run(resumed).trials) == list(load_run(whole).trials) and len(server.requests) == 2 * 10 + 1


class Searcher:
    """Tries each letter in a branch, and a second letter in a branch of that."""

    def __init__(self, model=None):
        self.model, self.seen = model, []

    def play(self, attempt):
        attempt.act("a")
        for letter in "bx":
            branch = attempt.branch()
            branch.act(letter)
            if self.model:
                self.model([{"role": "user", "content": f"Lock abc. {branch.observation}"}])
            twig = branch.branch()
            self.seen.append((twig.act("c"), twig.done, branch.done, twig.info["success"], twig.info["feedback"]))
        attempt.act("b"), attempt.act("c")


class AsyncSearcher(Searcher):
    async def play(self, attempt):
        await asyncio.to_thread(Searcher.play, self, attempt)


class Uncopied(Lock):
    cannot_be_copied = "it holds a lock."

    def start(self, task):
        self.lock = threading.Lock()
        return super().start(task)


@pytest.mark.parametrize("driver", ["wrapper", "evaluate"])
@pytest.mark.parametrize("agent", [Searcher, AsyncSearcher])
@pytest.mark.parametrize("env", [Lock, Uncopied])
def test_branches_leave_the_trial_alone_show_no_truth_and_are_recorded(env, agent, driver):
    searcher = agent(Model(lock_player))
    if driver == "wrapper":
        if (name := f"Branching-{env.__name__}-v0") not in gym.registry:
            register_env(name, env)
        trial = play(ReflexionWrapper(gym.make(name), strategy="retry"), searcher)
    else:
        run = evaluate(env, agent=searcher, arms=["retry"], limit=1, out="run")
        (trial,) = load_run("run").trials
        assert trial.usage["agent"].total_tokens == 22 and run.summary()["arms"]["retry"]["branch_steps"] == 4
        assert "retry took 4 steps in branches" in str(run.summary())
    assert trial.passed and [step.command for step in trial.steps] == ["a", "b", "c"]
    assert searcher.seen == [(f"Typed a{letter}c.", True, False, False, "") for letter in "bx"]
    tried = [(each.parent, each.after, [step.command for step in each.steps]) for each in trial.branches]
    assert tried == [(None, 1, ["b"]), (0, 2, ["c"]), (None, 1, ["x"]), (2, 2, ["c"])]
    assert {(step.reward, step.feedback) for each in trial.branches for step in each.steps} == {(None, None)}


def test_an_outage_in_a_branch_is_the_trials_error_and_no_failure():
    class Flaky(Lock):
        def act(self, command):
            if command == "x":
                raise OSError("down")
            return super().act(command)

    env = ReflexionWrapper(Flaky(), strategy="retry")
    with pytest.raises(OSError, match="down"):
        play(env, Searcher())
    assert len(env.memory) == 0
