"""A deletion is whole, and harms nothing else."""

import contextlib
import re
import shutil
import sqlite3
import subprocess
import sys

import pytest

from reflexion_gym import ConfigError, MemoryStore, ReflexionWarning, ScriptedModel, ServiceError, Step, Trial
from reflexion_gym.core.trial import Branch
from reflexion_gym.memory import database
from tests.conftest import ROOT
from tests.memory.conftest import everything_in, texts, told
from tests.memory.test_store import STOCK_ANSWERS, shared

KIM = "I am Kim Quigley of 12 Elm Street, kim@example.invalid, and my card is 4111 1111 1111 1111."
OF_KIM = re.compile("Quigley|Elm|kim@|4111")


def test_a_forgotten_user_is_gone_from_answers_and_feedback_in_every_namespace(location):
    store = shared(location, strategy=["examples", "history"], holdout=1e-9)
    for namespace in ("default", "other"):
        told(store, KIM, True, user="kim-17", namespace=namespace)
    told(store, "Who am I?", False, "I am not Kim Quigley!", "Hello Kim Quigley at 12 Elm Street.", user="lee")
    told(store, "Whom do I ask?", False, "Ask kim@example.invalid next time.", user="max")
    unjudged = store.record(store.recall("Which card?", user="ann"), "It is 4111 1111 1111 1111.")
    assert store.forget(user="kim-17") == 2
    store.feedback(unjudged, False, "4111 1111 1111 1111 is not mine.")
    left = everything_in(store)
    assert not OF_KIM.search(left) and "kim-17" not in left and store._named("kim-17") not in left
    assert "Ask [deleted] next time." in store.recall("Whom?").text and "[deleted] is not mine." in left
    assert store.summary()["with_memory"]["requests"] == 6


@pytest.mark.parametrize("review", [None, False])
def test_what_another_user_wrote_too_stays_theirs(location, review):
    store, complaint = MemoryStore(location, review=review), "My parcel has not come and it shows error E-40312"
    for user in ("kim", "lee", "lee"):
        told(store, complaint, False, "That is not what I asked for at all.", f"Sorry, {user}.", user=user)
    told(store, complaint, True, answer="Try again.", user="lee")
    told(store, "Any news?", True, "E-40312 is gone.", "You wrote that it shows error E-40312.", user="lee")
    before = texts(store, user="lee")
    store.forget(user="kim")
    assert texts(store, user="lee") == before and "[deleted]" not in everything_in(store)


def test_stock_answers_outlast_the_user_who_got_them_first(location):
    store = shared(location)
    for number in range(15):
        told(store, f"Request {number}", True, answer=STOCK_ANSWERS[number % 3], user=f"u{max(number, 2)}")
    before = texts(store)
    assert store.forget(user="u2") == 3 and texts(store) == before[3:]


def test_a_secret_is_no_stock_answer_because_one_other_user_liked_it_often(location):
    store = shared(location)
    told(store, "What is my door code?", True, answer="It is 48213.", user="kim")
    for number in range(4):
        told(store, f"Any code, {number}?", True, answer="It is 48213.", user="lee")
    store.forget(user="kim")
    assert "48213" not in everything_in(store) and not store.items()


def test_no_note_is_written_from_a_passed_answer_with_text_struck_out():
    store = shared("memory.db", strategy=["examples", "playbook"], model=(model := ScriptedModel("KEEP")))
    told(store, KIM, True, user="kim")
    told(store, "Who am I?", True, answer="You are kim@example.invalid.", user="lee")
    told(store, "And I?", False, user="max")
    store.forget(user="kim")
    assert store.write_notes().due == 0 and len(model.calls) == 1 and "[deleted]" not in str(model.calls)


def test_a_deletion_reaches_the_branches_of_a_trial():
    store = shared("memory.db")
    kims = told(store, KIM, True)
    recalled, copy = store.recall("Who am I?"), Step("Try kim@example.invalid.", "", "No.")
    trial = Trial("t", 1, "", recalled.task, branches=(Branch(0, 0, (copy,)),), id=recalled.trial_id)
    store._add(trial, recalled.recalls, store._circumstances(recalled))
    store.delete(kims)
    assert "Try [deleted]." in everything_in(store) and not OF_KIM.search(everything_in(store))


def test_feedback_that_was_replaced_is_struck_out_of_its_copies(location):
    store = shared(location, strategy="history")
    kims = told(store, "Call me.", False, "My number is 555-0100.", user="kim")
    told(store, "Whom?", True, answer="Ring 555-0100.", user="lee")
    store.feedback(kims, True)
    store.forget(user="kim")
    assert "555-0100" not in everything_in(store)


@pytest.mark.parametrize("which", [{"namespace": "ACME"}, {"user": "kim"}, {"namespace": "ACME", "user": "kim"}])
def test_a_request_under_way_does_not_bring_back_what_was_forgotten(location, which):
    store = MemoryStore(location)
    under_way, anothers = store.recall(KIM, namespace="ACME", user="kim"), store.recall("Hello.", user="lee")
    MemoryStore(location).forget(**which)
    with pytest.raises(ConfigError, match="may have been deleted"):
        store.feedback(store.record(under_way, "Noted."), True)
    store.record(anothers, "Hello.")
    assert store.namespaces() == ["default"] and not re.search("Quigley|ACME", everything_in(store))
    told(store, "I am back.", True, namespace="ACME", user="kim")
    assert len(store.items(namespace="ACME", user="kim")) == 1


def test_recording_again_does_not_bring_a_deleted_trial_back(location):
    recalled = (store := MemoryStore(location)).recall(KIM)
    store.delete(store.record(recalled, "Noted."))
    store.record(recalled, "Noted.")
    assert not OF_KIM.search(everything_in(store))


@pytest.mark.parametrize("finisher", ["the same call", "opening"])
def test_an_erasure_that_failed_is_finished_later(monkeypatch, finisher):
    store = MemoryStore("memory.db")
    kims = told(store, KIM, True, user="kim")

    def full_disk(db, patience):
        raise ServiceError("database or disk is full")

    with monkeypatch.context() as patched:
        patched.setattr(database, "_write_anew", full_disk)
        for _ in range(2):
            with pytest.raises(ServiceError, match="may still be in the file"):
                store.delete(kims)
        with pytest.warns(ReflexionWarning, match="may still be in the file"):
            assert not MemoryStore("memory.db").recall(KIM, user="kim").text
    assert OF_KIM.search(everything_in(store))
    store.delete(kims) if finisher == "the same call" else MemoryStore("memory.db")
    assert not OF_KIM.search(everything_in(store))


DELETER = """
import resource, signal, sys
from reflexion_gym import MemoryStore, ServiceError
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
store, (_, most) = MemoryStore("memory.db"), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, most))
try:
    store.delete(sys.argv[1])
except ServiceError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
store.delete(sys.argv[1])
"""


@pytest.mark.slow
def test_a_deletion_for_which_there_is_really_no_room_can_be_tried_again():
    with MemoryStore("memory.db") as store:
        kims = told(store, KIM, True, user="kim")
        told(store, "Read this.", True, answer="A long answer. " * 50_000, user="lee")
    said = subprocess.run([sys.executable, "-c", DELETER, kims], check=True, capture_output=True, text=True).stdout
    assert "may still be in the file" in said and not OF_KIM.search(everything_in(store))


def test_an_example_that_version_0_1_damaged_is_never_shown(tmp_path):
    path = shutil.copy(ROOT / "tests/released/format-4/memory.db", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        damage = "body = replace(body, 'answer on 2', '[deleted]'), scrubbed = 1"
        assert connection.execute(f"UPDATE memory_trials SET {damage} WHERE body LIKE '%answer on 2%'").rowcount == 1
    store = shared(path, strategy=["examples", "history", "playbook"])
    shown = store.recall("Ask about parcel 2").text
    assert "[deleted]" not in shown + str(store.items()) and "answer on 4" in shown and "Lesson 896e1d." in shown
