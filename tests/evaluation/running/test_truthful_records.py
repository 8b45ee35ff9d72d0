"""Caches, resumes and budgets notice all that decides a result, and count every call."""

import contextlib
import dataclasses
import datetime
import functools
import json
import subprocess
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.chat_server import Response
from reflexion_gym import (
    Completion,
    FunctionEnv,
    Model,
    ReflexionWarning,
    Reply,
    RunFolderError,
    ScriptedModel,
    ServiceError,
    Strategy,
    Usage,
    Verdict,
    evaluate,
)
from tests.conftest import cli_process
from tests.toys import GuessEnv, run_guess

HELLO = [{"role": "user", "content": "hello"}]


class Fixed:
    def __init__(self, digit):
        self._digit, self.calls, self.lock = digit, 0, threading.Lock()

    def __call__(self, messages):
        self.calls += 1
        return Completion(self._digit, Usage(1, 1))

    def complete(self, messages):
        return self(messages)


@dataclasses.dataclass(slots=True)
class Slotted:
    digit: str

    def __call__(self, messages):
        return self.digit


def nested(digit):
    settings = types.SimpleNamespace(inner={"stop_token": digit})
    return lambda messages: settings.inner["stop_token"]


def from_source(source, **names):
    exec(source, namespace := {"__name__": "mine", **names})
    return namespace["it"]


MODELS = {
    "instance": Fixed,
    "bound method": lambda digit: Fixed(digit).complete,
    "slots": Slotted,
    "closure": nested,
    "default": lambda digit: lambda messages, digit=digit: digit,
    "partial of an instance": lambda digit: functools.partial(Fixed.complete, Fixed(digit)),
    "global": lambda digit: from_source("def it(messages): return DIGIT", DIGIT=digit),
    "edited helper": lambda digit: from_source(f"def helper(): return '{digit}'\ndef it(messages): return helper()"),
    "scripted": ScriptedModel,
    "a Model inside": lambda digit: (lambda inner: lambda messages: inner(messages))(Model(Fixed(digit))),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_models_with_other_settings_never_get_each_others_replies(tmp_path, make):
    options = {"arms": ["retry"], "limit": 1, "max_trials": 1, "cache_dir": tmp_path / "cache"}
    runs = [run_guess(tmp_path / out, model=make(digit), **options) for out, digit in ["a1", "b2", "c1"]]
    assert [run.trials[0].answer for run in runs] == ["1", "2", "1"]
    assert (tmp_path / "c" / "spending.jsonl").read_text() == ""


@pytest.mark.filterwarnings("ignore:Stopped early")
def test_a_model_that_counts_its_calls_is_still_the_same_model(tmp_path):
    model, options = Fixed("hm"), {"arms": ["retry"], "limit": 1, "max_trials": 2}
    run_guess(tmp_path, model=model, max_tokens_total=8, **options)
    run = run_guess(tmp_path, model=model, **options)
    assert (model.calls, changes(run)) == (6, [])


def changes(run):
    return [note.partition(",")[0] for note in run.summary()["notes"] if "mixes two versions" in note]


AGENT = """
import wording

class Agent:
    uses_model = False
    def __init__(self, data=None, sort_key="", api_key=""):
        pass
    def __call__(self, observation, info):
        return wording.digit()  # {comment}
"""


@pytest.mark.slow
def test_an_edited_agent_is_named_until_the_user_says_that_it_is_the_same(tmp_path):
    def run(limit, *flags, digit="1", comment=""):
        (tmp_path / "mine.py").write_text(AGENT.format(comment=comment))
        (tmp_path / "wording.py").write_text(f"def digit(): return {digit!r}")
        own = ["--agent", "mine:Agent", "--arm", "retry", "--max-trials", 1, "--limit", limit, "--out", "run"]
        result = cli_process("run", "tests.toys:GuessEnv", *own, *flags, cwd=tmp_path)
        return "The agent changed after 2 trials" in result.stdout

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        assert [run(1), run(2, comment="only a comment"), run(2, digit="2")] == [False, False, True]
        assert [run(3, digit="2"), run(3, "--assume-same", digit="2"), run(4, digit="2")] == [True, False, False]


class Configured:
    uses_model = False

    def __init__(self, **arguments):
        self.arguments = arguments

    def __call__(self, observation, info):
        return "1"


@pytest.mark.parametrize("arguments", [lambda x: {"data": x}, lambda x: {"tools": [{"render_mode": x}]}])
def test_changed_agent_arguments_are_refused_unless_they_are_said_to_be_the_same(tmp_path, arguments):
    run_guess(tmp_path, agent=Configured, agent_args=arguments("a"), limit=1)
    with pytest.raises(RunFolderError, match=r"(?s)agent\.arguments.*'a'.* -> .*'b'.*assume_same"):
        run_guess(tmp_path, agent=Configured, agent_args=arguments("b"))
    assert not changes(run_guess(tmp_path, agent=Configured, agent_args=arguments("b"), assume_same=True))
    with pytest.raises(RunFolderError, match="seed"):
        run_guess(tmp_path, agent=Configured, agent_args=arguments("b"), assume_same=True, seed=1)


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("part", "options"),
    [
        ("agent", lambda x, folder: {"agent": Configured(digit=x)}),
        ("agent", lambda x, folder: {"agent": Configured, "agent_args": {"sort_key": x}}),
        ("agent", lambda x, folder: {"agent": Configured, "agent_args": {"shots": written(folder / "shots", x)}}),
        ("agent", lambda x, folder: {"agent": Configured, "agent_args": {"tool": Fixed(x)}}),
        ("agent", lambda x, folder: {"agent_factory": lambda: Configured(digit=x)}),
        ("agent's model", lambda x, folder: {"model": Fixed(x), "arms": ["retry"]}),
        ("evaluator", lambda x, folder: {"evaluator": lambda trial: Verdict(False, feedback=x)}),
        ("reflector", lambda x, folder: {"reflector": lambda trial: x, "agent": Configured}),
        ("env", lambda x, folder: {"success": lambda observation, reward, info: x == "1"}),
    ],
)
def test_any_change_that_cannot_be_shown_as_a_diff_is_said_in_the_summary(tmp_path, part, options):
    run_guess(tmp_path / "run", **options("1", tmp_path), limit=1)
    before = run_guess(tmp_path / "run", **options("1", tmp_path), limit=2)
    with pytest.warns(ReflexionWarning, match=f"The {part} changed"):
        after = run_guess(tmp_path / "run", **options("2", tmp_path))
    assert (changes(before), changes(after)) == ([], [f"The {part} changed after {len(before.trials)} trials"])


def test_a_new_key_a_new_address_and_a_moved_file_are_no_change(tmp_path):
    for limit, x in enumerate("ab", 1):
        arguments = {"api_key": x * 9, "base_url": f"http://{x}", "shots": written(tmp_path / x, "same")}
        assert not changes(run_guess(tmp_path / "run", agent=Configured, agent_args=arguments, limit=limit))


def test_a_declared_fingerprint_takes_the_place_of_ours(tmp_path):
    for limit in (1, 2):
        agent = Configured(started=limit)
        agent.fingerprint = "v1"
        assert not changes(run_guess(tmp_path, agent=agent, limit=limit))


@pytest.mark.slow
def test_fingerprints_are_the_same_in_every_process(monkeypatch):
    code = f"""
import json, logging, openai, {__name__} as t
from reflexion_gym.core.fingerprints import Fingerprints
held = t.Configured(client=openai.OpenAI(api_key="x"), log=logging.getLogger("x"), words=set("abcdef"), at=object())
print(json.dumps([Fingerprints().of(each) for each in (held, *(make("1") for make in t.MODELS.values()))]))"""
    outputs = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        outputs.append(json.loads(subprocess.check_output([sys.executable, "-c", code])))
    assert outputs[0] == outputs[1]
    assert len(set(outputs[0])) == len(MODELS) + 1


def dear():
    """Each call costs 10 cents."""
    return ScriptedModel([Completion("yes", Usage(5, 5, 0.1))] * 1000)


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def graded_by(ask):
    return lambda: FunctionEnv(data=[{"question": f"Q{n}"} for n in range(50)], check=lambda row, answer: not ask())


def opening_with(ask):
    class Asking(GuessEnv):
        def start(self, task):
            return ask() and super().start(task)

    return lambda: Asking(50)


def recalling_with(ask):
    class Asking(Strategy):
        scope = "none"

        def recall(self, opening, past):
            return ask().text

    return Asking()


SPENDERS = {
    "check": lambda ask: {"env": graded_by(ask)},
    "a thread of the check": lambda ask: {"env": graded_by(lambda: in_a_thread(ask))},
    "reset": lambda ask: {"env": opening_with(ask)},
    "success": lambda ask: {"success": lambda observation, reward, info: not ask()},
    "a recall": lambda ask: {"arms": [recalling_with(ask)]},
    "a thread of the agent": lambda ask: {"agent": lambda observation, info: in_a_thread(ask).text},
    "a model's own calls": lambda ask: {"agent": "react", "model": lambda messages: ask() and ask()},
    "an agent that reports less": lambda ask: {"agent": lambda *_: Reply(ask().text, usage=Usage(1, 1, 0.0))},
}


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("options", SPENDERS.values(), ids=SPENDERS)
def test_every_call_of_a_model_counts_whoever_makes_it(tmp_path, options, workers):
    script = dear()
    usual = {"env": lambda: GuessEnv(50), "agent": Configured, "arms": ["retry"], "max_cost": 0.5, "out": tmp_path}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = evaluate(**usual | options(functools.partial(Model(script), HELLO)), workers=workers)
    assert any("Stopped early" in str(each.message) for each in caught)
    assert 5 <= len(script.calls) <= 5 + workers
    assert run.summary()["paid"]["cost"] == pytest.approx(0.1 * len(script.calls))


def test_a_checks_calls_are_charged_to_the_trial_cached_and_kept_from_the_roles(tmp_path):
    script, seen = dear(), []
    env = graded_by(lambda: Model(script)([{"role": "user", "content": "The answer is SECRET."}]))
    roles = {"evaluator": lambda trial: seen.append(trial) or Verdict(False)}
    roles["reflector"] = lambda trial: seen.append(trial) or ""
    options = {"agent": Configured, "limit": 1, "max_trials": 2, "cache_dir": tmp_path / "cache", **roles}
    for out in "ab":
        run = evaluate(env, out=tmp_path / out, **options)
        assert [trial.usage["env"] for trial in run.trials] == [Usage(5, 5, 0.1)] * 4
    assert len(script.calls) == 3
    assert "SECRET" in str(run.trials[0].calls)
    assert "SECRET" not in str([vars(trial) for trial in seen])


def test_a_call_that_no_trial_can_claim_makes_usage_unknown_and_not_lower(tmp_path):
    model, together = Model(dear()), threading.Barrier(2, timeout=30)

    def agent(observation, info):
        with contextlib.ExitStack() as leaving:
            leaving.callback(together.wait)
            together.wait()
            return in_a_thread(lambda: model(HELLO)) and "9"

    with pytest.warns(ReflexionWarning, match="copy_context"):
        summary = run_guess(tmp_path, agent=agent, arms=["retry"], limit=2, max_trials=1, workers=2).summary()
    assert (summary["arms"]["retry"]["tokens"], summary["paid"]["tokens"]) == (None, 20)


@pytest.mark.parametrize("make", [Fixed, Slotted])
def test_a_model_that_was_changed_during_a_run_passes_its_replies_to_no_other(tmp_path, make):
    options = {"arms": ["retry"], "limit": 1, "max_trials": 1, "cache_dir": tmp_path / "cache"}
    model, setting = make("old"), "_digit" if make is Fixed else "digit"

    def change(trial):
        vars(model).update(calls=0) if make is Fixed else None
        setattr(model, setting, "ok")

    run_guess(tmp_path / "a", model=model, on_trial=change, **options)
    assert run_guess(tmp_path / "b", model=make("ok"), **options).trials[0].answer == "ok"


def test_a_call_is_recorded_whole_also_when_it_comes_from_the_cache(tmp_path, server):
    message = {"role": "assistant", "content": "Action: 9", "reasoning_content": "Nine, surely."}
    usage = {"prompt_tokens": 7, "completion_tokens": 3}
    server.respond = lambda request: Response(200, {"choices": [{"message": message}], "usage": usage})
    options = {"arms": ["reflexion"], "limit": 1, "max_trials": 2, "cache_dir": tmp_path / "cache"}
    model, told = Model("openai:m", base_url=server.url, max_tokens=50), []
    paid, cached = (run_guess(tmp_path / out, model=model, on_trial=told.append, **options).trials[1] for out in "ab")
    assert (paid.calls, paid.calls, len(server.requests)) == (cached.calls, told[1].calls, 3)
    assert [(call.role, call.model, call.sampling) for call in paid.calls] == [
        ("reflector", "openai:m", {"max_tokens": 50}),
        ("agent", "openai:m", {"max_tokens": 50, "temperature": 0.8}),
    ]
    for call in paid.calls:
        assert (call.usage.total_tokens, call.reasoning) == (10, {"reasoning_content": "Nine, surely."})
        assert call.seconds > 0 and datetime.datetime.fromisoformat(call.started).tzinfo


def test_a_note_outlasts_the_error_of_the_trial_that_was_to_read_it(tmp_path):
    asked, is_down = [], True

    def reflector(trial):
        return asked.append(trial.id) or Reply("A note.", usage=Usage(4, 1))

    def agent(observation, info):
        if is_down and info["trial"] == 2:
            raise ServiceError("down")
        return "9"

    agent.fingerprint = reflector.fingerprint = "v1"
    options = {"agent": agent, "reflector": reflector, "arms": ["reflexion"], "limit": 1, "max_trials": 2}
    with pytest.warns(ReflexionWarning, match="down"):
        run_guess(tmp_path, **options)
    is_down = False
    first, second = run_guess(tmp_path, **options).trials
    assert (asked, second.reflections, second.usage["reflector"]) == ([first.id], ("A note.",), Usage(4, 1))
    (stored,) = map(json.loads, (tmp_path / "notes.jsonl").read_text().splitlines())
    assert (stored["on"], stored["strategy"], stored["note"]) == (second.parent, "reflexion", "A note.")
