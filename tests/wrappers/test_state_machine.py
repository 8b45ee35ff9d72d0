"""Arbitrary resets, steps and role failures must neither lose nor duplicate a trial."""

import itertools
import warnings

import pytest
from gymnasium.error import ResetNeeded
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from reflexion_gym import ReflexionWrapper, TaskOverError, Verdict
from tests.toys import GuessEnv

TASKS = ("t0", "t1", "t2")
MAX_TRIALS = 3


class Outage(Exception):
    pass


class FlakyEnv(GuessEnv):
    down = False

    def start(self, task):
        if self.down:
            raise Outage
        return super().start(task)


class WrapperMachine(RuleBasedStateMachine):
    @initialize(strategy=st.sampled_from(["retry", "last-attempt", "reflexion", "last-attempt+reflexion"]))
    def build(self, strategy):
        self.reflects = "reflexion" in strategy
        self.broken = None
        self.serial = itertools.count()  # makes every action, and so every trial, unique
        self.reported, self.reflected = [], []
        self.ended = []  # the actions of each episode that is over, as this test saw them
        self.running = None
        self.remembered = []  # each task's trials since it was last begun anew
        self.env = ReflexionWrapper(
            FlakyEnv(len(TASKS)),
            self.reflect,
            evaluator=self.evaluate,
            strategy=strategy,
            max_trials=MAX_TRIALS,
            on_trial=self.on_trial,
        )

    def evaluate(self, trial):
        if self.broken == "evaluator":
            raise Outage
        return Verdict(trial.steps[-1].command == trial.task_id[1])

    def reflect(self, trial):
        if self.broken == "reflector":
            raise Outage
        self.reflected.append(trial.steps[0].action)
        return f"on {trial.steps[0].action!r}"

    def on_trial(self, trial):
        self.reported.append(trial)
        self.remembered.append(trial)
        if self.broken == "on_trial":
            raise Outage

    def is_over(self, task_id):
        trials = [trial for trial in self.remembered if trial.task_id == task_id]
        return bool(trials) and (trials[-1].passed or len(trials) == MAX_TRIALS)

    @rule(part=st.sampled_from([None, None, None, "evaluator", "reflector", "on_trial", "env"]))
    def break_or_mend(self, part):
        self.broken = part
        self.env.unwrapped.down = part == "env"

    @rule(
        seed=st.sampled_from([None] * 8 + [0, 1]),
        options=st.sampled_from(
            [{}] * 8 + [{"task_id": task_id, **more} for task_id in TASKS for more in ({}, {"fresh": True})]
        ),
    )
    def reset(self, seed, options):
        if list(options) == ["task_id"] and self.is_over(options["task_id"]):
            with pytest.raises(TaskOverError):
                self.env.reset(seed=seed, options=options)
            return  # The running trial goes on.
        if self.running:
            self.ended.append(self.running)
        self.running, reported_before, info = None, len(self.reported), None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _, info = self.env.reset(seed=seed, options=options)
        except Outage:
            callback_failed = self.broken == "on_trial" and len(self.reported) > reported_before
            if callback_failed or len(self.reported) < len(self.ended):
                return  # It got no further than the last trial.
        except TaskOverError:
            assert self.is_over(options["task_id"])
        if not options and all(map(self.is_over, TASKS)):
            self.remembered = []
        if options.get("fresh"):
            self.remembered = [trial for trial in self.remembered if trial.task_id != options["task_id"]]
        if info:
            self.running = []
            earlier = [trial for trial in self.remembered if trial.task_id == info["task_id"]]
            assert len(self.reported) == len(self.ended)
            assert info["trial"] == len(earlier) + 1
            assert not self.is_over(info["task_id"])
            if self.reflects:
                assert all(f"on {trial.steps[0].action!r}" in info["memory"] for trial in earlier)

    @rule(command=st.sampled_from(["0", "1", "9", "9", "wait"]))
    def step(self, command):
        action = f"Thought: {next(self.serial)}\nAction: {command}"
        if self.running is None:
            with pytest.raises(ResetNeeded):
                self.env.step(action)
            return
        self.running.append(action)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                over = any(self.env.step(action)[2:4])
        except Outage:
            over = True
        if over:
            self.ended.append(self.running)
            self.running = None

    @invariant()
    def every_episode_is_reported_once_and_in_order(self):
        reported = [[step.action for step in trial.steps] for trial in self.reported]
        assert reported in (self.ended, self.ended[:-1])  # The last may await its verdict.

    @invariant()
    def memory_holds_every_trial(self):
        for task_id in TASKS:
            assert list(self.env.memory.trials(task_id)) == [each for each in self.reported if each.task_id == task_id]
        assert self.env.pending_task_ids == tuple(task_id for task_id in TASKS if not self.is_over(task_id))

    @invariant()
    def no_reflection_is_paid_for_twice(self):
        assert len(self.reflected) == len(set(self.reflected))


WrapperMachine.TestCase.settings = settings(max_examples=200, stateful_step_count=60)
TestWrapperMachine = WrapperMachine.TestCase
