"""Each line of replies.jsonl is something that models write, with the outcome that it must have."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

from benchmarks.chat_server import Response, completion
from reflexion_gym import FunctionEnv, Model, ReflexionWrapper, ScriptedModel, evaluate, play
from reflexion_gym.agents import CoTAgent, ReActAgent

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
CASES = [json.loads(line) for line in Path(__file__).with_name("replies.jsonl").read_text().splitlines()]
RIGHT = "def is_rotation(first, second):\n    return len(first) == len(second) and second in first + first"
UNCLAIMED = {case["env"] + json.dumps(case["input"]) for case in CASES}


def cases(test):
    chosen = [case for case in CASES if test(case)]
    UNCLAIMED.difference_update(case["env"] + json.dumps(case["input"]) for case in chosen)
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["kind"])


def opened(case, **more):
    env_id, *settings = case["env"].partition(",")[0].split()
    arguments = dict(setting.split("=") for setting in settings) | more
    task = arguments.pop("task", None)
    env = gym.make(env_id, **arguments)
    return env, *env.reset(options={"task_id": task} if task else None)


def response(message, finish="stop"):
    made = completion(None, finish=finish)
    made.body["choices"][0]["message"] |= message
    return made


def summary_of(server, out, **options):
    model = Model("openai:m", base_url=server.url)
    options |= {"env_args": {"split": "sample"}, "arms": ["retry"], "max_trials": 1, "progress": False}
    return evaluate("hotpotqa", model=model, out=out, **options).summary()


@cases(lambda case: case["env"].startswith("Reflexion-") and "," not in case["env"] and case["expected"] is not True)
def test_a_command(case):
    info = opened(case)[0].step(case["input"])[4]
    assert (info["command"], info["understood"]) == (case["expected"], True)


@cases(lambda case: case["expected"] is True)
def test_a_program(case, sandbox, tmp_path):
    reply, more = case["input"], {}
    if isinstance(reply, dict):
        (tmp_path / "tasks.jsonl").write_text(json.dumps(reply["row"]))
        reply, more = reply["reply"], {"data": tmp_path / "tasks.jsonl"}
    info = opened(case, **more)[0].step(reply)[4]
    assert (info["success"], info["understood"]) == (True, True)


@cases(lambda case: case["env"].startswith("FunctionEnv"))
def test_an_answer(case):
    env = FunctionEnv(data=[{"question": "Six sevens?"}], check=lambda row, answer: answer == case["expected"])
    assert play(ReflexionWrapper(env, strategy="retry"), CoTAgent(ScriptedModel(case["input"]))).success


@cases(lambda case: "react agent" in case["env"])
def test_a_servers_reply(case, server):
    server.respond = lambda request: response(**case["input"])
    env, observation, info = opened(case)
    action = ReActAgent(Model("openai:m", base_url=server.url))(observation, info)
    assert env.step(action)[4]["command"] == case["expected"]


@cases(lambda case: case["kind"] == "cut-off-thinking")
def test_nothing_is_taken_from_thinking_that_was_cut_off(case, server, tmp_path):
    server.respond = lambda request: response(**case["input"])
    summary = summary_of(server, tmp_path, limit=1)
    assert (summary["arms"]["retry"]["cut_off"], summary["arms"]["retry"]["failures"]) == (1, {"cut-off": 1})
    assert "1 of retry's 1 replies were cut off" in str(summary)


@cases(lambda case: case["expected"] == "asked again")
def test_a_failed_tool_call_is_asked_again(case, server):
    replies = iter([Response(**case["input"]), "fine"])
    server.respond = lambda request: next(replies)
    assert Model("openai:m", base_url=server.url)([{"role": "user", "content": "?"}]).text == "fine"


@cases(lambda case: case["env"].startswith("reflexion-gym run"))
def test_replies_that_hit_the_limit_are_failures_and_are_reported(case, server, tmp_path):
    tasks = list(gym.make("Reflexion-HotPotQA-v0", split="sample").unwrapped._tasks.values())[:10]
    message = dict(case["input"]["on 5 tasks"])
    finish = message.pop("finish_reason")

    def respond(request):
        number = next(n for n, task in enumerate(tasks) if task.text in request["messages"][1]["content"])
        return response(message, finish) if number % 2 else f"Action: Finish[{tasks[number].answer}]"

    server.respond = respond
    summary = summary_of(server, tmp_path, limit=10)
    assert [summary["arms"]["retry"][key] for key in ("solved", "of", "errors")] == [5, 10, 0]
    assert any("cut off at the token limit" in note and "--max-tokens" in note for note in summary["notes"])


@cases(lambda case: case["kind"] == "self-tests-dropped")
def test_a_self_test_is_run(case, sandbox):
    env = ReflexionWrapper(opened(case)[0], model=ScriptedModel(case["input"]))
    env.reset(options={"task_id": "sample/is_rotation"})
    env.step(RIGHT)
    (trial,) = env.memory
    assert trial.passed
    assert "'zxy'" in trial.verdict.feedback


def test_no_case_is_left_out():
    assert not UNCLAIMED
