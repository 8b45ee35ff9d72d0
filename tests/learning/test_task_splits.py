import functools

import pytest

from reflexion_gym import DataNotFoundError, FunctionEnv
from reflexion_gym.evaluation.setting_types import validated
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.learning.task_splits import divide
from tests.learning.world import check, env_of, make_env, rows
from tests.toys import GuessEnv


def divided(env, **settings):
    return divide(validated(LearnSpec, {"env": env, **settings}))


def sizes(env, **settings):
    sets = divided(env, **settings)[:3]
    assert len({task.content for each in sets for task in each.tasks}) == sum(len(each.tasks) for each in sets)
    return [len(each.tasks) for each in sets]


def with_splits(**renamed):
    return [row | {"split": renamed.get(row["split"], row["split"])} for row in rows(100)]


def takes_split(data, split="auto"):
    return FunctionEnv(data=data, check=check, split=split)


@pytest.mark.parametrize("by_argument", [False, True])
@pytest.mark.parametrize(
    ("renamed", "expected"),
    [
        ({}, [40, 20, 40]),
        ({"validation": " Dev"}, [40, 20, 40]),
        ({"validation": "test"}, [27, 13, 60]),
        ({"validation": "train", "test": "train"}, [40, 20, 40]),
        ({"train": "test", "validation": "other"}, [13, 7, 80]),
    ],
)
def test_the_envs_own_splits_are_used_and_what_is_lacking_is_divided_off(renamed, expected, by_argument):
    data = with_splits(**renamed)
    assert sizes(functools.partial(takes_split, data) if by_argument else env_of(0, data=data)) == expected


def test_an_env_that_ignores_its_split_gets_a_seeded_division():
    env = functools.partial(GuessEnv, tasks=50)
    assert sizes(env) == [20, 10, 20]
    assert divided(env).test == divided(env).test != divided(env, seed=1).test


def test_given_sets_are_kept_whole_and_a_limit_holds_for_each():
    assert sizes(functools.partial(GuessEnv, tasks=50), train=["t0", "t1"]) == [2, 16, 32]
    assert sizes(make_env, test=["t0", "t12"]) == [23, 12, 2]
    assert sizes(make_env, limit=15) == [15, 12, 15]


def test_copies_are_left_to_the_later_set_and_only_training_has_solutions():
    data = rows(20)
    data += [data[12] | {"id": "copy of a test task", "split": "train"}, data[0] | {"id": "copy of t0"}]
    division = divided(env_of(0, data=data))
    assert (len(division.train.tasks), division.copies_left_out) == (8, 1)
    assert all(task.solution for task in division.train.tasks)
    assert not any(task.solution for task in [*division.validation.tasks, *division.test.tasks])


def test_a_benchmark_that_is_not_downloaded_is_not_replaced_in_silence():
    with pytest.raises(DataNotFoundError, match="download"):
        divided("alfworld")
    assert sum(sizes("alfworld", env_args={"split": "generated", "num_tasks": 20})) == 20


def test_an_env_that_takes_any_other_name_for_its_test_split_keeps_its_training_split():
    def env(split="test"):
        return make_env(data=rows(90)[:60] if split == "train" else rows(90)[60:])

    assert sizes(env) == [40, 20, 30]
