import contextlib
import sqlite3

import gymnasium as gym
import numpy as np
import pytest

from reflexion_gym import ConfigError, DataError, FunctionEnv, ReflexionWarning, ScriptedModel, Verdict, evaluate

ROWS = [{"question": "Say {question} {0}", "answer": "007"}, {"question": "Say b", "answer": "b"}]


def same(row, answer):
    return answer == row["answer"]


def test_rows_become_tasks_and_braces_in_them_stay():
    env = FunctionEnv(data=ROWS, prompt='{Question}! As {"a": 1} or {{x}}.', check=same)
    assert (env.task_ids, env.reset()[0]) == (("1", "2"), 'Say {question} {0}! As {"a": 1} or {x}.')
    assert env.step("007")[1:3] == (1, True)


def test_the_answer_reaches_check_unparsed():
    seen = []
    env = FunctionEnv(data=ROWS, check=lambda row, answer: seen.append(answer) or False)
    env.reset(), env.step(" Action: **x**\n")
    assert seen == [" Action: **x**\n"]


@pytest.mark.parametrize(
    ("result", "expected"),
    [(True, (1, True, "")), (np.True_, (1, True, "")), (0.5, (0.5, False, "")), ((0, "No."), (0, False, "No."))],
)
def test_what_check_may_return(result, expected):
    env = FunctionEnv(data=ROWS, check=lambda row, answer: result)
    env.reset()
    _, reward, _, _, info = env.step("x")
    assert (reward, info["success"], info["feedback"]) == expected


@pytest.mark.parametrize("result", [None, "False", 7, float("nan"), ("no", True)])
def test_anything_else_is_refused(result):
    env = FunctionEnv(data=ROWS, check=lambda row, answer: result)
    env.reset()
    with pytest.raises(ConfigError, match="check must return"):
        env.step("x")


def test_missing_columns_name_the_file_and_the_line(tmp_path):
    (path := tmp_path / "t.csv").write_text("Tasks\nID;Question;Split\nb;x;Test\na;y;train\n")
    with pytest.raises(DataError, match=r"t\.csv, line 2: there is no column 'hint'"):
        FunctionEnv(data=path, prompt="{question} {hint}", check=same)
    env = FunctionEnv(data=path, check=same, split="test")
    assert (env.task_ids, env.reset()[0]) == (("b",), "x")
    with pytest.raises(ConfigError, match=r"t\.csv, line 3: there is no column 'answer'"):
        env.step("x")


def test_an_endless_action_is_refused_unread():
    env = FunctionEnv(data=ROWS, check=lambda row, answer: pytest.fail("It was read."))
    env.reset()
    observation, reward, terminated, *_ = env.step("x" * 1_000_001)
    assert ("1,000,000 characters" in observation, reward, terminated) == (True, 0, True)


@pytest.mark.parametrize("agent", [None, "react"])
def test_built_in_agents_hand_over_their_answer_alone(tmp_path, agent):
    model = ScriptedModel("Thought: easy.\nAction: 007")
    run = evaluate(FunctionEnv, env_args={"data": ROWS[:1], "check": same}, agent=agent, model=model, out=tmp_path)
    assert (run.config["arms"]["retry"]["agent"]["name"], run.trials[0].success) == (agent or "cot", True)


def test_all_roles_may_be_async(tmp_path):
    async def agent(observation, info):
        return "b" if "try b" in observation else "a"

    async def evaluator(trial):
        return Verdict(trial.answer == "b")

    async def reflector(trial):
        return "try b"

    options = {"evaluator": evaluator, "reflector": reflector, "arms": ["reflexion"], "out": tmp_path}
    run = evaluate(lambda: FunctionEnv(data=ROWS[1:], check=same), agent=agent, **options)
    assert [trial.success for trial in run.trials] == [False, True]
    assert isinstance(FunctionEnv(data=ROWS, check=same), gym.Env)


def test_any_column_name_is_a_field_and_a_format_is_refused():
    rows = [{"Price ($)": "3", "2024": "x", "question": "q"}]
    assert FunctionEnv(data=rows, prompt="{price ($)} {2024} { question } {0}", check=same).reset()[0] == "3 x q {0}"
    with pytest.raises(ConfigError, match="has a format"):
        FunctionEnv(data=rows, prompt="{question!r}", check=same)


def test_a_check_that_raises_says_what_to_do(tmp_path):
    def run(check):
        return evaluate(lambda: FunctionEnv(data=ROWS, check=check), model=ScriptedModel("x"), out=tmp_path)

    with (
        contextlib.closing(sqlite3.connect(":memory:")) as database,
        pytest.raises(ConfigError, match="worker's thread"),
    ):
        run(lambda row, answer: database.execute(answer))
    with pytest.warns(ReflexionWarning, match=r"check raised ValueError.*return \(False, message\)"):
        assert not run(lambda row, answer: int(answer)).trials


def test_a_check_that_changes_between_resumes_is_noted(tmp_path):
    def notes(check, trials):
        run = evaluate(
            lambda: FunctionEnv(data=ROWS, check=check), model=ScriptedModel("x"), max_trials=trials, out=tmp_path
        )
        return " ".join(run.summary()["notes"])

    assert "check changed" not in notes(same, 1) + notes(same, 2)
    with pytest.warns(ReflexionWarning, match="check changed"):
        assert "check changed" in notes(lambda row, answer: True, 3)
