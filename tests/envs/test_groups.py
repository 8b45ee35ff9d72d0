"""Which tasks belong together, and when a score has passed."""

import random

import pytest

from reflexion_gym.core.errors import ConfigError, DataError
from reflexion_gym.envs import FunctionEnv, Outcome, TaskEnv
from reflexion_gym.envs.groups import task_groups


def prose(seed, words=60):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=rng.randint(3, 7))) for _ in range(words))


def env_of(rows, **settings):
    rows = [{"question": row} if isinstance(row, str) else row for row in rows]
    return FunctionEnv(data=rows, check=lambda row, answer: float(answer), **settings)


def groups_in(env, task_ids=None):
    members = {}
    for task_id, group in task_groups(env, task_ids or env.task_ids).items():
        members.setdefault(group, []).append(int(task_id))
    return [each for each in members.values() if len(each) > 1]


def test_copies_that_differ_in_case_or_spacing_are_a_group_whatever_the_env_declares():
    questions = ["Who is Ann?", "Who is Bo?", "who is  ANN ? ", "Who is Cy?", "Who is Di?"]
    rows = [{"question": question, "source": number} for number, question in enumerate(questions)]
    assert groups_in(env_of(rows)) == groups_in(env_of(rows, group="source")) == [[1, 3]]


@pytest.mark.parametrize("prompt", ["{question}", prose("preamble", 300) + " {question} " + prose("closing")])
def test_questions_on_one_document_are_a_group_with_or_without_a_template(prompt):
    questions = [f"Question {number}: {prose(number % 4)} What is item {number}?" for number in range(12)]
    assert groups_in(env_of(questions, prompt=prompt)) == [[1, 5, 9], [2, 6, 10], [3, 7, 11], [4, 8, 12]]


def test_a_preamble_followed_by_common_first_words_makes_no_group():
    starts = ["What is the capital of", "How many people live in", "Which river flows through"]
    assert groups_in(env_of([f"{prose('preamble')} {starts[n % 3]} {prose(n, 3)}?" for n in range(600)])) == []


def test_tasks_that_all_open_alike_stand_alone():
    assert groups_in(env_of([{"question": "Guess my number.", "number": number} for number in range(9)])) == []


def test_a_few_chosen_tasks_on_one_document_are_still_a_group():
    env = env_of([f"{prose(number // 3)} Item {number}?" for number in range(30)])
    assert groups_in(env, ["1", "2", "3"]) == [[1, 2, 3]]


def test_tasks_that_each_quote_several_passages_do_not_become_one_chain():
    groups = groups_in(env_of([f"{prose(number)} {prose(number + 1)}" for number in range(40)]))
    assert groups
    assert max(map(len, groups)) == 2


@pytest.mark.parametrize("group", ["Author", lambda row: row["author"]])
def test_a_declared_group_takes_the_place_of_shared_passages(group):
    rows = [{"question": f"{prose(number // 2)} Item {number}?", "author": number % 3} for number in range(6)]
    assert groups_in(env_of(rows, group=group)) == [[1, 4], [2, 5], [3, 6]]


def test_a_group_column_that_is_missing_is_named():
    with pytest.raises(DataError, match="author"):
        env_of(["a", "b"], group="author")


class Reading(TaskEnv):
    def load_tasks(self, split, data):
        return {str(n): {"id": n, "text": prose(n // 2), "asks": n, "shelf": n % 2} for n in range(6)}

    def start(self, task):
        return task["text"]

    def act(self, command):
        return Outcome("", True)


def test_an_env_of_ones_own_has_the_default_and_may_name_its_groups():
    class ByShelf(Reading):
        def group(self, task):
            return task["shelf"]

    assert groups_in(Reading()) == [[0, 1], [2, 3], [4, 5]]
    assert groups_in(ByShelf()) == [[0, 2, 4], [1, 3, 5]]


def test_rows_that_read_the_same_and_hide_different_secrets_are_told_apart_by_a_declared_group():
    rows = [{"question": f"Guess below {10 + game % 3}.", "secret": game, "game": game} for game in range(6)]
    assert groups_in(env_of(rows)) == [[1, 4], [2, 5], [3, 6]]
    assert groups_in(env_of(rows, group="game")) == []


def test_tasks_that_are_an_id_and_a_setting_stand_alone():
    class Levels(Reading):
        def load_tasks(self, split, data):
            return {str(seed): {"id": seed, "level": ["easy", "fair", "hard"][seed % 3]} for seed in range(9)}

    assert groups_in(Levels()) == []


@pytest.mark.parametrize(("answer", "has_passed"), [("0.79", False), ("0.8", True), ("1", True)])
def test_a_trial_passes_from_the_pass_score_on_and_keeps_its_score(answer, has_passed):
    env = env_of(["a"], pass_score=0.8)
    env.reset()
    _, reward, _, _, info = env.step(answer)
    assert (reward, info["success"]) == (float(answer), has_passed)


@pytest.mark.parametrize("pass_score", [0, 80, "high", True, float("nan")])
def test_a_pass_score_outside_the_scores_is_refused(pass_score):
    with pytest.raises(ConfigError, match="pass_score"):
        env_of(["a"], pass_score=pass_score)
