"""A holdout that cannot flatter."""

import json
import random

import pytest

from benchmarks.memory_evidence import NULLS, first_claim
from reflexion_gym import MemoryStore
from reflexion_gym.memory.evidence import Group, Stratum, compared
from tests.memory.conftest import told
from tests.memory.test_store import shared


def test_a_seeded_draw_is_the_same_in_every_store_and_always_for_one_user(new_location):
    stores = [MemoryStore(new_location(), holdout=0.4, seed=3) for _ in range(2)]
    first, second = ([store.recall("Task.").held_out for _ in range(50)] for store in stores)
    assert first == second and 10 < sum(first) < 30
    first, second = ([stores[0].recall(task, user=f"u{n}").held_out for n in range(50)] for task in "ab")
    assert first == second and 10 < sum(first) < 30
    assert (
        stores[0].summary()["held_out"]["missing_feedback"]
        == 2 * sum(first) + stores[1].summary()["held_out"]["requests"]
    )


@pytest.mark.parametrize("has_users", [False, True])
def test_a_real_gain_shows_though_some_feedback_is_missing(has_users):
    told(shared("memory.db"), "Task.", True)
    store = MemoryStore("memory.db", holdout=0.4, strategy="history")
    for number in range(120):
        recalled = store.recall("Task.", user=f"u{number}" if has_users else None)
        trial_id = store.record(recalled, f"Answer {number}.")
        assert bool(recalled.text) != recalled.held_out
        assert number > 38 or "too early" in store.summary()["finding"]
        if number % 10:
            store.feedback(trial_id, not recalled.held_out or number % 7 == 0)
    summary = store.summary()
    assert summary["helps"] and summary["interval"][0] < summary["difference"] < summary["interval"][1]
    assert summary["with_memory"]["missing_feedback"] + summary["held_out"]["missing_feedback"] == 12
    assert "The memory helps" in str(summary) and json.dumps(summary)
    assert "No request was held out" in store.summary(namespace="other")["finding"]
    store.forget(user="u1")
    assert store.summary()["interval"] == pytest.approx(summary["interval"])


def test_crashes_on_hard_requests_are_no_gain():
    store, draw = MemoryStore("memory.db", holdout=0.5, strategy="retry"), random.Random(0)
    for _ in range(200):
        recalled, is_hard = store.recall("Task."), draw.random() < 0.5
        if recalled.held_out or not is_hard:
            store.feedback(store.record(recalled, "An answer."), not is_hard)
    summary = store.summary()
    assert summary["difference"] > 0.4 and not summary["helps"] and "could explain" in summary["finding"]
    assert summary["with_memory"]["requests"] + summary["held_out"]["requests"] == 200


def test_two_busy_users_are_no_evidence(location):
    store = MemoryStore(location, holdout=0.5, strategy="retry")
    users = {store.recall("Task.", user=f"u{number}").held_out: f"u{number}" for number in range(8)}
    for _ in range(25):
        for held_out, user in users.items():
            told(store, "Task.", not held_out, user=user)
    assert "20 users" in store.summary()["finding"] and store.summary()["interval"] is None


def test_counts_that_missed_the_crashes_are_no_evidence():
    groups = Group(700, 700, 580), Group(1000, 1000, 600)
    assert compared([Stratum(0.5, groups, groups)])["helps"]
    summary = compared([Stratum(0.5, groups, groups, is_whole=False)])
    assert not summary["helps"] and "no evidence" in summary["finding"]


@pytest.mark.slow
@pytest.mark.parametrize("name", NULLS)
def test_a_worthless_memory_is_rarely_claimed_to_help_however_often_one_looks(name):
    assert sum(first_claim(NULLS[name], seed, 0.3, 1000) is not None for seed in range(60)) <= 3
