import gzip
import json

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.code_grading import REGRADES, disagreements, failing_references
from reflexion_gym import ConfigError, DataError, DataNotFoundError, ReflexionWarning
from reflexion_gym.envs.code.sample import _SAMPLES
from reflexion_gym.envs.code.sources import FILES
from reflexion_gym.envs.code.task_files import read_tasks

pytestmark = pytest.mark.usefixtures("sandbox")

ENV = "Reflexion-HumanEval-v0"
BODY = "return len(first) == len(second) and second in first * 2"
WHOLE = f"def is_rotation(first, second):\n    {BODY}"
RUST_BODY = "first.len() == second.len() && first.repeat(2).contains(&second)"
RUST_WHOLE = f"fn is_rotation(first: String, second: String) -> bool {{\n    {RUST_BODY}\n}}"
ROW = {"task_id": "a", "prompt": "def f(x):\n", "entry_point": "f", "test": "assert f(1) == 2"}


def submit(action, task_id="sample/is_rotation", env=ENV, **arguments):
    made = gym.make(env, **(arguments if "data" in arguments else {"split": "sample", **arguments}))
    made.reset(options={"task_id": task_id})
    return made.step(action)


@pytest.fixture
def data(shared_data):
    return shared_data / "code"


@pytest.mark.parametrize("benchmark_name", FILES)
def test_check_env_passes_and_a_first_make_works_offline(benchmark_name):
    with pytest.warns(ReflexionWarning, match="SAMPLE TASKS"):
        env = gym.make(f"Reflexion-{benchmark_name}-v0").unwrapped
        check_env(env)
    assert len(env.task_ids) == 12
    with pytest.raises(DataNotFoundError, match='split="sample"'):
        gym.make(f"Reflexion-{benchmark_name}-v0", split="paper")


@pytest.mark.parametrize(
    "action",
    [
        WHOLE,
        BODY,
        f"    {BODY}",
        f"same = True\n    {BODY}",
        f"```python\n    {BODY}\n```",
        f"Here it is:\n```python\n{WHOLE}\n```\nUse it so:\n```python\nprint(is_rotation(input(), 1))\n```",
        f"Before:\n```python\ndef is_rotation(a, b): return True\n```\nNow:\n```py\n{WHOLE}\n```",
        f"```python\nimport math\n```\nand\n```python\n{WHOLE} and math.pi > 0\n```",
        f"1. Write it:\n   ```python\n   def is_rotation(first, second):\n       {BODY}\n   ```",
        f"<think>def is_rotation(): pass</think>Sure: ```python\n{WHOLE}",
        f"Sure, here you go.\n\n{WHOLE}\n\nThis checks the doubled text.",
        f"```python\r\n{WHOLE}```\r\n",
        f"Step:\n```python\nimport math\ny = math.floor(first)\n```\nAll:\n```python\n{WHOLE}\n```",
        f"```python\n{WHOLE} and g()\n```\nwith\n```python\n# a helper\nK = 2\ndef g(): return K > 1\n```",
        f"```python\ndef g(): return True\ndef is_rotation(a, b): pass\n```\n```python\n{WHOLE} and g()\n```",
        f"```python\n{WHOLE}\n```\nOr:\n```python\ndef is_rotation(first, second):\n    return (",
        f"import math\n    {BODY}",
        f"<think>Hm.</think>\n    def g(): pass\n    {BODY}",
        f"import math\nif first:\n    {BODY}\nelse:\n    return not second",
        f"    {BODY}\n```",
        f"Here is the body:\n    {BODY}",
        f"{WHOLE}\n\n**Explanation:**\n- it doubles the text",
        f"[PYTHON]\n{WHOLE}\n[/PYTHON]",
        f"~~~python\n{WHOLE}\n~~~",
        f"```python {WHOLE}\n```",
        f'```python\ndef is_rotation(first, second):\n    """\n    ```\n    x\n    ```\n    """\n    {BODY}\n```',
        f'from __future__ import annotations\nNOTE = """\n```\nx\n```\n"""\n{WHOLE}',
    ],
)
def test_python_is_found_in_any_shape_of_reply(action):
    assert submit(action)[1:4] == (1.0, True, False)


@pytest.mark.parametrize(
    "action",
    [
        RUST_WHOLE,
        RUST_BODY,
        RUST_BODY + "\n}",
        f"```rust\nuse std::fmt::Debug;\nfn g() {{}}\n```\n"
        f"```rust\nuse std::fmt::Debug;\nfn g() {{}}\n{RUST_WHOLE}\n```",
        f"```rust\nfn g() -> bool {{ true }}\n```\n```rust\n{RUST_WHOLE.replace('&&', '&& g() &&')}\n```",
        f"Sure:\n```rust\n{RUST_WHOLE}\nfn main() {{}}\n```",
        f"Here you go.\n{RUST_WHOLE}\nThat is all.",
    ],
)
def test_rust_is_found_in_any_shape_of_reply(action, rustc):
    assert submit(action, language="rust")[1] == 1


@settings(max_examples=40)
@given(st.lists(st.text() | st.sampled_from(["```", "\n", "def is_rotation(", "    ", "return", "\0", "(" * 300])))
def test_any_text_gets_a_verdict(pieces):
    observation, reward, terminated, _, info = submit("".join(pieces))
    assert (observation, reward, terminated) == ("Your program was submitted.", 0, True)
    assert info["feedback"]


@pytest.mark.parametrize(
    ("action", "feedback"),
    [
        ("return True", "On a hidden test, the program gave a wrong result."),
        ("raise ValueError(first)", "On a hidden test, the program raised ValueError."),
        ("raise type(first, (Exception,), {})", "On a hidden test, the program raised an exception."),
        ("def other(): pass", "The program does not define is_rotation."),
        ("x" * 200_001, "No program of up to 200,000 characters was found."),
    ],
    ids=range(5),
)
def test_feedback_never_shows_a_hidden_test(action, feedback):
    assert submit(action)[4]["feedback"] == feedback


def test_rusts_errors_do_not_show_the_driver(rustc):
    assert submit("fn is_rotation() {}", language="rust")[4]["feedback"] == "The program does not compile."


SOLUTIONS = {
    "longest_streak": "r = readings; return max((j - i for i in range(len(r)) for j in range(i, len(r) + 1) "
    "if r[i:j] == sorted(set(r[i:j]))), default=0)",
    "initials": "return ''.join(part[0].upper() for part in name.replace('-', ' ').split())",
    "minutes_between": "a, b = (int(t[:2]) * 60 + int(t[3:]) for t in (start, end)); return (b - a) % 1440",
    "trips_needed": "trips, room = 0, 0\nfor w in weights:\n    if w > capacity: return -1\n"
    "    if w > room: trips, room = trips + 1, capacity\n    room -= w\nreturn trips",
    "as_ranges": "import itertools\nruns = [[p for _, p in g] for _, g in "
    "itertools.groupby(enumerate(sorted(set(pages))), "
    "lambda e: e[1] - e[0])]\n"
    "return ','.join(f'{r[0]}-{r[-1]}' if len(r) > 2 else ','.join(map(str, r)) for r in runs)",
    "is_rotation": BODY,
    "share_out": "return [(total + n) // people for n in range(people)]",
    "second_highest": "return [*sorted(set(scores))[::-1], fallback, fallback][1]",
    "apply_backspaces": "out = ''\nfor c in typed: out = out[:-1] if c == '<' else out + c\nreturn out",
    "most_common_words": "w = text.lower().split()\n"
    "return sorted({x for x in w if w.count(x) == max(map(w.count, w))})",
    "deepest_nesting": "d = [text[:n].count('(') - text[:n].count(')') for n in range(len(text) + 1)]\n"
    "return -1 if min(d) < 0 or d[-1] else max(d)",
    "days_until_warmer": "t = temperatures\n"
    "return [next((k for k in range(len(t)) if t[(i + k) % len(t)] > t[i]), 0) for i in range(len(t))]",
}


@pytest.mark.parametrize("name", [sample.name for sample in _SAMPLES])
def test_each_sample_task_is_solvable_and_well_typed_in_rust(name, rustc):
    assert submit(SOLUTIONS[name], f"sample/{name}")[1] == 1
    assert "panicked" in submit("todo!()", f"sample/{name}", language="rust")[4]["feedback"]


SIZES = {
    "HumanEval": {
        ("paper", "python"): 161,
        ("paper", "rust"): 156,
        ("hardest50", "python"): 50,
        ("hardest50", "rust"): 50,
        ("full", "python"): 164,
        ("plus", "python"): 164,
    },
    "MBPP": {
        ("paper", "python"): 397,
        ("paper", "rust"): 354,
        ("full", "python"): 974,
        ("test", "python"): 500,
        ("sanitized", "python"): 427,
        ("plus", "python"): 378,
    },
    "LeetCodeHard": {("test", "python"): 79, ("paper", "python"): 40, ("paper", "rust"): 40},
}


@pytest.mark.parametrize("name", SIZES)
@pytest.mark.slow
def test_every_split_is_found_with_its_hash_and_size(name, shared_data, monkeypatch):
    monkeypatch.setenv("REFLEXION_GYM_DATA", str(shared_data))
    envs = {key: gym.make(f"Reflexion-{name}-v0", split=key[0], language=key[1]).unwrapped for key in FILES[name]}
    assert {key: len(env.task_ids) for key, env in envs.items()} == SIZES[name]
    for key, env in envs.items():
        assert ("visible examples only" in env.caveat) == ((name, key[0]) == ("LeetCodeHard", "paper"))


@pytest.mark.parametrize(
    ("name", "every"),
    [
        ("HumanEval.jsonl.gz", 1),
        ("mbpp.jsonl", 1),
        ("sanitized-mbpp.json", 1),
        ("evalplus/HumanEvalPlus.jsonl.gz", 16),
        ("evalplus/HumanEvalPlus-OriginFmt.jsonl.gz", 16),
        ("evalplus/MbppPlus.jsonl.gz", 20),
        ("evalplus/MbppPlus-OriginFmt.jsonl.gz", 20),
        ("leetcode/LeetCodeDataset-v0.3.1-test.jsonl.gz", 16),
        ("leetcode/LeetCodeDataset-v0.2.0-train.hard.jsonl.gz", 1),
    ],
)
@pytest.mark.slow
def test_references_pass_and_a_constant_does_not(data, name, every):
    # That reference lists its answers in hash order, so it passes or fails by the hash seed in any harness.
    failing = failing_references(data / name, every).keys() - {"word-ladder-ii"}
    if failing == {"123"}:  # On a slow CPU this reference needs more than the usual 10 s, also in a plain run.
        reference = read_tasks(data / name, hard_only=True).tasks["123"].reference
        failing = set() if submit(reference, "123", data=data / name, cpu_seconds=60)[4]["success"] else failing
    assert not failing
    task_id = next(iter(read_tasks(data / name, hard_only=True).tasks))
    function = read_tasks(data / name, hard_only=True).tasks[task_id].brief.function_name
    assert "wrong result" in submit(f"def {function}(*a, **k): return 'no'", task_id, data=data / name)[4]["feedback"]


@pytest.mark.parametrize("name", REGRADES)
@pytest.mark.slow
def test_recorded_solutions_get_their_regraded_verdicts(data, name, rustc):
    assert disagreements(data, name, every=5 if "-rs" in name else 1) == {}


@pytest.mark.parametrize(
    "action",
    [
        "return sum(len(run) for run in [s]) and 2 + 2 * (len(s) > 3)",
        "def longestValidParentheses(self, s): return self.other(s)\n"
        "def other(self, s): return min(len(s) // 3 * 2, 4)",
        "def longestValidParentheses(s): return min(len(s) // 3 * 2, pow(2, 2, 5))",
    ],
)
def test_a_leetcode_method_may_come_without_its_class(data, action):
    path = data / "leetcode" / "LeetCodeDataset-v0.2.0-train.hard.jsonl.gz"
    assert submit(action, "longest-valid-parentheses", "Reflexion-LeetCodeHard-v0", data=path)[1] == 1


def test_mbpp_shows_only_its_first_assert(data):
    observation, _ = gym.make("Reflexion-MBPP-v0", data=data, split="test").reset()
    assert observation.count("assert remove_Occ(") == 1


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROW).encode(),
        json.dumps([ROW], indent=2).encode("utf-16"),
        gzip.compress(b"\xef\xbb\xbf\r\n" + json.dumps({**ROW, "task_id": None, "name": "a"}).encode() + b"\r\n\r\n"),
    ],
    ids=range(3),
)
def test_a_users_file_is_read_however_it_was_saved(content, tmp_path):
    (tmp_path / "tasks").write_bytes(content)
    assert submit("return x + 1", "a", data=tmp_path / "tasks")[1] == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{**ROW, "test": ""}], "line 1.*no tests"),
        ([{**ROW, "test": "f(1)"}], "no assertion"),
        ([{"prompt": "x"}], "line 1.*no tests"),
        ([{**ROW, "prompt": ""}], "not the start of"),
        ([{**ROW, "prompt": 3}], "prompt must be text"),
        ([ROW, '{"task_id": '], "line 2, is not valid JSON"),
        ([3], "not a JSON object"),
        ([], "holds no task"),
    ],
)
def test_a_bad_file_is_named_with_its_line(rows, message, tmp_path):
    (tmp_path / "bad.jsonl").write_text("\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows))
    with pytest.raises(DataError, match=rf"bad\.jsonl.*{message}"):
        gym.make(ENV, data=tmp_path / "bad.jsonl")


def test_a_row_whose_id_is_taken_is_left_out_and_named(tmp_path):
    (tmp_path / "twice.jsonl").write_text("\n".join(map(json.dumps, [ROW, ROW])))
    with pytest.warns(ReflexionWarning, match=r"left out.*twice\.jsonl, line 2.*used twice"):
        assert len(gym.make(ENV, data=tmp_path / "twice.jsonl").unwrapped.task_ids) == 1


@pytest.mark.parametrize(
    "arguments", [{"language": "go"}, {"split": "plus", "language": "rust"}, {"cpu_seconds": 0}, {"memory_mb": 1}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ConfigError):
        gym.make(ENV, **arguments)


def own_task(tmp_path, **fields):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({**ROW, **fields}))
    return tmp_path / "tasks.jsonl"


def test_pytest_style_tests_are_run(tmp_path):
    path = own_task(tmp_path, test="def test_one():\n    assert f(1) == 2")
    assert [submit(body, "a", data=path)[1] for body in ("return 2", "return 3")] == [1, 0]


@pytest.mark.parametrize(
    "test", ["def never(): assert f(1) == 2", "assert f(1) ==", "import hypothesis\nassert f(1) == 2"]
)
def test_a_test_that_does_not_work_gives_no_verdict(tmp_path, test):
    with pytest.raises(DataError, match="Correct the task"):
        submit("return 2", "a", data=own_task(tmp_path, test=test))


@pytest.mark.parametrize("task_id", ["737", "787", "794"])
def test_evalplus_tests_that_assert_nothing_are_mended(data, task_id):
    path = data / "evalplus" / "MbppPlus-OriginFmt.jsonl.gz"
    task = read_tasks(path, hard_only=False).tasks[task_id]
    programs = [task.reference, f"def {task.brief.entry_point}(*a): return 'wrong'"]
    assert [submit(program, task_id, data=path)[1] for program in programs] == [1, 0]
