"""Task files in the forms that others publish."""

import json

import gymnasium as gym
import pandas as pd
import pytest

from reflexion_gym import ConfigError, DataError, ReflexionWarning

pytestmark = pytest.mark.usefixtures("sandbox")
STUB = 'def twice(n):\n    """Double it."""\n'
RUST = "/// Double it.\nfn twice(n: i32) -> i32 {\n"


def made(tmp_path, *rows, env="HumanEval", **arguments):
    (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return gym.make(f"Reflexion-{env}-v0", data=path, **arguments)


def reward(env, reply):
    env.reset(seed=0)
    return env.step(reply)[1]


def test_the_shared_cases_give_their_outcomes(shared_data, tmp_path, rustc):
    cases = list(map(json.loads, (shared_data / "cases" / "grading.jsonl").read_text().splitlines()))
    assert len(cases) >= 21
    for number, case in enumerate(cases):
        name, _, arguments = case["env"].partition(" data=<row>")
        (path := tmp_path / f"{number}.jsonl").write_text(json.dumps(case["input"]["row"]))
        env = gym.make(name, data=path, **json.loads(arguments.replace("'", '"') or "{}"))
        env.reset()
        info = env.step(case["input"]["reply"])[4]
        assert case["expected"] in (info["success"], info["feedback"]), case


@pytest.mark.parametrize(
    "row",
    [
        {"id": 3, "complete_prompt": STUB, "instruct_prompt": "Double.", "test_code": "assert twice(2) == 4"},
        {"prompt": STUB, "tests": ["assert twice(0) == 0", "assert twice(2) == 4"]},
        {
            "question": "Double a number.",
            "test": "from solution import twice\ndef test_it():\n    assert twice(2) == 4",
        },
        {"text": "Double a number.", "function_name": "twice", "test": "def check(f):\n    assert f(2) == 4"},
        {"prompt": STUB, "test": "def test_zero():\n    assert twice(0) == 0\ndef check(f):\n    assert f(2) == 4"},
    ],
)
def test_python_tasks(row, tmp_path):
    env = made(tmp_path, row)
    assert "twice" in env.reset()[0]
    assert [reward(env, f"def twice(n): return {k} * n") for k in (2, 3)] == [1, 0]


def test_a_class_is_a_task_too(tmp_path):
    prompt = 'class Bag:\n    """Counts."""\n    def size(self):\n'
    env = made(tmp_path, {"prompt": prompt, "test": "assert Bag().size() == 0"})
    assert [reward(env, f"So:\n```python\nclass Bag:\n    def size(self): return {k}\n```") for k in (0, 1)] == [1, 0]


@pytest.mark.parametrize("entry_point", ["twice", "Solution().twice", "Solution.twice"])
@pytest.mark.parametrize("test", ["def check(f):\n    assert f(2) == 4", "assert Solution().twice(2) == 4"])
def test_a_method_can_be_the_entry_point(entry_point, test, tmp_path):
    prompt = 'class Solution:\n    def twice(self, n):\n        """Double it."""\n'
    env = made(tmp_path, {"prompt": prompt, "entry_point": entry_point, "test": test})
    assert [reward(env, f"class Solution:\n    def twice(self, n): return {k} * n") for k in (2, 3)] == [1, 0]


def test_lists_survive_a_csv_file(tmp_path):
    rows = pd.DataFrame(
        [{"task_id": 1, "text": "Double.", "test_list": ["assert twice(0) == 0", "assert twice(2) == 4"]}]
    )
    rows.to_parquet(tmp_path / "a.parquet")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv", index=False)
    env = gym.make("Reflexion-MBPP-v0", data=tmp_path / "a.csv")
    assert [reward(env, f"def twice(n): return {k} * n") for k in (2, 3)] == [1, 0]


def test_an_ambiguous_field_is_named_and_can_be_mapped(tmp_path):
    row = {"prompt": STUB, "tests": "assert twice(0) == 0", "unit_tests": "assert twice(2) == 4"}
    with pytest.raises(DataError, match=r"'tests' and 'unit_tests' could each be the test.*columns="):
        made(tmp_path, row)
    assert reward(made(tmp_path, row, columns={"test": "unit_tests"}), "return n") == 0
    with pytest.raises(ConfigError, match="Did you mean 'test'"):
        made(tmp_path, row, columns={"tests": "unit_tests"})


def test_a_plain_run_is_named_in_the_caveat(tmp_path):
    env = made(tmp_path, {"prompt": STUB, "test": "assert twice(2) == 4"}, plain_run=True)
    assert [reward(env, body) for body in ("return 4", "return 5", "exit()")] == [1, 0, 0]
    assert "could fool them" in env.unwrapped.caveat


MODULE = """
#[cfg(test)]
mod tests {
    use super::*;
    #[test]
    fn doubles() { let expected = 73912; let n = 36956; assert_eq!(twice(n), expected) }
    #[test] #[ignore] fn later() { assert_eq!(twice(1), 0); }
    #[test]
    fn in_place() { let mut v = vec![1]; grow(&mut v); assert_eq!(v, vec![1, 1]); }
}"""


def test_rust_test_modules(tmp_path, rustc):
    row = {"prompt": "/* Double it. */\n", "declaration": "use rand::Rng;\nfn twice(n: i32) -> i32 {\n", "test": MODULE}
    env = made(tmp_path, row)
    assert "rand" not in env.reset()[0]
    program = "fn twice(n: i32) -> i32 {{ {} * n }}\nfn grow(v: &mut Vec<i32>) {{ v.push({}) }}"
    assert [reward(env, f"```rust\n{program.format(*k)}\n```") for k in [(2, 1), (3, 1), (2, 2)]] == [1, 0, 0]


def test_one_rust_test_that_cannot_be_split_costs_only_its_task(tmp_path, rustc):
    tests = ["assert_eq!(twice(2), 4);", "for n in 0..3 { assert_eq!(twice(n), 2 * n); }"]
    with pytest.warns(ReflexionWarning, match="line 2"):
        env = made(tmp_path, *({"prompt": RUST, "test": test} for test in tests))
    env.reset(options={"task_id": "1"})
    assert env.step("2 * n")[1] == 1
    with pytest.raises(DataError, match="cannot be graded"):
        env.reset(options={"task_id": "2"})


PAGES = [("Port Anselm", "It lies on the Oss."), ("Vellmar", "It is a duchy.")]
RECORDS = [{"title": title, "paragraph_text": text, "is_supporting": "Oss" in text} for title, text in PAGES]
PARALLEL = {"title": [title for title, _ in PAGES], "content": [[text] for _, text in PAGES]}


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q?", "answer": "Oss", "answer_aliases": ["Oss river"], "paragraphs": RECORDS},
        {"question_text": "Q?", "answers_objects": [{"spans": ["Oss", "Oss river"]}], "contexts": RECORDS},
        {"query": "Q?", "answers": {"text": ["Oss", "Oss river"]}, "evidence_list": [{"fact": PAGES[0][1]}]},
        {"question": "Q?", "answer": "['Oss' 'Oss river']", "context": PAGES[0][1]},
        {
            "question": "Q?",
            "golden_answers": ["Oss", "Oss river"],
            "metadata": {"context": PARALLEL, "supporting_facts": {"title": ["Port Anselm"], "sent_id": [0]}},
        },
    ],
)
def test_question_sets(row, tmp_path):
    env = made(tmp_path, row, env="HotPotQA", context="gold")
    opening = env.reset()[0]
    assert ("on the Oss" in opening, "duchy" in opening) == (True, False)
    assert [reward(env, answer) for answer in ("Oss", "the Oss River", "Rhine")] == [1, 1, 0]


def test_a_questions_columns_can_be_mapped(tmp_path):
    row = {"question": "Q?", "answer": "A long explanation.", "short": False}
    assert reward(made(tmp_path, row, env="HotPotQA", context="none", columns={"answer": "short"}), "no") == 1


@pytest.mark.parametrize("name", ["twice", "solve", "same", "expected", "reference", "checked"])
def test_a_function_may_have_any_name_in_a_file_of_inputs(name, tmp_path):
    row = {"prompt": f'def {name}(n):\n    """Double it."""\n', "canonical_solution": "    return 2 * n\n"}
    env = made(tmp_path, row | {"entry_point": name, "base_input": [[1], [2]]})
    assert [reward(env, f"def {name}(n): return {k} * n") for k in (2, 3)] == [1, 0]
