"""All four drivers share one builder and one judge."""

import asyncio
import contextvars
import hashlib
import inspect
import threading
import traceback
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_gym import (
    FunctionEnv,
    LLMReflector,
    Model,
    ReflexionWrapper,
    Reply,
    ScriptedModel,
    SelfReflectionWrapper,
    Verdict,
    areflect_and_retry,
    evaluate,
    reflect_and_retry,
)
from reflexion_gym.core.trial import blinded
from tests.toys import GuessEnv, run_guess

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")

REPLIES = [Reply("1"), Reply("2"), Reply(""), Reply("", cut_off=True), Reply("2", cut_off=True), Reply("3", trace="t")]
VERDICTS = [True, False, False, Verdict(False, 0.5, "Nearly."), Verdict(True, feedback="Good.")]
STRATEGIES = ["reflexion", "retry", "last-attempt+reflexion", "all-attempts", "placebo"]


def pick(choices, *by):
    return choices[hashlib.sha256(repr(by).encode()).digest()[0] % len(choices)]


class Study:
    """Tasks, replies, an evaluator and a reflector, each of which follows from its input and the seed."""

    def __init__(self, seed, tasks, max_trials, window):
        self.seed, self.tasks = seed, [f"Task {number}." for number in range(tasks)]
        self.options = {"evaluator": self.evaluator, "max_trials": max_trials, "window": window}
        self.reflector = LLMReflector(self.write_note)

    def env(self):
        return FunctionEnv(data=[{"question": task} for task in self.tasks], check=lambda row, answer: answer == "2")

    def reply(self, prompt, info=None):
        return pick(REPLIES, self.seed, prompt)

    def evaluator(self, trial):
        return pick(VERDICTS, self.seed, trial.observation, trial.number, trial.answer, trial.success)

    def write_note(self, messages):
        return f"Note {pick(range(99), messages[0]['content'])}."

    def by_evaluate(self, out, strategy):
        roles = {"agent": self.reply, "reflector": self.reflector}
        arm = "silent-retry" if strategy == "retry" else strategy  # Only a run tells a plain retry its number.
        return evaluate(self.env, arms=[arm], out=out, progress=False, **roles, **self.options).trials

    def by_the_wrapper(self, strategy):
        env, over = ReflexionWrapper(self.env(), self.reflector, strategy=strategy, **self.options), 0
        while over < len(self.tasks):
            over += env.step(self.reply(env.reset()[0]))[4]["task_over"]
        return env.memory

    def by_retrying(self, strategy, function=reflect_and_retry):
        options = {"reflector": self.reflector, "strategy": strategy, **self.options}
        return [trial for task in self.tasks for trial in function(task, self.reply, **options).trials]

    def by_async_retrying(self, strategy):
        return self.by_retrying(strategy, lambda *given, **options: asyncio.run(areflect_and_retry(*given, **options)))

    def by_self_reflection(self):
        env, trials = SelfReflectionWrapper(self.env(), **self.options), []
        for _ in self.tasks:
            (observation, info), is_over = env.reset(), False
            while not is_over:
                action = self.reply(observation) if info["phase"] == "act" else self.write_note(info["messages"])
                observation, _, is_over, _, info = env.step(action)
            trials += env._loop.memory
        return trials


def essence(trials):
    """Without the ids of tasks and the truth, neither of which `reflect_and_retry` knows."""
    trials = list(trials)
    assert len({trial.id for trial in trials}) == len(trials)
    for before, trial in zip([None, *trials], trials, strict=False):
        assert trial.started and trial.parent == (before.id if trial.number > 1 else None)
    fields = ("number", "observation", "memory", "reflections", "recalls", "end_reason", "verdict", "answer")
    steps = ([(step.action, step.cut_off, step.observation) for step in blinded(trial).steps] for trial in trials)
    return [([getattr(trial, name) for name in fields], each) for trial, each in zip(trials, steps, strict=True)]


@settings(max_examples=40)
@given(
    st.builds(Study, st.integers(0, 999), st.integers(1, 4), st.integers(1, 5), st.integers(1, 3)),
    st.sampled_from(STRATEGIES[:1] * 3 + STRATEGIES),
)
def test_every_driver_gives_the_same_trials(tmp_path_factory, study, strategy):
    expected = essence(study.by_the_wrapper(strategy))
    assert essence(study.by_evaluate(tmp_path_factory.mktemp("run"), strategy)) == expected
    assert essence(study.by_retrying(strategy)) == expected
    assert essence(study.by_async_retrying(strategy)) == expected
    if strategy == "reflexion":  # the only one whose notes a policy writes
        assert essence(study.by_self_reflection()) == expected


def test_an_empty_reply_that_was_cut_off_fails_without_an_env_too():
    options = {"evaluator": lambda trial: True, "strategy": "retry", "max_trials": 1}
    result = reflect_and_retry("Name it.", lambda prompt: Reply("", cut_off=True), **options)
    assert (result.passed, result.trials[0].end_reason) == (False, "cut-off")


def test_a_context_may_be_any_mapping():
    class Proxied(GuessEnv):
        def start(self, task):
            opening = super().start(task)
            self.context = types.MappingProxyType({"reflection_prompt": "Mine: {task}"})
            return opening

    env = ReflexionWrapper(Proxied(), model=(model := ScriptedModel("Note.")))
    env.reset(), env.step("9"), env.reset()
    assert model.calls[0]["messages"][0]["content"] == "Mine: Riddle 0."


@pytest.mark.parametrize("options", [{}, {"trial_timeout": 60}])
def test_every_role_sees_the_callers_context_variables(tmp_path, options):
    span, seen = contextvars.ContextVar("span", default=None), set()

    def saw(role, answer):
        return lambda *given: seen.add((role, span.get())) or answer

    async def agent(observation, info):
        return saw("agent", "9")()

    span.set("parent")
    roles = {"evaluator": saw("evaluator", False), "reflector": saw("reflector", ""), "on_trial": saw("on_trial", 0)}
    run_guess(tmp_path, agent=agent, workers=2, **roles, **options)
    assert seen == {(role, "parent") for role in ("agent", *roles)}


def test_async_roles_are_awaited_by_the_callers_task_and_cancelled_with_it():
    async def main():
        asked, was_cancelled = asyncio.Event(), asyncio.Event()

        async def reflector(trial):
            assert asyncio.current_task() is retrying
            asked.set()
            try:
                await asyncio.sleep(60)
            finally:
                was_cancelled.set()

        options = {"evaluator": lambda trial: False, "reflector": reflector, "strategy": "placebo"}
        retrying = asyncio.create_task(areflect_and_retry("Name it.", str.strip, **options))
        await asyncio.wait_for(asked.wait(), 20)
        retrying.cancel()
        with pytest.raises(asyncio.CancelledError):
            await retrying
        return was_cancelled.is_set()

    assert asyncio.run(main())


@pytest.mark.parametrize(("env", "agent"), [("hotpotqa", "react"), ("alfworld", "tools"), ("hotpotqa", "cot")])
def test_an_agents_model_call_is_at_most_ten_frames_deep_in_our_code(tmp_path, env, agent):
    depths = []

    def model(messages, **sampling):
        assert threading.current_thread() is not threading.main_thread()
        frames = traceback.walk_stack(inspect.currentframe())
        depths.append(sum(frame.f_globals["__name__"].startswith("reflexion_gym.") for frame, _ in frames))
        return "Action: look"

    options = {"env_args": {"split": "sample", "max_steps": 1}, "limit": 1, "max_trials": 1, "progress": False}
    evaluate(env, agent=agent, model=Model(model), out=tmp_path, **options)
    assert 0 < max(depths) <= 10


def test_a_policys_trace_reaches_the_request_for_its_note():
    env = SelfReflectionWrapper(Study(0, 1, 2, 1).env(), max_trials=2)
    env.reset()
    assert "my trace" in env.step(Reply("3", trace="my trace"))[0]
