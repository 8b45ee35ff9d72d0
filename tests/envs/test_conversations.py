import csv
import itertools
import json
import random
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import openai
import pytest

from benchmarks.chat_server import tool_calls
from examples.conversation import LibraryDesk
from reflexion_gym import (
    Arm,
    Completion,
    ConfigError,
    ConversationEnv,
    Model,
    Outcome,
    ReflexionWrapper,
    RunFolderError,
    ScriptedModel,
    SelfReflectionWrapper,
    StopOnLoop,
    TaskEnv,
    ToolCall,
    evaluate,
    load_run,
    play,
    regrade,
)
from reflexion_gym.envs.tools import tool_schema
from reflexion_gym.evaluation.analysis.scores import pass_hat
from reflexion_gym.evaluation.analysis.table import table_text
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.evaluation.replays.stored_env import EnvChoice
from reflexion_gym.evaluation.replays.whole_run import replay
from reflexion_gym.testing import check_task_env
from tests.conftest import ROOT, cli
from tests.toys import GuessEnv

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
MESSAGE = 'Two things:\n\nAction: none is needed.\nObservation: I could call loans("Kim").\n\nWhat is your name?'


class Pantry(TaskEnv):
    """One reply must order all of a task's fruit."""

    tool_schemas = (tool_schema("order", "Orders one.", fruit="Its name."),)
    max_steps = 1
    parallel_calls = True

    def load_tasks(self, split, data):
        return {"two": ["fig", "plum"], "three": ["fig", "kiwi", "lime"]}

    def start(self, task):
        self.wanted, self.ordered, self.ends = task, [], getattr(self, "ends", [])
        return " ".join(task)

    def act(self, command):
        self.ordered.append(command.removeprefix("order "))
        return Outcome(f"Got {self.ordered[-1]}.", done=command == "order nothing")

    def on_trial_end(self):
        self.ends.append(self.is_discarded)
        return Outcome("Closed.", True, self.ordered[: len(self.wanted)] == self.wanted)


def orders_all(messages):
    fruit = messages[-1]["content"].split()
    return Completion("", None, tuple(ToolCall(each, "order", json.dumps({"fruit": each})) for each in fruit))


def calls(*fruit):
    return json.dumps([{"name": "order", "arguments": {"fruit": each} if each else {}} for each in fruit])


def test_a_perfect_model_scores_full_marks_where_one_reply_needs_several_calls():
    class OneAtATime(Pantry):
        parallel_calls = False

    settings = {"agent": "tools", "model": ScriptedModel(orders_all), "arms": ["retry"], "max_trials": 1}
    whole, dropping = (evaluate(env, **settings, progress=False).summary() for env in (Pantry, OneAtATime))
    assert (whole["arms"]["retry"]["solved"], whole["arms"]["retry"]["dropped_calls"]) == (2, 0)
    assert dropping["arms"]["retry"]["solved"] == 0 and "3 of retry's tool calls were dropped" in str(dropping)


def test_each_call_gets_its_own_result():
    env = Pantry(max_steps=5)
    env.reset()
    observation, _, terminated, _, info = env.step(calls("fig", "", "plum", "nothing", "kiwi"))
    fig, broken, plum, _, late = info["results"]
    assert (fig, plum) == ("Got fig.", "Got plum.") and "lacks fruit" in broken and "not carried out" in late
    assert terminated and info["success"] and not info["understood"] and observation.endswith("\n\nClosed.")


class Player:
    def __init__(self, *actions):
        self.actions = actions

    def play(self, attempt):
        for action in self.actions:
            attempt.act(action if isinstance(action, str) else action())


@pytest.mark.parametrize(
    ("wrap", "actions"),
    [
        (lambda env: env, [calls("fig", "plum", "nothing")]),
        (lambda env: env, [calls("fig", "plum"), *["wait"] * 8]),
        (lambda env: env, [calls("fig", "plum")]),
        (StopOnLoop, [calls("fig", "plum"), *["wait"] * 4]),
        (lambda env: gym.wrappers.TimeLimit(env, 1), [calls("fig", "plum")]),
    ],
    ids=["done", "step limit", "the agent stops", "loop", "time limit"],
)
def test_work_that_is_complete_counts_however_the_trial_ends(wrap, actions):
    env = Pantry(max_steps=9)
    trial = play(ReflexionWrapper(wrap(env), lambda trial: ""), Player(*actions))
    env.close()
    assert (trial.success, trial.score, trial.end_reason, env.ends) == (True, 1, "finished", [False])
    settings = {"agent": Player(*actions), "arms": ["retry"], "limit": 1, "progress": False}
    assert evaluate(lambda: wrap(Pantry(max_steps=9)), **settings).trials[0].success


def test_a_trial_that_is_dropped_is_cleaned_up_once():
    env = Pantry(max_steps=9)
    env.reset()
    env.reset()
    with pytest.raises(ZeroDivisionError):
        play(ReflexionWrapper(env, lambda trial: ""), Player(lambda: 1 / 0))
    env.reset()
    env.close()
    env.close()
    assert env.ends == [True] * 4


@pytest.fixture
def desk(server):
    """The user words its opening anew on each call. The clerk renews both books at once, but only after a note."""
    counter = itertools.count()

    def respond(request):
        first, last = request["messages"][0]["content"], request["messages"][-1]
        if request["model"] == "user":
            return "GOODBYE" if "Done" in last["content"] else f"I am Kim. ({next(counter)})"
        if "Write the note" in first:
            return "Renew both."
        if len(request["messages"]) == 2:
            return MESSAGE
        if last["role"] == "user" and "Renew both." in json.dumps(request):
            return tool_calls(*(("renew", {"reader": "Kim", "title": title}) for title in ("Dune", "Emma")))
        return "Done."

    server.respond = respond
    clerk, user = (Model(f"openai:{name}", base_url=server.url) for name in ("clerk", "user"))
    return {"model": clerk, "models": {"env": user}, "limit": 1, "max_trials": 2, "progress": False, "out": "run"}


def test_a_conversation_reaches_both_models_as_it_is(server, desk):
    run = evaluate(LibraryDesk, **desk)
    assert {(trial.arm, trial.number) for trial in run.trials if trial.success} == {("reflexion", 2)}
    assert {trial.observation for trial in run.trials} == {"I am Kim. (0)"}
    won = next(trial for trial in run.trials if trial.success)
    system, _, said, heard, _, dune, emma = [call for call in won.calls if call.role == "agent"][-1].messages
    assert (system["content"], said["content"]) == (LibraryDesk.instructions, MESSAGE)
    assert heard["role"] == "user" and heard["content"].startswith("I am Kim.")
    assert [each["content"] for each in (dune, emma)] == ["Renewed."] * 2
    assert next(call for call in won.calls if call.role == "env").messages[-1]["content"] == MESSAGE
    summary = run.summary()
    assert summary["paid"]["tokens"] == 12 * len(server.requests)
    assert (summary["arms"]["retry"]["tokens"], summary["arms"]["retry"]["env_tokens"]) == (4 * 12, 5 * 12)
    assert "the env's own tokens" in str(summary) and "cannot see" not in str(summary)
    with pytest.raises(RunFolderError, match="model"):
        evaluate(LibraryDesk, **desk | {"models": None})


def test_the_users_tokens_count_for_the_budget_and_not_for_the_arm(server, desk):
    settings = desk | {"arms": ["retry"], "max_trials": 9, "tokens_per_task": 4 * 12}
    assert not evaluate(LibraryDesk, **settings, max_tokens_total=3 * 12).trials and len(server.requests) == 3
    assert len(evaluate(LibraryDesk, **settings).trials) == 2 and len(server.requests) == 9


def test_the_wrappers_open_a_retry_as_the_first_trial(desk):
    env = ReflexionWrapper(LibraryDesk(model=desk["models"]["env"]), lambda trial: "A note.")
    assert [play(env, Player("Done.")).observation for _ in range(2)] == ["I am Kim. (0)"] * 2
    env = SelfReflectionWrapper(LibraryDesk(model=desk["models"]["env"]))
    system, opening = env.reset()[1]["messages"]
    assert '"renew"' in system["content"] and opening["content"] == "I am Kim. (1)"
    assert env.step(MESSAGE)[4]["messages"][2:] == [
        {"role": "assistant", "content": MESSAGE},
        {"role": "user", "content": "I am Kim. (2)"},
    ]
    assert env.step('{"name": "loans", "arguments": {"reader": "Kim"}}')[0] == "Dune, Emma, Ulysses"
    check_task_env(LibraryDesk(model=ScriptedModel("Hello.")))


def test_an_envs_model_is_refused_or_pointed_out_where_it_cannot_be_seen(tmp_path):
    class OwnClient(GuessEnv):
        def __init__(self):
            self.client = openai.OpenAI(api_key="unused")
            super().__init__()

    class Silent(ConversationEnv):
        load_tasks, start, hear = lambda *_: {"a": 1}, lambda *_: "Hi", lambda *_: Outcome("", True)

    settings = {"agent": Player("1"), "arms": ["retry"], "max_trials": 1, "progress": False}
    assert all("cannot see" in str(evaluate(env, **settings).summary()) for env in (OwnClient, Silent))
    Silent.uses_model = False
    assert "cannot see" not in str(evaluate(Silent, **settings).summary())
    with pytest.raises(ConfigError, match="no argument model"):
        evaluate(OwnClient, models={"env": ScriptedModel("")}, **settings)
    with pytest.raises(ConfigError, match="--env-model"):
        evaluate(LibraryDesk, **settings)
    with pytest.raises(ConfigError, match="Unknown role 'env'"):
        evaluate(LibraryDesk, **settings | {"arms": {"a": Arm(models={"env": ScriptedModel("")})}})


@pytest.mark.slow
def test_the_example_and_the_flag_run(server, desk):
    model = ["--model", "openai:clerk", "--base-url", server.url]
    cli("run", "examples.conversation:LibraryDesk", *model, "--env-model", "openai:user", "--out", "a", "--repeats", 2)
    assert load_run("a").pass_hat("reflexion", 2) == 0.5
    assert all(words in open("a/report.html").read() for words in ("pass^2", "own tokens"))  # noqa: SIM115
    result = subprocess.run([sys.executable, ROOT / "examples/conversation.py", *model], capture_output=True, text=True)
    assert "pass^2" in result.stdout, result.stderr


@pytest.mark.slow
def test_pass_hat_equals_the_published_figures(shared_data):
    rows = json.loads((shared_data / "logs" / "tau-bench-airline.json").read_text())
    with open("tau.csv", "w", newline="") as file:
        cells = (["gpt", row["task_id"], row["trial"], 1, int(row["reward"])] for row in rows)
        csv.writer(file).writerows([["arm", "task", "repeat", "trial", "success"], *cells])
    cli("import", "tau.csv", "--out", "run")
    run = load_run("run")
    ((arm, figures),) = run.summary()["arms"].items()
    assert [round(run.pass_hat(arm, k), 3) for k in (1, 2, 3, 4)] == [0.5, 0.436, 0.404, 0.385]
    assert all(each["interval"][0] < each["rate"] < each["interval"][1] for each in figures["pass_hat"])
    assert "38.5 [" in table_text([("run", run.summary())], "markdown")
    with pytest.raises(ConfigError, match="needs 5 finished repeats"):
        run.pass_hat(arm, 5)


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "repeats", "k"), [(20, 3, 3), (20, 8, 2), (13, 4, 4), (100, 4, 2)])
def test_the_interval_of_pass_hat_holds_the_truth(tasks, repeats, k):
    draw, held = random.Random(0), 0
    for _ in range(1000):
        chances = {str(task): draw.random() for task in range(tasks)}
        outcomes = {Job(task, repeat): draw.random() < chances[task] for task in chances for repeat in range(repeats)}
        results = SimpleNamespace(
            rules=["arm"],
            jobs=list(outcomes),
            jobs_of=lambda arm, given=outcomes: list(given),
            outcomes=lambda arm, given=outcomes: given,
            units={task: task for task in chances},
        )
        low, high = pass_hat(results, "arm", k)["interval"]
        held += low <= 1 / (k + 1) <= high
    assert held >= 930  # With k = repeats it is Wilson's, which holds 93.5% for 20 tasks and a chance of 1/4.


def test_a_conversation_replays_with_both_models_stored_replies(server, desk, tmp_path):
    run, calls = evaluate(LibraryDesk, **desk, repeats=2), len(server.requests)
    assert replay(run, tmp_path / "replay", EnvChoice(LibraryDesk)).summary() == run.summary()
    assert regrade(run, env=LibraryDesk, out=tmp_path / "regrade").summary()["arms"] == run.summary()["arms"]
    assert len(server.requests) == calls
