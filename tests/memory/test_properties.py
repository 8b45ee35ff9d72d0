"""The store's promises under any order of calls, and under kills."""

import json
import random
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from reflexion_gym import MemoryStore, Model, ScriptedModel
from reflexion_gym.memory import folds, past
from tests.memory.conftest import everything_in
from tests.programs.helpers import soon

SECRET = re.compile(r"[tf]x\d{4}")
NAMESPACES = st.sampled_from(["a", "b"])


def leaky(messages):
    """Copies whatever it can from its prompt into a lesson."""
    prompt = messages[0]["content"]
    found = SECRET.findall(prompt)
    verb = "EDIT 1" if len(found) % 3 == 0 and "It is empty" not in prompt else "ADD"
    return f"{verb}: Mind {' '.join(dict.fromkeys(found[:1] + found[-2:]))}"


@pytest.mark.slow
def test_deleted_text_is_in_no_recall_and_no_file(new_location, monkeypatch):
    monkeypatch.setattr(past, "_WORTH_SAVING", 1)
    monkeypatch.setattr(folds, "MILESTONE", 3)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            location, strategy = new_location(), ["playbook", "examples", "history"]
            self.stores = [
                MemoryStore(location, strategy=strategy, model=ScriptedModel(leaky), review=False) for _ in range(2)
            ]
            self.open, self.trials, self.home, self.deleted, self.lessons = [], {}, {}, set(), set()

        def secret(self, kind, namespace):
            self.home[word := f"{kind}x{len(self.home):04}"] = namespace
            return word

        def check(self):
            for namespace in "ab":
                recalled = self.stores[1].recall("Help with this", namespace=namespace)
                seen = set(SECRET.findall(recalled.text))
                assert not seen & self.deleted and all(self.home[word] == namespace for word in seen)
                assert not self.lessons & {item.id for item in recalled.items}
            assert not self.deleted & set(SECRET.findall(everything_in(self.stores[0])))

        @rule(namespace=NAMESPACES)
        def recall(self, namespace):
            self.open.append(self.stores[1].recall(f"Help with {self.secret('t', namespace)}", namespace=namespace))

        @precondition(lambda self: self.open)
        @rule(copies=st.booleans())
        def record(self, copies):
            recalled = self.open.pop(0)
            answer = " ".join(["Well", *SECRET.findall(recalled.text) * copies])
            self.trials[self.stores[1].record(recalled, answer)] = recalled.namespace, {SECRET.search(recalled.task)[0]}
            self.check()

        @rule(namespace=NAMESPACES, copies=st.booleans(), passed=st.booleans())
        def whole_request(self, namespace, copies, passed):
            self.recall(namespace)
            self.record(copies)
            self.feedback(-1, passed)
            self.write_notes()

        @precondition(lambda self: self.trials)
        @rule(place=st.integers(0, 99), passed=st.booleans())
        def feedback(self, place, passed):
            trial_id = list(self.trials)[place % len(self.trials)]
            namespace, words = self.trials[trial_id]
            word = self.secret("f", namespace)
            self.stores[0].feedback(trial_id, passed, f"It was {word}")
            words.add(word)

        @rule()
        def write_notes(self):
            assert self.stores[0].write_notes().due == 0
            self.check()

        @precondition(lambda self: self.trials)
        @rule(place=st.integers(0, 99))
        def delete_a_trial(self, place):
            trial_id = list(self.trials)[place % len(self.trials)]
            self.stores[0].delete(trial_id)
            self.deleted |= self.trials.pop(trial_id)[1]
            self.check()

        @rule(namespace=NAMESPACES)
        def delete_a_lesson(self, namespace):
            for item in [each for each in self.stores[0].items(namespace=namespace) if each.text.startswith("Mind")][
                :1
            ]:
                self.stores[0].delete(item.id)
                self.lessons.add(item.id)
            self.check()

        @precondition(lambda self: len(self.trials) > 5)
        @rule(namespace=NAMESPACES)
        def forget(self, namespace):
            self.stores[0].forget(namespace=namespace)
            for recalled in [each for each in self.open if each.namespace == namespace]:
                self.stores[1].record(recalled, recalled.text)
                self.deleted.add(SECRET.search(recalled.task)[0])
                self.open.remove(recalled)
            for trial_id in [each for each, (home, _) in self.trials.items() if home == namespace]:
                self.deleted |= self.trials.pop(trial_id)[1]
            self.check()

        def teardown(self):
            for store in self.stores:
                store.close()

    examples = 12 if new_location().endswith(".db") else 3
    phases = [Phase.generate]  # Shrinking takes minutes, since each step writes to a database.
    run_state_machine_as_test(Machine, settings=settings(max_examples=examples, stateful_step_count=40, phases=phases))


WORKER = """
import itertools, os, sys, threading
from reflexion_gym import MemoryStore, Model
from reflexion_gym.memory import note_writer

note_writer.CLAIM_SECONDS = 8
location, url, name = sys.argv[1:]
store = MemoryStore(location, strategy="playbook", model=Model("openai:" + name, base_url=url), holdout=0.1)
log = os.open(name + ".log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def work(thread):
    for number in itertools.count():
        trial_id = store.record(store.recall(f"job {name}/{thread}/{number}", namespace=str(thread % 3)), "Done.")
        os.write(log, f"recorded {trial_id}\\n".encode())
        store.feedback(trial_id, False, "No.")
        os.write(log, f"judged {trial_id}\\n".encode())
        assert not store.write_notes(limit=1).failed
        if os.path.exists("enough"):
            return

threading.excepthook = lambda failure: (print(repr(failure.exc_value), flush=True), os._exit(7))
for thread in range(16):
    threading.Thread(target=work, args=[thread]).start()
"""


@pytest.mark.slow
def test_four_processes_of_16_threads_lose_nothing_while_they_are_killed(location, server):
    server.respond = lambda request: "KEEP"
    draw, names, killed = random.Random(0), (f"p{number}" for number in range(99)), set()

    def start():
        name = next(names)
        return name, subprocess.Popen([sys.executable, "-c", WORKER, location, server.url, name])

    running = [start() for _ in range(4)]
    try:
        for _ in range(4 if location.endswith(".db") else 1):
            name, process = running.pop(draw.randrange(4))
            soon(lambda name=name: sum(each["model"] == name for each in list(server.requests)) >= 10, 180)
            time.sleep(draw.random() / 2)
            assert process.poll() is None
            process.kill()
            process.wait()
            killed.add(name)
            running.append(start())
        Path("enough").touch()
        assert [process.wait(180) for _, process in running] == [0] * 4
    finally:
        for _, process in running:
            process.kill()
    store = MemoryStore(location, model=Model("openai:last", base_url=server.url))
    soon(lambda: store.write_notes().due == 0)
    with store._database.reading() as db:
        stored = dict(map(tuple, db.all("SELECT id, passed FROM memory_trials")))
    acknowledged = [line.split() for log in Path().glob("*.log") for line in log.read_text().splitlines()]
    assert all(trial_id in stored and (what == "recorded" or stored[trial_id] == 0) for what, trial_id in acknowledged)
    writers = {}
    for request in server.requests:
        writers.setdefault(re.findall(r"job \S+", request["messages"][0]["content"])[-1], []).append(request["model"])
    assert all(set(paid[:-1]) <= killed and len(set(paid)) == len(paid) for paid in writers.values())
    summary = store.summary()
    assert len(writers) == summary["notes"]["ready"] == Counter(stored.values())[0] >= 64, json.dumps(summary)
    groups = summary["with_memory"], summary["held_out"]
    assert sum(each["requests"] - each["missing_feedback"] for each in groups) == len(writers)
    assert 0 <= sum(each["requests"] for each in groups) - len(stored) <= 16 * len(killed)  # killed before `record`
