"""Each line of tasks.jsonl is a task as people publish it, with the outcome that it must have."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

from reflexion_gym import (
    DataError,
    FunctionEnv,
    ReflexionWarning,
    ReflexionWrapper,
    ScriptedModel,
    SelfReflectionWrapper,
    evaluate,
)

CASES = [json.loads(line) for line in Path(__file__).with_name("tasks.jsonl").read_text().splitlines()]
UNCLAIMED = {json.dumps(case) for case in CASES}
NO_VERDICT = next(case["input"] for case in CASES if case["kind"] == "process-state-not-shared")


def cases(test):
    chosen = [case for case in CASES if test(case)]
    UNCLAIMED.difference_update(map(json.dumps, chosen))
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["kind"])


def saved(*rows):
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return Path("tasks.jsonl").resolve()


def played(env, reply):
    env.reset()
    return env.step(reply)[4]


def questions(*rows):
    return gym.make("Reflexion-HotPotQA-v0", data=saved(*rows), context="none")


def programs(*rows, **arguments):
    return gym.make("Reflexion-HumanEval-v0", data=saved(*rows), **arguments)


@cases(lambda case: case["kind"] == "number-answers-matched-as-words")
def test_numbers_are_compared_as_numbers(case):
    assert played(questions(case["input"]["row"]), case["input"]["reply"])["success"] == case["expected"]["success"]


def test_hotpotqas_own_rows_keep_the_official_match():
    row = {"question": "?", "answer": "14.0", "supporting_facts": [], "context": []}
    assert [played(questions(row), f"Finish[{answer}]")["success"] for answer in ("140", "14")] == [True, False]


@cases(lambda case: case["kind"] == "choices-dropped-in-silence")
def test_options_are_shown_and_graded(case):
    env = questions(case["input"]["row"])
    assert "A. Vellmar\nB. Oss" in env.reset()[0]
    answers = ["B", "(B)", "Oss", "B. Oss", "A", "Vellmar", "the", "1", "B. Vellmar"]
    assert [played(env, f"Finish[{answer}]")["success"] for answer in answers] == [True] * 4 + [False] * 5


@cases(lambda case: case["expected"] == "a pass, or an error that says why")
@pytest.mark.slow
def test_a_right_program_is_never_called_wrong(case, sandbox):
    try:
        assert played(programs(case["input"]["row"]), case["input"]["reply"])["success"]
    except DataError as error:
        assert "plain_run=True" in str(error)
        assert played(programs(case["input"]["row"], plain_run=True), case["input"]["reply"])["success"]


@cases(lambda case: case["expected"] in ("a failure", "All hidden tests passed."))
def test_a_programs_verdict(case, sandbox):
    info = played(programs(case["input"]["row"]), case["input"]["reply"])
    assert (info["success"], info["understood"]) == (case["expected"] != "a failure", True)
    assert not played(programs(case["input"]["row"]), "def twice(n): return 0\nprint(0)")["success"]


def test_in_training_a_program_without_a_verdict_earns_nothing_and_stops_nothing(sandbox):
    row, reply = NO_VERDICT["row"], NO_VERDICT["reply"]
    for env in (programs(row, training=True), SelfReflectionWrapper(programs(row), max_trials=1)):
        env.reset()
        assert env.step(reply)[1:3] == (0, True)
    group = gym.make_vec("Reflexion-HumanEval-v0", 1, data=saved(row))
    group.reset()
    assert list(group.step([reply])[1]) == [0]


@cases(lambda case: "rows" in case["input"] and isinstance(case["input"], dict))
def test_an_unusable_row_is_named_and_counted(case, sandbox):
    with pytest.warns(ReflexionWarning, match="1 row of the data is left out.*line 2"):
        arguments = {"env_args": {"data": saved(*case["input"]["rows"])}, "evaluator": "none", "max_trials": 1}
        run = evaluate("humaneval", agent=lambda *_: "return value", arms=["retry"], **arguments)
    assert (list(run.config["tasks"]), "1 row of the data is left out" in str(run.summary())) == (["a"], True)


@cases(lambda case: case["expected"] == "2 tasks")
def test_a_file_gives_its_rows(case):
    (path := Path(case["env"].partition("<")[2].rstrip(">"))).write_text(case["input"])
    for prompt in ("{question}", lambda row: row["question"]):
        env = FunctionEnv(data=path, check=lambda *_: True, prompt=prompt)
        assert [env.reset()[0] for _ in env.task_ids] == ["One?", "Two?"]


def test_rows_keep_their_numbers_beside_one_that_is_left_out():
    rows = [{"question": "One?", "answer": "1"}, {"question": "", "answer": "2"}, {"question": "Three?", "answer": "3"}]
    for make in (lambda: questions(*rows), lambda: FunctionEnv(data=saved(*rows), check="number")):
        for _ in range(2):  # The second time, the questions come from their index.
            with pytest.warns(ReflexionWarning, match="line 2: the question is empty"):
                assert make().unwrapped.task_ids == ("1", "3")


def test_rows_under_two_keys_are_refused():
    path = saved({"train": [{"question": "One?"}], "test": [{"question": "Two?"}]})
    with pytest.raises(DataError, match="'train' and 'test' each hold rows"):
        FunctionEnv(data=path, check=lambda *_: True)


@cases(lambda case: case["kind"] == "other-language-taken-for-python")
def test_another_language_is_refused_on_loading(case):
    row = case["input"]["row"]
    for given in (row, {name: value for name, value in row.items() if name != "language"}):
        with pytest.raises(DataError, match=r"only Python and Rust are graded|not the start of a Python or Rust"):
            programs(given)


SUMS = {"inputs": ["2 3\n", "1 1\n"], "outputs": ["5\n", "2"]}


@pytest.mark.parametrize(
    "script",
    [
        "import sys\nprint(sum(map(int, sys.stdin.buffer.read().split())))",
        "print(sum(map(int, open(0).read().split())))\nexit()",
        "import threading\ndef main(): print(sum(map(int, input().split())))\n"
        "if __name__ == '__main__':\n    threading.Thread(target=main).start()",
        "Here it is:\n```python\na, b = map(int, input().split())\nprint(a + b)\n```\nFor example:\n```\n2 3\n```",
    ],
)
def test_a_script_may_read_its_input_in_any_way(script, sandbox):
    assert played(programs({"question": "Add.", "input_output": json.dumps(SUMS), "starter_code": ""}), script)[
        "success"
    ]


@pytest.mark.parametrize(
    "tests",
    [
        {"input_output": json.dumps({"fn_name": "add", "inputs": [[2, 3]], "outputs": [[5]]})},
        {"tests": [{"input": "2\n3", "output": "5"}]},
        {"test_cases": [{"input": "2, 3", "output": 5}]},
    ],
)
def test_inputs_may_be_a_methods_arguments(tests, sandbox):
    env = programs(
        {"question": "Add.", "starter_code": "class Solution:\n    def add(self, a: int, b: int):\n        ", **tests}
    )
    replies = [f"class Solution:\n    def add(self, a, b): return a {sign} b" for sign in "+*"]
    assert [played(env, reply)["success"] for reply in replies] == [True, False]


def test_a_script_can_have_self_written_tests(sandbox):
    env = programs({"description": "Add.", "public_tests": {"input": SUMS["inputs"], "output": SUMS["outputs"]}})
    env = ReflexionWrapper(env, model=ScriptedModel('assert program_output("4 4") == "8"'))
    assert [played(env, f"print({sign}(map(int, input().split())))")["passed"] for sign in ("max", "sum")] == [
        False,
        True,
    ]


def test_no_case_is_left_out():
    assert not UNCLAIMED
