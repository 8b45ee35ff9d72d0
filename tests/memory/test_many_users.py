"""A seeded state machine: several users, two handles and every built-in strategy, and models that copy."""

import json
import os
import random
import re
from collections import Counter

import pytest

from reflexion_gym import MemoryStore, ScriptedModel, Verdict, reflect_and_retry
from reflexion_gym.memory import folds, past
from reflexion_gym.memory.note_writer import NoteWriter
from reflexion_gym.registry.strategies import strategy_factories
from reflexion_gym.strategies.optimiser import Optimiser
from reflexion_gym.strategies.resolving import strategies_of
from tests.memory.conftest import everything_in

SECRET = re.compile(r"zq\d{4}")
USERS = ("kim", "lee", "max", None)
MORE_SEEDS = int(os.environ.get("MORE_SEEDS", "0"))  # for a longer search by hand


def every_strategy():
    found = [each for name in sorted(set(strategy_factories()) - {"gepa"}) for each in strategies_of(name)]
    return list({each.name: each for each in found if not isinstance(each, Optimiser)}.values())


def secrets_in(value):
    return set(SECRET.findall(str(value)))


class Machine:
    """Each task, answer and comment has a word of its own, and the machine knows who may see which."""

    def __init__(self, location, seed, review):
        self.draw, self.review, self.seen = random.Random(seed), review, Counter()
        settings = {"strategy": every_strategy(), "model": ScriptedModel(self.leaky_model)}
        self.handles = [MemoryStore(location, review=review, **settings), MemoryStore(location, **settings)]
        self.author, self.approved, self.forgotten = {}, set(), set()
        self.under_way, self.trials = [], {}  # with their users
        self.writing_for = None

    @property
    def store(self):
        return self.draw.choice(self.handles)

    def secret(self, person):
        self.author[word := f"zq{len(self.author):04}"] = person
        return word

    def check_shown(self, text, person):
        for word in secrets_in(text):
            assert word not in self.forgotten
            assert self.author[word] == person or word in self.approved or not self.review
            self.seen["own" if self.author[word] == person else "another's"] += 1

    def leaky_model(self, messages):
        self.check_shown(messages, self.writing_for)
        self.seen["prompts"] += 1
        words = sorted(secrets_in(messages))
        lesson = " ".join(["Mind", *self.draw.sample(words, min(3, len(words)))])
        return f"{self.draw.choice(['ADD', 'ADD', 'EDIT 1'])}: {lesson}\nRule: {lesson}"

    def new_request(self):
        user = self.draw.choice(USERS)
        person = user or object()  # No stranger is the same as another.
        return user, person, self.draw.choice(["Help me.", f"Help me with {self.secret(person)}."])

    def answer_to(self, memory, person):
        self.check_shown(memory, person)
        words = sorted(secrets_in(memory))
        return " ".join([self.secret(person), *self.draw.sample(words, min(self.draw.randrange(3), len(words)))])

    def recall(self):
        user, person, task = self.new_request()
        recalled = self.store.recall(task, user=user)
        self.under_way.append((recalled, person, self.answer_to(recalled.text, person)))

    def record(self):
        if self.under_way:
            recalled, person, answer = self.under_way.pop(self.draw.randrange(len(self.under_way)))
            trial_id = self.store.record(recalled, answer)
            if secrets_in(answer.split()[0]).isdisjoint(self.forgotten):
                self.trials[trial_id] = person, answer
                self.feedback(trial_id)

    def request(self):
        self.recall()
        self.record()

    def feedback(self, trial_id=None):
        if self.trials:
            person, answer = self.trials[trial_id := trial_id or self.draw.choice(list(self.trials))]
            comment = f"{self.secret(person)}, {self.draw.choice(['', answer])}"
            self.store.feedback(trial_id, self.draw.random() < 0.6, comment)

    def request_with_a_retry(self):
        user, person, task = self.new_request()
        self.write_notes()

        def attempt(prompt):
            return self.answer_to(prompt, person)

        def judge(trial):
            self.trials[trial.id] = person, trial.answer
            return Verdict(trial.number == 2, None, self.secret(person))

        def reflect(trial):
            self.check_shown(trial, person)
            return f"Not {trial.answer}"

        reflect_and_retry(task, attempt, evaluator=judge, reflector=reflect, store=self.store, user=user)

    def write_notes(self):
        assert not self.store.write_notes().failed

    def approve(self):
        for item in self.draw.sample(pending := self.store.items(state="pending"), min(2, len(pending))):
            self.approved |= secrets_in(item.text)
            self.store.approve(item.id)

    def look(self):
        user = self.draw.choice(USERS)
        self.check_shown(self.store.items(user=user), user)

    def forget(self):
        user, before = self.draw.choice(USERS[:-1]), self.rows()
        theirs = {word for word, person in self.author.items() if person == user}
        self.store.forget(user=user)
        self.forgotten |= theirs
        self.trials = {key: value for key, value in self.trials.items() if value[0] != user}
        after = self.rows()
        assert after.keys() == self.trials.keys()
        for trial_id, texts in after.items():
            # Only copies of the forgotten words may go, and a run of words that was copied with them.
            for old, new in zip(before[trial_id], texts, strict=True):
                own = {word for word in secrets_in(old) if self.author[word] == self.trials[trial_id][0]}
                assert new == old or ("[deleted]" in new and self.is_a_copy(old, before, after)), (old, new)
                assert old.split()[:1] == new.split()[:1] or not own
                self.seen["struck"] += new != old
        self.seen["forgotten"] += len(before) - len(after)
        left = everything_in(self.store)
        assert not (found := self.forgotten & secrets_in(left)), re.findall(rf".{{0,150}}{min(found)}.{{0,50}}", left)[
            :6
        ]

    def is_a_copy(self, text, before, after):
        """Returns whether it has a word of the forgotten user, who may have repeated it from someone else."""
        gone = self.forgotten | secrets_in([texts for trial_id, texts in before.items() if trial_id not in after])
        return bool(gone & secrets_in(text))

    def rows(self):
        """Returns each trial's task, answer and comment."""
        with self.handles[0]._database.reading() as db:
            rows = [(row, json.loads(row.body)) for row in db.all("SELECT * FROM memory_trials")]
        return {
            row.id: (body["observation"], body["steps"][0]["action"], json.loads(row.verdict)["feedback"])
            for row, body in rows
        }

    def run(self, steps):
        weights = {self.request: 8, self.recall: 1, self.record: 1, self.feedback: 1, self.request_with_a_retry: 1}
        weights |= {self.write_notes: 3, self.approve: 3, self.look: 1, self.forget: 1}
        for step in self.draw.choices(list(weights), list(weights.values()), k=steps):
            step()
        self.forget()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(recalls nothing|could not read a reply)")
@pytest.mark.parametrize("seed", range(1 + MORE_SEEDS))
@pytest.mark.parametrize("review", [True, False])
def test_no_text_crosses_before_approval_and_a_forgotten_user_leaves_none(location, seed, review, monkeypatch):
    monkeypatch.setattr(past, "_WORTH_SAVING", 1)
    monkeypatch.setattr(folds, "MILESTONE", 3)
    machine, write_one = Machine(location, seed, review), NoteWriter._write_one

    def noting_whose(writer, entry):
        machine.writing_for = machine.trials[entry.trial][0]
        return write_one(writer, entry)

    monkeypatch.setattr(NoteWriter, "_write_one", noting_whose)
    machine.run(steps=100 if location.endswith(".db") else 30)
    assert all(machine.seen[each] for each in ("own", "another's", "prompts", "forgotten")), machine.seen
