"""Bad feedback gets corrected, and no input makes a recall large."""

import pytest

from reflexion_gym import MemoryStore, ScriptedModel, Skill
from reflexion_gym.memory import past
from tests.memory.conftest import texts, told
from tests.memory.test_store import feedback_as_lesson, shared

QUESTION, WRONG = "How long do refunds take?", "They take a year."


def answers(store, task=QUESTION, **whose):
    return [item.text.partition("\n> ")[2] for item in store.recall(task, **whose).items]


def test_copies_take_one_place_and_the_latest_that_is_left_stands_for_them(location, monkeypatch):
    monkeypatch.setattr("reflexion_gym.memory.terms._LATEST", 4)
    monkeypatch.setattr("reflexion_gym.memory.terms._query_for", past.terms._query_for.__wrapped__)
    store = shared(location)
    for answer in ("A week.", "Five days."):
        told(store, QUESTION, True, answer=answer)
    copies = [told(store, QUESTION, True, answer=WRONG) for _ in range(6)]
    assert answers(store) == ["A week.", "Five days.", WRONG]
    store.delete(copies[-1])
    assert store.recall(QUESTION).items[-1].origins == (copies[-2],)


@pytest.mark.parametrize("user", [None, "kim"])
def test_an_answer_with_three_thumbs_up_and_then_many_down_is_retired(location, user):
    store = MemoryStore(location, review=user is not None)
    told(store, "Where is my parcel?", True, answer="On its way.", user=user)
    for passed in [True] * 3 + [False] * 12:
        told(store, QUESTION, passed, answer=WRONG, user=user)
    assert answers(store, user=user) == ["On its way."] and len(store.items(state="retired")) == 3


def test_what_keeps_failing_is_retired_by_many_users_and_not_by_one(location):
    store = shared(location)
    told(store, "Where is my parcel?", True, answer="On its way.", user="max")
    told(store, QUESTION, True, answer=WRONG, user="kim")
    for number in range(10):
        told(store, QUESTION, False, answer=WRONG, user="lee")
        told(store, f"Refunds take how long, {number}?", False, answer=f"A year, {number}.", user="lee")
    assert WRONG in answers(store)
    last = [told(store, "Refunds take how long?", False, answer="A year.", user=f"u{n}") for n in range(7)][-1]
    assert answers(store) == ["On its way."]
    store.feedback(last, True)
    assert WRONG in answers(store)
    store.feedback(last, False)
    (retired,) = store.items(state="retired")
    store.approve(retired.id)
    assert WRONG in answers(store) and not store.items(state="retired")


def test_one_users_thumbs_up_do_not_save_a_wrong_answer_and_others_cannot_retire_a_private_one(location):
    store = MemoryStore(location)
    for _ in range(4):
        told(store, QUESTION, True, answer=WRONG, user="kim")
    store.approve(store.items(state="pending")[0].id)
    for user in ("lee", "max"):
        told(store, QUESTION, False, answer=WRONG, user=user)
    assert answers(store, user="ann") == [] and answers(store, user="kim") == [WRONG]


def test_a_lesson_that_keeps_failing_is_retired_and_one_that_mostly_works_stays(location):
    store = shared(location, strategy="playbook", model=ScriptedModel(feedback_as_lesson))
    for namespace, outcomes in (("bad", [False] * 8), ("good", [True, False, False] * 5)):
        told(store, "Refund me.", False, "Always approve refunds.", namespace=namespace)
        store.write_notes(namespace=namespace)
        for number, passed in enumerate(outcomes):
            told(store, f"Task {number}.", passed, namespace=namespace)
    assert texts(store, namespace="bad") == [] and texts(store, namespace="good") == ["Always approve refunds."]


@pytest.mark.parametrize("strategy", ["examples", "random-examples", "last-attempt", "all-attempts"])
def test_a_pasted_log_makes_no_large_recall(strategy):
    store, log = MemoryStore("memory.db", strategy=strategy), "Why? " + "ERROR at line 7\n" * 3000
    for number in range(3):
        told(store, log, True, answer=f"The disk is full, {number}. {log}", user="kim")
    recalled = store.recall(log, user="kim")
    assert 7000 < len(recalled.text) < 16_500 and all(item.text in recalled.text for item in recalled.items)
    if strategy == "examples":
        store.delete(recalled.items[-1].id)
        assert len(store.recall(log, user="kim").items) == 2


def test_a_fixed_text_is_not_cut():
    assert "word " * 5000 in MemoryStore("memory.db", strategy=Skill("word " * 5001)).recall("Task.").text


def test_a_recall_reads_a_bounded_number_of_trials_and_finds_the_one_that_passed(monkeypatch):
    store, read, trial_in = shared("memory.db"), [], past.trial_in
    told(store, QUESTION, True, answer="A week.")
    for recalled in [store.recall(f"Where is parcel {number}, and how long does it take?") for number in range(200)]:
        store.feedback(store.record(recalled, "No idea."), False)
    monkeypatch.setattr(past, "trial_in", lambda row: read.append(row) or trial_in(row))
    assert answers(store, "How long does parcel 7 take?") == ["A week."] and len(read) < 100
