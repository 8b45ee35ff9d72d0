import contextlib
import copy
import functools
import json
import pickle
import shutil
import sqlite3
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
    MemoryStore,
    Model,
    ReflexionWarning,
    ReflexionWrapper,
    ScriptedModel,
    Trial,
    Verdict,
    reflect_and_retry,
)
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial_json import trial_fields
from tests.conftest import ROOT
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


def stored(path, query):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


def old_file(version=4, name="old.jsonl"):
    return Path(shutil.copy(ROOT / f"tests/released/format-{version}/store.jsonl", name))


@settings(max_examples=25)
@given(st.lists(st.text("0129", max_size=4), min_size=2, max_size=4))
def test_restarts_change_nothing(tmp_path_factory, lives):
    options = {"strategy": [CountingAcross(), "reflexion", Counting(), "examples"]}
    store = tmp_path_factory.mktemp("store") / "memory.db"
    restarted = [each for life in lives for each in memories(wrapper(store, GuessEnv(tasks=20), **options), life)]
    assert restarted == memories(wrapper(None, GuessEnv(tasks=20), **options), "".join(lives))


@pytest.mark.parametrize("as_an_object", [False, True])
def test_a_new_wrapper_has_the_whole_trials_and_pays_for_no_reflection_again(location, as_an_object):
    store, asked = MemoryStore(location, review=False) if as_an_object else "memory.db", []
    first = ReflexionWrapper(GuessEnv(), lambda trial: asked.append(trial) or note(trial), store=store, max_trials=4)
    memories(first, "99")
    opening = first.reset()[0]
    second = ReflexionWrapper(GuessEnv(), asked.append, store=store, max_trials=4)
    assert list(second.memory) == list(first.memory) and second.reset()[0] == opening and len(asked) == 2


@pytest.mark.filterwarnings("ignore:.*is now an SQLite store")
@pytest.mark.parametrize("version", [3, 4])
def test_an_old_file_becomes_a_database_whole_and_is_kept_beside_it(version):
    before = (path := old_file(version)).read_bytes()
    rows = [row for row in map(json.loads, before.splitlines()) if "trial" in row]
    with pytest.warns(ReflexionWarning, match=r"kept as .*old\.jsonl\.original"):
        trials = list(wrapper(path).memory)
    assert Path("old.jsonl.original").read_bytes() == before and len(stored(path, "SELECT * FROM memory_trials")) == 4
    for trial, row in zip(trials, rows, strict=True):
        assert (trial.id, trial.parent, trial.started) == (row["id"], row["previous"], row.get("started"))
        assert trial == Trial(**trial_fields(row["trial"]))
    assert [each.name for each in Path.cwd().glob("*original*")] == ["old.jsonl.original"]
    assert len(MemoryStore(old_file(version, "other")).items()) == 1


@pytest.mark.filterwarnings("ignore:.*is now an SQLite store")
def test_an_old_file_that_is_cut_anywhere_opens_with_its_whole_records(tmp_path):
    whole = old_file().read_bytes()
    ends = [position for position, byte in enumerate(whole) if byte == ord("\n")]
    trial_ends = [end for end, line in zip(ends, whole.splitlines(), strict=True) if b'"trial"' in line]
    for size in {0, 5, 200, *(end + shift for end in ends[:5] for shift in (-1, 0, 1))}:
        (store := tmp_path / str(size)).write_bytes(whole[:size])
        assert len(wrapper(store).memory) == sum(end <= size for end in trial_ends)


@pytest.mark.filterwarnings("ignore:.*is now an SQLite store")
def test_threads_that_open_an_old_file_at_once_migrate_it_once():
    path = old_file()
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda _: len(wrapper(path).memory), range(6))) == {4}
    assert len(list(Path.cwd().glob("*original*"))) == 1


@pytest.mark.filterwarnings("ignore:.*is now an SQLite store")
def test_a_strategys_outside_memory_is_found_under_the_old_files_stream():
    class Outside(CountingAcross):
        def recall(self, opening, past):
            return past.stream

    path = old_file().resolve()
    assert wrapper(path, strategy=Outside()).reset()[1]["memory"].strip() == text_hash(str(path))


@pytest.mark.slow
def test_two_processes_lose_nothing_and_keep_one_note_on_each_trial(tmp_path):
    store = tmp_path / "memory.db"
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, store, name]) for name in "ab"]
    assert [writer.wait(120) for writer in writers] == [0, 0]
    assert len(stored(store, "SELECT id FROM memory_trials")) == 100
    assert MemoryStore(store).summary()["notes"]["ready"] >= 98


def test_a_wrapper_with_a_store_can_be_pickled():
    memories(env := wrapper("memory.db", strategy=["examples", "reflexion"]), "9")
    assert pickle.loads(pickle.dumps(env)).reset()[0] == env.reset()[0]


@pytest.mark.parametrize("as_an_object", [False, True])
def test_a_deep_copy_of_a_wrapper_reads_the_store_and_leaves_no_trace(as_an_object):
    store = MemoryStore("memory.db", review=False, holdout=1e-9) if as_an_object else "memory.db"
    memories(env := wrapper(store, strategy=["examples", "reflexion"]), "0")
    tables = ("trials", "entries", "counts", "store")
    before = [stored("memory.db", f"SELECT * FROM memory_{table}") for table in tables]
    branch = copy.deepcopy(env)
    assert all("Riddle 0." in each for each in memories(branch, "99"))
    branch.close()
    assert [stored("memory.db", f"SELECT * FROM memory_{table}") for table in tables] == before
    memories(env, "1")
    assert stored("memory.db", "SELECT passed FROM memory_trials") == [(1,), (1,)]


def test_each_call_without_an_env_is_a_chain_that_only_scope_run_carries_on(tmp_path):
    ask = functools.partial(
        reflect_and_retry, attempt=lambda prompt: prompt, max_trials=2, store=tmp_path / "memory.db"
    )
    ask("Same.", evaluator=lambda trial: Verdict(False), strategy=Counting())
    assert ask("Same.", evaluator=lambda trial: True, strategy=Counting()).answer == "Same."
    assert ask("Other.", evaluator=lambda trial: True, strategy=CountingAcross()).answer.count("after") == 3


def test_fresh_begins_the_chain_that_a_new_wrapper_goes_on_with(tmp_path):
    memories(env := wrapper(tmp_path / "memory.db"), "99")
    env.reset(options={"fresh": True})
    env.step("7")
    assert [trial.answer for trial in wrapper(tmp_path / "memory.db").memory] == ["7"]


def test_another_task_of_the_same_id_does_not_go_on_with_the_chain(tmp_path):
    memories(wrapper(tmp_path / "memory.db"), "9")
    assert memories(wrapper(tmp_path / "memory.db", GuessEnv(data={"t0": 7})), "9") == [""]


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
        wrapper(tmp_path / "memory.db", history=env.memory)


def served(task, model, strategy="playbook", store="memory.db"):
    settings = {"evaluator": lambda trial: False, "max_trials": 1, "store": store}
    return reflect_and_retry(task, str.strip, model=model, strategy=strategy, **settings).trials[0].memory


@pytest.mark.parametrize("as_an_object", [False, True])
@pytest.mark.parametrize("fault", [error(400, "flagged"), error(503, "busy"), error(401, "wrong key")])
def test_a_note_that_cannot_be_written_costs_no_request_its_answer(server, fault, as_an_object):
    model = Model("openai:m", base_url=server.url, max_retries=0)
    store = MemoryStore("memory.db", strategy="playbook", review=False) if as_an_object else "memory.db"
    server.respond = lambda request: fault
    served("First.", model, store=store)
    for number in range(4):
        with pytest.warns(ReflexionWarning, match="goes on without it"):
            assert served(f"Task {number}.", model, store=store) == ""
    server.respond = lambda request: "ADD: Be kind."
    assert "Be kind." in served("Next.", model, store=store)
    assert MemoryStore("memory.db").summary()["notes"]["ready"] == 5


def test_one_moderated_request_is_set_aside_and_blocks_nobody(server):
    def respond(request):
        return error(400, "flagged") if "<attempt>\nBAD" in request["messages"][0]["content"] else "ADD: Be kind."

    server.respond, model = respond, Model("openai:m", base_url=server.url, max_retries=0)
    with pytest.warns(ReflexionWarning, match="flagged"):
        shown = [served(task, model) for task in ("BAD", "a", "b", "c", "d", "e")]
    assert ["Be kind." in each for each in shown] == [False, False, True, True, True, True]
    assert len(MemoryStore("memory.db").items(state="set aside")) == 1 and len(server.requests) == 3 + 4


def test_a_store_without_any_model_leaves_its_notes_due():
    store = MemoryStore("memory.db", strategy="playbook")
    assert [served(task, None, "retry", store) for task in "ab"] == ["", ""]
    assert store.summary()["notes"]["due"] == 2


def test_calls_at_once_pay_for_each_note_once():
    model = ScriptedModel("KEEP")
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(lambda number: served(f"Task {number}.", model), range(100)))
    served("Last.", model)
    assert len(model.calls) == 100


@pytest.mark.filterwarnings("ignore:.*is now an SQLite store")
def test_a_lesson_whose_line_was_deleted_from_an_old_file_does_not_come_back():
    lines = (path := old_file()).read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if '"+ Lesson 42fe78."' not in line))
    model = ScriptedModel("KEEP")
    assert served("c", model, store=path) == "Your playbook, from earlier tasks:\n- Lesson 4e55e8.\n\n"
    assert not model.calls


def test_a_new_strategy_writes_notes_only_on_the_latest_trials(monkeypatch):
    monkeypatch.setattr("reflexion_gym.memory.store_link._MOST_NOTES_UNASKED", 3)
    model = ScriptedModel("KEEP")
    for number in range(8):
        served(f"Task {number}.", None, "examples")
    with pytest.warns(ReflexionWarning, match="latest 3 trials"):
        served("Next.", model)
    assert len(model.calls) == 3
