"""Strategies that a user writes."""

import asyncio
import json
import random
import subprocess
import sys

import pytest

from reflexion_gym import (
    Arm,
    ConfigError,
    Model,
    ReflexionError,
    ReflexionWarning,
    ReflexionWrapper,
    ScriptedModel,
    Strategy,
    Verdict,
    areflect_and_retry,
    load_run,
    reflect_and_retry,
    register_strategy,
)
from reflexion_gym.registry import strategies as registry
from reflexion_gym.testing import check_strategy
from tests.conftest import cli
from tests.toys import GuessEnv, note, run_guess

USERS_FILE = """
from reflexion_gym import Arm, Strategy, evaluate


class RunningSummary(Strategy):
    scope = "task"                       # "run": `past` holds the trials of earlier tasks too

    def note(self, trial, past):         # optional; called at most once per trial, and stored
        so_far = past[-1].note if past else ""
        prompt = f"Your summary so far:\\n{so_far}\\n\\n{trial.transcript}\\n\\nUpdate the summary."
        return self.model([{"role": "user", "content": prompt}]).text

    def recall(self, opening, past):     # the text in front of the first observation; stored as `trial.memory`
        return past[-1].note if past else ""


if __name__ == "__main__":
    arms = {"mine": Arm(strategy=RunningSummary()), "reflexion": Arm(), "retry": Arm()}
    evaluate("hotpotqa", model="openai:m", arms=arms, env_args={"split": "sample"}, limit=1, max_trials=3, out="run")
"""
CONFIG = 'format = 1\nenv = "hotpotqa"\nsplit = "sample"\n[arms.mine]\nstrategy = "mine:RunningSummary"\n'


class Counting(Strategy):
    uses_model = False

    def note(self, trial, past):
        return f"{trial.task_id}.{trial.number} after {len(past)}"

    def recall(self, opening, past):
        return "; ".join(trial.note for trial in past)


class CountingAcross(Counting):
    scope = "run"


class Asking(Strategy):
    def note(self, trial, past):
        return self.model([{"role": "user", "content": trial.transcript}]).text

    def recall(self, opening, past):
        return past[-1].note if past else ""


def wrong(observation, info):
    return "9"


wrong.uses_model = False


def memories(env, trials):
    return [(env.reset()[1]["memory"].split("\n\n"), env.step("9"))[0] for _ in range(trials)]


@pytest.mark.parametrize("way", ["python", "flag", "config"])
@pytest.mark.slow
def test_the_running_summary_runs_from_a_users_file(way, server, tmp_path, monkeypatch):
    def respond(request):
        asked = request["messages"][-1]["content"]
        return f"Summary {asked.count('Summary') + 1}." if "Update the summary" in asked else "Action: Finish[no]"

    server.respond = respond
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    (tmp_path / "mine.py").write_text(USERS_FILE)
    (tmp_path / "mine.toml").write_text(CONFIG)
    options = ["--model", "openai:m", "--limit", 1, "--max-trials", 3, "--out", "run"]
    for _ in range(2):  # The second time is a resume.
        if way == "python":
            subprocess.run([sys.executable, "mine.py"], check=True)
        elif way == "flag":
            cli("run", "hotpotqa", "--split", "sample", "--arm", "mine:RunningSummary", *options)
        else:
            cli("run", "--config", "mine.toml", *options)
    trials = [trial for trial in load_run("run").trials if "mine" in trial.arm]
    assert [trial.memory.split("\n")[0] for trial in trials] == ["", "Summary 1.", "Summary 2."]
    assert [trial.usage["reflector"].total_tokens for trial in trials[1:]] == [12, 12]
    assert sum("Update the summary" in str(request) for request in server.requests) == 2


def test_each_part_of_a_list_has_its_own_scope_and_notes():
    env = ReflexionWrapper(GuessEnv(), note, strategy=[CountingAcross(), "reflexion", Counting()], max_trials=2)
    shown = memories(env, 4)
    assert shown[2] == ["t0.1 after 0; t0.2 after 1", ""]
    assert shown[3][:3] == [
        "t0.1 after 0; t0.2 after 1; t1.1 after 2",
        "Your notes from earlier attempts at this task:\n- note on t1 trial 1",
        "t1.1 after 0",
    ]


def test_given_reflections_take_the_place_of_the_parts_with_scope_task():
    env = ReflexionWrapper(GuessEnv(), strategy=[CountingAcross(), Counting()])
    memories(env, 1)
    memory = env.reset(options={"reflections": ["Mine."]})[1]["memory"]
    assert (memory.count("t0.1 after 0"), memory.count("Mine.")) == (1, 1)


def test_no_note_is_paid_for_and_never_read():
    env = ReflexionWrapper(GuessEnv(), strategy=Asking(), model=(model := ScriptedModel("Note.")), max_trials=2)
    memories(env, 3)
    assert len(model.calls) == 1


def test_a_strategys_own_model_comes_before_the_reflectors(tmp_path):
    strategy, other = Asking(), ScriptedModel("Other.")
    strategy.model = Model(ScriptedModel("Own."))
    run = run_guess(tmp_path, agent=wrong, model=other, arms=[strategy], limit=1, max_trials=2)
    assert (run.trials[1].memory[:4], run.trials[1].calls[0].reply, other.calls) == ("Own.", "Own.", [])


def test_it_works_without_an_env_plain_and_async():
    options = {"evaluator": lambda trial: Verdict("after 1" in trial.answer), "strategy": Counting(), "max_trials": 5}
    plain = reflect_and_retry("Echo.", lambda prompt: prompt, **options)
    awaited = asyncio.run(areflect_and_retry("Echo.", lambda prompt: prompt, **options))
    assert (plain.passed, len(plain.trials), plain.trials) == (True, 3, awaited.trials)


def test_a_registered_name_can_be_added_to_another(monkeypatch):
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))
    register_strategy("counting", Counting)
    env = ReflexionWrapper(GuessEnv(), note, strategy="counting+reflexion")
    assert memories(env, 2)[1][0] == "t0.1 after 0"
    assert [recall.strategy for recall in env.memory.trials("t0")[1].recalls] == ["counting", "reflexion"]
    with pytest.raises(ConfigError, match="cannot be named"):
        register_strategy("reflexion", Counting)


def test_an_arms_name_implies_only_a_released_strategy(tmp_path):
    with pytest.warns(ReflexionWarning, match="examples"):
        run = run_guess(tmp_path, arms={"examples": Arm(), "last-attempt": Arm()})
    assert [arm["strategy"] for arm in run.summary()["arms"].values()] == ["reflexion", "last-attempt"]


@pytest.mark.parametrize("scope", ["task", "run"])
def test_it_never_sees_the_truth(scope, tmp_path):
    class Prying(Strategy):
        uses_model = False

        def note(self, trial, past):
            return repr([trial, trial.transcript, *past])

        def recall(self, opening, past):
            return repr([opening, *past, *past.similar("Riddle")])[-3000:]

    Prying.scope = scope
    options = {"agent": lambda *_: "1", "evaluator": "none", "max_trials": 2, "limit": 3}
    seen = "".join(
        recall.note + recall.memory
        for trial in run_guess(tmp_path, arms=[Prying()], **options).trials
        for recall in trial.recalls
    )
    assert "success=None" in seen
    assert [text for text in ("SECRET", "success=True", "success=False", "reward=1", "reward=0") if text in seen] == []


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("note", lambda: 1 / 0, r"Faulty raised ZeroDivisionError.* in its note on trial 1 of t0"),
        ("recall", lambda: {}["key"], r"Faulty raised KeyError.* in its recall"),
        ("note", lambda: None, "Faulty returned NoneType as its note"),
        ("recall", lambda: ["a"], "Faulty returned list as its recall"),
        ("note", lambda: Model(ScriptedModel("a"))([{"role": "user", "content": "b"}]), r"Return its \.text"),
    ],
)
def test_a_fault_is_the_error_of_that_task(method, fault, message, tmp_path):
    class Faulty(Counting):
        pass

    setattr(Faulty, method, lambda self, trial, past: fault() if trial.task_id == "t0" else "")
    with pytest.warns(ReflexionWarning, match=message):
        run = run_guess(tmp_path, agent=wrong, arms={"mine": Faulty(), "retry": "retry"}, max_trials=2)
    assert [(error["arm"], error["task_id"]) for error in run.errors] == [("mine", "t0")]
    assert [(arm["of"], arm["unknown"]) for arm in run.summary()["arms"].values()] == [(4, 1), (4, 0)]
    with pytest.raises(ReflexionError, match=message):
        memories(ReflexionWrapper(GuessEnv(), strategy=Faulty()), 2)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("exampels", "Did you mean 'examples'"),
        (3, "subclass reflexion_gym.Strategy"),
        (Strategy, "needs a method recall"),
        (type("Wide", (Counting,), {"scope": "all"})(), "scope"),
        (type("Short", (Counting,), {"recall": lambda self, past: ""})(), "opening, past"),
        ("playbook", "needs a model"),
    ],
)
def test_a_wrong_strategy_is_refused_at_once(strategy, message):
    with pytest.raises(ConfigError, match=message):
        ReflexionWrapper(GuessEnv(), strategy=strategy)


class Hoarding(Counting):
    def __init__(self):
        self.seen = []

    def recall(self, opening, past):
        self.seen.append(opening.task_id)
        return json.dumps(self.seen)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Hoarding(), "keeps state"),
        (type("Lucky", (Counting,), {"note": lambda *_: str(random.random())})(), "draws on chance"),
        (type("Hasty", (Counting,), {"recall": lambda self, opening, past: past[-1].note})(), "IndexError"),
        (type("Trusting", (Counting,), {"note": lambda self, trial, past: trial.steps[0].action})(), "IndexError"),
        (type("Silent", (Counting,), {"recall": lambda *_: None})(), "returned NoneType"),
    ],
)
def test_the_check_names_what_a_strategy_does_wrong(strategy, message):
    with pytest.raises(AssertionError, match=message):
        check_strategy(strategy)
