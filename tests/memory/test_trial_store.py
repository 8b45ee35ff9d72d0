import functools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.chat_server import error
from reflexion_gym import (
    ConfigError,
    DataError,
    Model,
    ModelError,
    ReflexionWarning,
    ReflexionWrapper,
    ScriptedModel,
    Verdict,
    reflect_and_retry,
)
from tests.strategies.test_own import Counting, CountingAcross
from tests.toys import GuessEnv, note

WRITER = """
import sys
from reflexion_gym import reflect_and_retry
from tests.strategies.test_own import CountingAcross
for number in range(25):
    options = {"evaluator": lambda trial: False, "max_trials": 2, "strategy": CountingAcross(), "store": sys.argv[1]}
    reflect_and_retry(f"Task {sys.argv[2]} {number}.", lambda prompt: "no", **options)
"""


def wrapper(store, env=None, **options):
    return ReflexionWrapper(env or GuessEnv(), note, store=store, **{"max_trials": 3, **options})


def memories(env, actions):
    return [(env.reset()[1]["memory"], env.step(action))[0] for action in actions]


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@settings(max_examples=25)
@given(st.lists(st.text("0129", max_size=4), min_size=2, max_size=4))
def test_restarts_change_nothing(tmp_path_factory, lives):
    options = {"strategy": [CountingAcross(), "reflexion", Counting(), "examples"]}
    store = tmp_path_factory.mktemp("store") / "memory.jsonl"
    restarted = [each for life in lives for each in memories(wrapper(store, GuessEnv(tasks=20), **options), life)]
    assert restarted == memories(wrapper(None, GuessEnv(tasks=20), **options), "".join(lives))


def test_a_store_that_is_cut_anywhere_opens_with_its_whole_records(tmp_path):
    memories(wrapper(tmp_path / "whole"), "990")
    whole = (tmp_path / "whole").read_bytes()
    ends = [position for position, byte in enumerate(whole) if byte == ord("\n")]
    trial_ends = [end for end, row in zip(ends, rows(tmp_path / "whole"), strict=True) if "trial" in row]
    for size in {*range(0, len(whole), 97), 5, *(end + shift for end in ends for shift in (-1, 0, 1))}:
        (store := tmp_path / str(size)).write_bytes(whole[:size])
        kept = sum(end <= size for end in trial_ends)
        env = wrapper(store)
        assert len(env.memory) == kept
        memories(env, "9")
        assert sum("trial" in row for row in rows(store)) == kept + 1


def test_two_processes_lose_nothing_and_keep_one_note_on_each_trial(tmp_path):
    store = tmp_path / "memory.jsonl"
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, store, name]) for name in "ab"]
    assert [writer.wait(120) for writer in writers] == [0, 0]
    noted = [row["on"] for row in rows(store) if "on" in row]
    assert len({row["id"] for row in rows(store) if "trial" in row}) == 100
    assert len(noted) == len(set(noted)) >= 98


def test_each_call_without_an_env_is_a_chain_that_only_scope_run_carries_on(tmp_path):
    ask = functools.partial(
        reflect_and_retry, attempt=lambda prompt: prompt, max_trials=2, store=tmp_path / "memory.jsonl"
    )
    ask("Same.", evaluator=lambda trial: Verdict(False), strategy=Counting())
    assert ask("Same.", evaluator=lambda trial: True, strategy=Counting()).answer == "Same."
    assert ask("Other.", evaluator=lambda trial: True, strategy=CountingAcross()).answer.count("after") == 3


def test_a_seed_rewinds_to_what_was_loaded_and_deletes_nothing(tmp_path):
    store = tmp_path / "memory.jsonl"
    memories(wrapper(store), "9")
    memories(env := wrapper(store), "0")
    before = store.read_bytes()
    assert env.reset(seed=0, options={"task_id": "t0"})[1]["trial"] == 2
    assert store.read_bytes() == before


def test_fresh_begins_the_chain_that_a_new_wrapper_goes_on_with(tmp_path):
    memories(env := wrapper(tmp_path / "memory.jsonl"), "99")
    env.reset(options={"fresh": True})
    env.step("7")
    assert [trial.answer for trial in wrapper(tmp_path / "memory.jsonl").memory] == ["7"]


def test_another_task_of_the_same_id_does_not_go_on_with_the_chain(tmp_path):
    memories(wrapper(tmp_path / "memory.jsonl"), "9")
    assert memories(wrapper(tmp_path / "memory.jsonl", GuessEnv(data={"t0": 7})), "9") == [""]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"my own notes", "is not a store"),
        (b'{"question": "a"}\n', "is not a store"),
        (b'{"reflexion_gym_store": 2}\n', "Upgrade"),
        (b'{"reflexion_gym_store": 1}\n{oops\n{}\n', "line 2"),
    ],
)
def test_another_file_is_named_and_left_alone(tmp_path, content, message):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(DataError, match=message):
        wrapper(path)
    assert path.read_bytes() == content


def test_a_folder_and_a_second_history_are_refused(tmp_path):
    with pytest.raises(DataError, match="Give a file"):
        wrapper(tmp_path)
    memories(env := wrapper(None), "9")
    with pytest.raises(ConfigError, match="not both"):
        wrapper(tmp_path / "memory.jsonl", history=env.memory)


def served(task, model, strategy="playbook"):
    settings = {"evaluator": lambda trial: False, "max_trials": 1, "store": "memory.jsonl"}
    return reflect_and_retry(task, str.strip, model=model, strategy=strategy, **settings).trials[0].memory


def test_one_moderated_request_blocks_nobody_and_an_outage_loses_no_note(server):
    def respond(request):
        return error(400, "flagged") if "<attempt>\nBAD" in request["messages"][0]["content"] else "ADD: Be kind."

    server.respond, model = respond, Model("openai:m", base_url=server.url, max_retries=0)
    served("BAD", model)
    with pytest.warns(ReflexionWarning, match="set aside"):
        assert served("Fine.", model) == ""
    server.respond = lambda request: error(503, "busy")
    with pytest.raises(ModelError):
        served("Next.", model)
    server.respond = respond
    assert "Be kind." in served("Next.", model) and len(server.requests) == 3


def test_calls_at_once_pay_for_each_note_once():
    model = ScriptedModel("KEEP")
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(lambda number: served(f"Task {number}.", model), range(100)))
    served("Last.", model)
    assert len(model.calls) == 100


def test_a_lesson_whose_line_is_deleted_does_not_come_back():
    model = ScriptedModel(["ADD: Be rude.", "KEEP"])
    assert "Be rude." in [served(task, model) for task in "ab"][1]
    lines = Path("memory.jsonl").read_text().splitlines(keepends=True)
    Path("memory.jsonl").write_text("".join(line for line in lines if "+ Be rude." not in line))
    assert served("c", model) == "" and len(model.calls) == 2


def test_a_new_strategy_writes_notes_only_on_the_latest_trials(monkeypatch):
    monkeypatch.setattr("reflexion_gym.memory.trial_store._MOST_NOTES_UNASKED", 3)
    model = ScriptedModel("KEEP")
    for number in range(8):
        served(f"Task {number}.", None, "examples")
    with pytest.warns(ReflexionWarning, match="latest 3 trials"):
        served("Next.", model)
    assert len(model.calls) == 3
