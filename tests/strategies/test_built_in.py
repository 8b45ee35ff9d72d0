import itertools
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym import FunctionEnv, ReflexionWrapper, ScriptedModel, Strategy
from reflexion_gym.plumbing.search.incremental_bm25 import GrowingIndex, ranked
from reflexion_gym.strategies import Examples, Placebo, Playbook
from reflexion_gym.testing import check_strategy
from tests.conftest import cli
from tests.toys import GuessEnv, run_guess

NAMES = ["placebo", "all-attempts", "examples", "random-examples", "playbook"]
QUESTIONS = ["my card is lost", "what is the exchange rate", "my card is late", "rate of exchange today", "card lost"]


def memories(env, *actions):
    return [(env.reset()[1]["memory"], env.step(action))[0] for action in actions]


def questions():
    rows = [{"id": number, "question": text} for number, text in enumerate(QUESTIONS)]
    return FunctionEnv(data=rows, check=lambda row, answer: answer != "wrong")


def playbooks(*replies, **settings):
    """The lessons that each task is shown, after one reply each."""
    env = GuessEnv(tasks=len(replies) + 1)
    env = ReflexionWrapper(env, strategy=Playbook(**settings), model=ScriptedModel(list(replies)), max_trials=1)
    return [memory.strip().split("\n- ")[1:] for memory in memories(env, *"9" * (len(replies) + 1))]


def test_each_is_listed_and_passes_the_check():
    listed = cli("list").stdout
    for name in [*NAMES, "reflexion", "last-attempt"]:
        assert name in listed
        check_strategy(name)


@pytest.mark.parametrize("repeats", [3, 12, 40])
def test_a_placebo_is_as_long_as_the_reflection_and_says_nothing_of_it(repeats):
    real, placebo = (
        memories(ReflexionWrapper(GuessEnv(), lambda trial: "Say zero, not nine. " * repeats, strategy=name), "9", "9")
        for name in ("reflexion", "placebo")
    )
    assert abs(len(real[1]) - len(placebo[1])) < 12
    assert (real[1].split("\n")[0], "zero" in placebo[1]) == (placebo[1].split("\n")[0], False)


def test_a_placebo_of_a_given_length_needs_no_reflector():
    memory = memories(ReflexionWrapper(GuessEnv(), strategy=Placebo(characters=100)), "9", "9")[1]
    assert 88 <= len(memory.split("\n")[1]) <= 102


def test_all_attempts_shows_each_answer_with_its_verdict_and_only_for_its_task():
    shown = memories(ReflexionWrapper(GuessEnv(), strategy="all-attempts", window=1), "7", "8", "0", "1")
    assert "Attempt 1:\n> 7\nResult: " in shown[2]
    assert "Attempt 2:\n> 8\nResult: " in shown[2]
    assert shown[3] == ""


def test_examples_are_the_closest_that_passed_with_the_closest_last():
    env = ReflexionWrapper(questions(), strategy=Examples(count=2), max_trials=1)
    shown = memories(env, "lost", "rate", "late", "wrong", "lost")
    assert shown[0] == ""
    assert shown[4].split("\n\n")[1:3] == ["my card is late\n> late", "my card is lost\n> lost"]
    assert shown[3].split("\n\n")[2] == "what is the exchange rate\n> rate"


def test_random_examples_passed_too_and_are_spread():
    env = ReflexionWrapper(GuessEnv(tasks=80), strategy=Examples(count=1, random=True), max_trials=1)
    shown = memories(env, *"1" * 80)[2:]
    drawn = [int(memory.partition("Riddle ")[2].partition(".")[0]) for memory in shown]
    assert {number % 4 for number in drawn} == {1}
    assert len(set(drawn)) > 8


@given(st.lists(st.lists(st.sampled_from(["card", "rate", "lost", "fee"])).map(" ".join), max_size=40), st.data())
def test_a_ranking_does_not_depend_on_later_texts_or_on_where_they_are_kept(texts, data):
    def index(part):
        built = GrowingIndex()
        for text in part:
            built.add(text)
        return built

    end = data.draw(st.integers(0, len(texts)))
    cut = data.draw(st.integers(0, end))
    expected = list(ranked("lost card", [(index(texts[:end]), end)]))
    assert sorted(expected) == list(range(end))
    assert list(ranked("lost card", [(index(texts), cut), (index(texts[cut:]), end - cut)])) == expected


def test_a_playbook_changes_one_lesson_at_a_time():
    replies = ["ADD: One.", "Sure!\n**ADD:** Two.\nADD: Three.", "EDIT 1: First.", "KEEP", "REMOVE 9", "Remove 2."]
    assert playbooks(*replies, "Here is a new playbook:\n1. Other.")[1:] == [
        ["One."],
        ["One.", "Two."],
        *[["First.", "Two."]] * 3,
        *[["First."]] * 2,
    ]


def test_a_playbook_stays_within_its_bound():
    draw = random.Random(0)
    verbs = [
        draw.choice(["ADD", "ADD", f"EDIT {draw.randrange(7)}", f"REMOVE {draw.randrange(7)}"]) for _ in range(200)
    ]
    replies = [f"{verb}: {draw.random()}{draw.choice(['x', ' y']) * draw.randrange(60)}" for verb in verbs]
    books = playbooks(*replies, max_lessons=5, max_characters=40)
    assert max(map(len, books)) == 5
    assert max(len(lesson) for book in books for lesson in book) == 40
    assert max(len(set(new) ^ set(old)) for old, new in itertools.pairwise(books)) == 2


@pytest.mark.parametrize("strategy", ["examples", "playbook"])
def test_each_item_of_a_memory_names_the_trial_that_it_came_from(tmp_path, strategy):
    def model(messages):
        return f"ADD: On {re.findall(r'Riddle [0-9]', messages[0]['content'])[-1]}."

    options = {"agent": lambda observation, info: info["task_id"][1], "model": model, "max_trials": 1}
    trials = run_guess(tmp_path, arms=[strategy], **options).trials
    openings = {trial.id: trial.observation for trial in trials}
    (recall,) = trials[-1].recalls
    assert len(recall.items) == 3
    assert all(openings[origin] in item.text for item in recall.items for origin in item.origins)


def test_a_fold_reads_each_trial_of_a_stream_once(tmp_path):
    read = []

    def with_task(tasks, trial):
        read.append(trial.id)
        return (*tasks, trial.task_id)

    class Listing(Strategy):
        scope, uses_model = "run", False

        def recall(self, opening, past):
            tasks = past.fold(with_task, ())
            assert tasks == tuple(trial.task_id for trial in past)
            return " ".join(tasks)

    run = run_guess(tmp_path, arms=[Listing()], max_trials=1, batch=3, env_args={"tasks": 10})
    assert (len(run.trials), len(read), len(set(read))) == (10, 9, 9)
