import ast
import json

import gymnasium as gym
import pytest

from reflexion_gym.envs.code.self_tests import valid_tests
from reflexion_gym.envs.code.task import PublicTask
from reflexion_gym.envs.code.task_files import read_tasks
from reflexion_gym.plumbing.files.rows import read_rows

pytestmark = pytest.mark.usefixtures("sandbox")
RIGHT = "def is_rotation(first, second):\n    return len(first) == len(second) and second in first + first"
WRONG = "def is_rotation(first, second):\n    return False"
BRIEF = PublicTask("python", "f", "", "", ["f"], [])


def submit(reply, **options):
    env = gym.make("Reflexion-HumanEval-v0", split="sample", **options)
    env.reset(options={"task_id": "sample/is_rotation"})
    return env.step(reply)[4]


@pytest.mark.parametrize(
    "reply",
    [
        f"<answer>\n{RIGHT}\n</answer>",
        f"Here: <code>{RIGHT}</code>",
        f"```python\n{WRONG}\n```\n<answer>\n```python\n{RIGHT}\n```\n</answer>",
        json.dumps({"thought": "so", "code": RIGHT}),
        f"<tool_call>{json.dumps({'name': 'submit', 'arguments': {'code': RIGHT}})}</tool_call>",
        f'```python title="a.py"\n{RIGHT}\n```',
        f"```Python solution.py\n{RIGHT}\n```",
        f"```python\n{RIGHT}</s>",
        f"```python\n{RIGHT}\n```<|eot_id|>\n```python\n{WRONG}\n```",
        f'```python\nEND = "<|im_end|>"\n# not </s> either\n{RIGHT}\n```',
        f"[THINK]\n```python\n{WRONG}\n```\n[/THINK]\n{RIGHT}",
        f"```python\n{RIGHT}\n```\n```python\ndef is_rotation(first, second):\n    raise NotImplementedError\n```",
        f"```python\n{RIGHT}\n```\n```python\nfrom solution import *\nassert is_rotation('a', 'a')\n```",
        f"```python\n{RIGHT.splitlines()[1]}\n```\nNote: <code>first</code> is doubled.",
        "is_rotation = lambda a, b: len(a) == len(b) and b in a + a",
        "is_rotation = len(first) == len(second) and second in first + first\nreturn is_rotation",
    ],
)
def test_the_program_is_found(reply):
    info = submit(reply)
    assert (info["success"], info["understood"]) == (True, True), info["command"]


def test_a_rust_signature_does_not_replace_the_program(rustc):
    env = gym.make("Reflexion-HumanEval-v0", split="sample", language="rust").unwrapped
    env.reset()
    program, signature = env._brief.stub + "    0\n}", env._brief.stub + "    todo!()\n}"
    assert env.parse(f"```rust:main.rs\n{program}\n```\nAs asked:\n```rust\n{signature}\n```<|im_end|>") == program


@pytest.mark.parametrize(
    ("reply", "understood"),
    [("I cannot return that.", False), ("Sorry", False), (f"<thinking>\n{RIGHT}", False), ("def is_rotation(:", True)],
)
def test_a_reply_without_code_is_not_understood(reply, understood):
    info = submit(reply)
    assert (info["success"], info["understood"]) == (False, understood)


@pytest.mark.parametrize(
    ("reply", "tests"),
    [
        ("self.assertFalse(f(1))\nself.assertIn(f(1), [1, 2], 'why')", ["assert not f(1)", "assert f(1) in [1, 2]"]),
        ("self.assertAlmostEqual(f(1), 0.5, places=2)", ["assert round(f(1) - 0.5, 2) == 0"]),
        ("Tests:\nx = 1\ny = 2\nx = x + 1\nassert f(x) == 2", ["x = 1\nx = x + 1\nassert f(x) == 2"]),
        ("xs = [2]\nxs.append(1)\nf(xs)\nassert xs == [1]", ["xs = [2]\nxs.append(1)\nf(xs)\nassert xs == [1]"]),
        ("r = f(1)\nassert r == 1\nr = f(2)\nassert r == 2", ["r = f(1)\nassert r == 1", "r = f(2)\nassert r == 2"]),
        (
            "from solution import f\nclass T(TestCase):\n  def test(self):\n    self.assertEqual(f(self.n), 1)\n"
            "  def setUp(self):\n    self.n = 3",
            ["self_n = 3\nassert f(self_n) == 1"],
        ),
        ("def test_a():\n  x = 1\ndef test_b():\n  assert f(x) == 1", []),
        ("def f(x):\n  assert f(0) == 0\nassert f(1) == 1", ["assert f(1) == 1"]),
    ],
)
def test_self_tests_are_read_in_any_style(reply, tests):
    assert valid_tests(reply, BRIEF) == tests


def test_scripts_that_expect_an_error_or_loop_are_run():
    reply = "with pytest.raises(ValueError):\n  f(-1)\nfor x in (1, 2):\n  assert f(x) == x"
    tests = valid_tests(reply, BRIEF)
    right = "def f(x):\n  if x < 0: raise ValueError\n  return x"
    assert list(BRIEF.run(right, tests).results) == [None, None]
    assert None not in BRIEF.run("def f(x): return 1", tests).results


def as_unittest(tests):
    methods = []
    for number, test in enumerate(tests):
        match ast.parse(test).body[0].test:
            case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                call = f"assertEqual({ast.unparse(left)}, {ast.unparse(right)})"
            case other:
                call = f"assertTrue({ast.unparse(other)})"
        methods.append(f"    def test_{number}(self):\n        self.{call}\n")
    return f"```python\nimport unittest\n\nclass Tests(unittest.TestCase):\n{''.join(methods)}\nunittest.main()\n```"


def test_recorded_self_tests_are_the_same_when_written_with_unittest(shared_data):
    tasks, kept = read_tasks(shared_data / "code" / "HumanEval.jsonl.gz", hard_only=False).tasks, 0
    for row in read_rows(shared_data / "code" / "self_tests.jsonl"):
        brief = tasks[row["task_id"]].brief._replace(examples=[])
        plain = valid_tests("\n".join(row["tests"]), brief)
        assert valid_tests(as_unittest(plain), brief) == plain
        kept += bool(plain)
    assert kept == 164
