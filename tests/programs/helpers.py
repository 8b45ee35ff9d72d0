"""Small programs and tasks for the tests of workspaces and of programs as agents."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import gymnasium as gym

from reflexion_gym import FunctionEnv

WORKSPACE = "Reflexion-Workspace-v0"
# What every program below begins with. It needs only the standard library, so it starts at once.
_PRELUDE = """
import json, os, subprocess, sys, time, urllib.request

def ask(text, **more):
    body = json.dumps({"model": "mine", "messages": [{"role": "user", "content": text}], **more}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
CALC_TEST = """\
import unittest
from calc import double

class Tests(unittest.TestCase):
    def test_twenty_one(self):
        self.assertEqual(double(21), 42, "SECRET")
"""
FIX = "printf 'def double(n):\\n    return 2 * n\\n' > calc.py"


def program(code, name="agent.py"):
    Path(name).write_text(_PRELUDE + textwrap.dedent(code))
    return [sys.executable, name]


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Path(folder).resolve()


def calc_row(folder="calc", **columns):
    write(folder, {"calc.py": "def double(n):\n    return n\n", "test_calc.py": CALC_TEST})
    row = {"id": "calc", "instruction": "Fix double.", "source": str(folder), "hidden": ["test_calc.py"]}
    return row | {"check": "{python} -m unittest test_calc"} | columns


def calc_env(columns=None, **arguments):
    env = gym.make(WORKSPACE, data=[calc_row(**columns or {})], **arguments)
    env.reset()
    return env


def calc_file(**columns):
    Path("tasks.jsonl").write_text(json.dumps(calc_row(**columns)))
    return "tasks.jsonl"


def quiz(count=1):
    rows = [{"question": f"Say {number}.", "answer": str(number)} for number in range(count)]
    return FunctionEnv(data=rows, check=lambda row, answer: answer == row["answer"])


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(
        ["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, text=True
    ).stdout


def processes_with(word):
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            found += [name] * (word.encode() in Path("/proc", name, "cmdline").read_bytes().split(b"\0"))
        except OSError:
            continue
    return found


def soon(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
