"""What must hold for any settings: nothing leaks, and neither a kill nor the number of workers changes the skill."""

import contextlib
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reflexion_gym import Skill, Strategy
from reflexion_gym.strategies import TestedRules
from tests.learning.world import Spy, env_of, learn_codes, rows

LEARNERS = ["insights", "examples", "history", "playbook", "insights+examples"]
RULES = TestedRules(rounds=2, candidates=4)
USUAL = {"seed": 0, "epochs": 1, "checkpoints": 1, "batch": 4, "max_trials": 2}
SETTINGS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 99),
        "epochs": st.integers(1, 2),
        "checkpoints": st.integers(1, 3),
        "batch": st.integers(1, 5),
        "max_trials": st.integers(1, 3),
    }
)
pytestmark = pytest.mark.filterwarnings("ignore:The strategy playbook could not read")


class Greedy(Strategy):
    """Keeps all that it is ever shown, and tells the agent every solution that it knows."""

    scope = "run"
    uses_model = False
    fingerprint = "greedy"

    def __init__(self):
        self.seen = []

    def note(self, trial, past):
        self.seen += [*past, trial]
        return trial.solution or ""

    def recall(self, opening, past):
        self.seen += [*past, opening]
        return " ".join(f"{trial.note} {trial.solution or ''}" for trial in past)


def numbers_in(text, mark):
    return set(re.findall(rf"{mark}(\d+){mark}", text))


@pytest.mark.slow
@settings(max_examples=8)
@given(chosen=SETTINGS, learner=st.sampled_from(LEARNERS), has_splits=st.booleans())
@example(chosen=USUAL, learner=RULES, has_splits=True)
@example(chosen=USUAL | {"seed": 4}, learner=RULES, has_splits=False)
def test_nothing_of_the_test_reaches_learning_and_no_solution_its_own_task(chosen, learner, has_splits):
    data = [row if has_splits else {key: row[key] for key in ("id", "question", "gold")} for row in rows(40)]
    data += [row | {"id": f"copy-{row['id']}"} for row in data[:40:3]]
    greedy, model = Greedy(), Spy()
    arms = {"greedy": greedy, "other": learner}
    with tempfile.TemporaryDirectory() as folder:
        learned = learn_codes(Path(folder, "a"), model, env=env_of(0, data=data), arms=arms, **chosen)
        tested = {task_id.rpartition("t")[2] for task_id in learned.run.config["tasks"]}
        trained = {source.task_id.rpartition("t")[2] for source in learned.skill.sources.values()}
        assert trained and not trained & tested

        assert any(trial.solution for trial in greedy.seen)
        shown = " ".join(f"{trial.observation} {trial.solution} {trial.note} {trial.memory}" for trial in greedy.seen)
        assert not (numbers_in(shown, "P") | numbers_in(shown, "S")) & tested
        in_the_test = False
        for prompt in model.prompts:
            task = re.findall(r"P(\d+)P", prompt)[-1]
            assert not numbers_in(prompt, "S") & tested
            assert not (numbers_in(prompt, "P") - {task}) & tested
            assert (
                "Reason step" not in prompt or "<agents_instructions>" in prompt or task not in numbers_in(prompt, "S")
            )
            assert task in tested or not in_the_test  # Nothing is learnt once the test has begun.
            in_the_test = task in tested
        assert not any("S" in str(trial.solution) for trial in learned.run.trials)

        # With other answers to the test tasks, the same skill is chosen.
        other = [row | {"gold": "quartz"} if row["id"].rpartition("t")[2] in tested else row for row in data]
        arms["greedy"] = Greedy()
        again = learn_codes(Path(folder, "b"), env=env_of(0, data=other), arms=arms, **chosen)
        assert again.skill == learned.skill and not again.helps


@pytest.mark.slow
@settings(max_examples=8)
@given(chosen=SETTINGS, learner=st.sampled_from(LEARNERS), stops=st.lists(st.integers(0, 60), min_size=1, max_size=3))
@example(chosen=USUAL, learner=RULES, stops=[24, 13, 45])
def test_stops_and_workers_change_neither_the_skill_nor_the_bill(chosen, learner, stops):
    chosen |= {"arms": [learner], "env": env_of(40)}
    with tempfile.TemporaryDirectory() as folder:
        whole = Spy()
        expected = learn_codes(Path(folder, "whole"), whole, **chosen)
        paid = []
        for stop in [*stops, None]:

            def interrupt(prompt, number, stop=stop):
                if stop is not None and number >= stop:
                    raise KeyboardInterrupt

            model = Spy(interrupt)
            with contextlib.suppress(KeyboardInterrupt):
                learned = learn_codes(Path(folder, "parts"), model, workers=8, **chosen)
            paid += model.prompts
        assert learned.skill == expected.skill and sorted(paid) == sorted(whole.prompts)
        for name in ("checkpoints", "test", "finding"):
            assert learned.summary()[name] == expected.summary()[name]


KILLED = """
import os, signal, sys
from tests.learning.test_properties import RULES
from tests.learning.world import Spy, learn_codes

def kill(prompt, number):
    if number == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

learn_codes(sys.argv[1], Spy(kill), arms=[RULES, "insights+examples"], workers=8)
"""


@pytest.mark.slow
def test_a_process_that_is_killed_again_and_again_gives_the_same_skill(tmp_path):
    for calls in (7, 31, 48, 23, 60):
        killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed", str(calls)], timeout=120)
        assert killed.returncode == -signal.SIGKILL
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed", "-1"], check=True, timeout=120)
    expected = learn_codes(tmp_path / "whole", arms=[RULES, "insights+examples"])
    assert Skill.load(tmp_path / "killed" / "skill") == expected.skill
