import json

import gymnasium as gym
import pytest

from reflexion_gym import Arm, Model, ReflexionWrapper, ScriptedModel, evaluate
from reflexion_gym.envs.code.examples import leetcode_examples, python_examples
from reflexion_gym.envs.code.self_tests import valid_tests
from reflexion_gym.envs.code.task_files import read_tasks
from reflexion_gym.plumbing.files.rows import read_rows
from tests.envs.code.test_env import ENV, ROW

pytestmark = pytest.mark.usefixtures("sandbox")


def judged(program, tests, task="sample/share_out", **arguments):
    env = gym.make(ENV, **(arguments if "data" in arguments else {"split": "sample", **arguments}))
    env = ReflexionWrapper(env, model=ScriptedModel(tests))
    env.reset(options={"task_id": task}), env.step(program)
    return env.memory.trials(task)[0].verdict


def test_feedback_lists_passed_and_failed_tests_with_actual_values():
    reply = """```python
    assert share_out(4, 2) == [2, 2], "even"
    assert share_out(4,
                     2) == [2, 2]
    assert share_out(1, 0) == []  # a comment
    assert share_out(3, 2) == [1, 2
    assert share_out(...) == ...
    assert share_out(n, 2) == [1, 1]
    assert True
    assert share_out(0, 0)
    ```"""
    verdict = judged("return [total // people] * people", reply)
    assert (verdict.passed, verdict.score) == (False, 1 / 3)
    assert verdict.feedback.splitlines()[:6] == [
        "1 of 3 tests passed.",
        "Passed:",
        "assert share_out(4, 2) == [2, 2]",
        "Failed examples from the task:",
        "assert share_out(7, 3) == [2, 2, 3]",
        "    but it returned [2, 2, 2]",
    ]
    assert "raised ZeroDivisionError" in verdict.feedback.partition("they may be wrong")[2]


def test_six_written_tests_at_most():
    reply = "\n".join(f"assert share_out({number}, 1) == [{number}]" for number in range(9))
    assert "7 of 7 tests" in judged("return [(total + n) // people for n in range(people)]", reply).feedback


def test_no_tests_is_no_pass(tmp_path):
    (tmp_path / "tasks.jsonl").write_text(json.dumps(ROW))
    verdict = judged("return x + 1", "I cannot.", "a", data=tmp_path / "tasks.jsonl")
    assert (verdict.passed, "no valid test" in verdict.feedback) == (False, True)


def test_rust_drops_ill_typed_tests_and_shows_the_compilers_errors(rustc):
    reply = 'assert_eq!(share_out(4, 2), vec![2, 2]);\nassert_eq!(share_out("4"), vec![4]);'
    reply += "\nassert_eq!(share_out(4, 1), x);\nassert_eq!(share_out(4, 1), vec![4.0]);"
    feedback = judged("vec![total / people; people as usize]", reply, language="rust").feedback
    assert feedback.startswith("1 of 2 tests passed.")
    assert "but it returned [2, 2, 2]" in feedback
    assert "error[E0308]: mismatched types" in judged("total", reply, language="rust").feedback


def test_examples_are_read_in_their_usual_forms():
    statement = """def f(x):
    >>> f('a)')
    [1]
    f(2) ==> 'b'
    * f(3) returns true
    >>> f(4) == 5
    f(n) = f(n - 1) + 1
    >>> f(6) + 1
    8
    """
    assert python_examples(statement, "f") == [
        "assert f('a)') == [1]",
        "assert f(2) == 'b'",
        "assert f(3) == True",
        "assert f(4) == 5",
    ]
    assert leetcode_examples('Input: s = "true", k = [1,2]\nOutput: false', "S().f") == [
        "assert S().f(s='true', k=[1, 2]) == False"
    ]


@pytest.mark.slow
def test_recorded_tests_get_their_recorded_verdicts_and_wrong_examples_are_kept(shared_data):
    tasks = read_tasks(shared_data / "code" / "HumanEval.jsonl.gz", hard_only=False).tasks
    kept = 0
    for row in read_rows(shared_data / "code" / "self_tests.jsonl"):
        task = tasks[row["task_id"]]
        brief = task.brief._replace(cpu_seconds=2)
        results = [brief.run(task.reference, [test]).first_failure for test in row["tests"]]
        assert [result is None for result in results] == row["reference_passes"], row["task_id"]
        kept += len(valid_tests("\n".join(row["tests"]), task.brief._replace(examples=[])))
    assert kept > 800
    median = tasks["HumanEval/47"]
    assert median.brief.run(median.reference, valid_tests("", median.brief)).first_failure.detail == "returned 8.0"


def coder(messages):
    text = messages[-1]["content"]
    if "unit tests" in text:
        return "assert f(5) == 6"
    if "Write the note" in text:
        return "Add one."
    return "```python\ndef f(x): return x + 1\n```" if "Add one." in text else "```python\ndef f(x): return x\n```"


def run(folder, hidden_test, model, **options):
    folder.mkdir(exist_ok=True)
    (folder / "tasks.jsonl").write_text(json.dumps({**ROW, "test": hidden_test}))
    return evaluate(ENV, env_args={"data": folder / "tasks.jsonl"}, model=model, out=folder / "run", **options)


def test_replacing_the_hidden_tests_leaves_every_prompt_identical(server, tmp_path):
    server.respond = lambda request: coder(request["messages"])
    model, prompts, solved = Model("openai:m", base_url=server.url), [], []
    for name, hidden_test in (("a", "assert f(1) == 2"), ("b", "assert f(8) == 8")):
        summary = run(tmp_path / name, hidden_test, model).summary()
        solved.append([(arm["solved"], arm["false_passes"], arm["measure"]) for arm in summary["arms"].values()])
        prompts.append(json.dumps(server.requests))
        server.requests.clear()
    assert prompts[0] == prompts[1]
    assert solved == [[(1, 0, "pass@1"), (0, 0, "pass@1")], [(0, 1, "pass@1"), (1, 0, "pass@1")]]


def test_tests_are_written_once_per_task_and_repeat_and_charged_once_to_each_arm(tmp_path):
    model = ScriptedModel(coder)
    for max_trials in (2, 3):
        result = run(tmp_path, "assert f(1) == 2", model, repeats=2, max_trials=max_trials)
    assert sum("unit tests" in call["messages"][-1]["content"] for call in model.calls) == 2
    assert all((trial.usage["evaluator"].total_tokens > 0) == (trial.number == 1) for trial in result.trials)


@pytest.mark.parametrize(
    ("arm", "trials", "solved"), [(Arm(evaluator="none"), 5, 1), (Arm(strategy="last-attempt"), 5, 0)]
)
def test_both_of_the_papers_ablations_are_arms(tmp_path, arm, trials, solved):
    figures = run(tmp_path, "assert f(1) == 2", ScriptedModel(coder), arms={"ablation": arm}).summary()["arms"][
        "ablation"
    ]
    assert (figures["trials"], figures["solved"], figures["measure"]) == (trials, solved, "pass@1")
