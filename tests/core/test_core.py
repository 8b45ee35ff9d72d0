import copy
import dataclasses
import json
import pickle

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym import ConfigError, Reply, TextSpace, Trial, Usage
from reflexion_gym.core.spaces import Texts
from reflexion_gym.core.templates import check_template, fill_template
from reflexion_gym.core.usage import total_usage
from reflexion_gym.replies.labels import labelled_action, own_turn


@given(st.text())
def test_the_space_contains_any_text(text):
    assert text in TextSpace()


def test_the_space_behaves_as_gymnasium_expects():
    one, other = TextSpace(), TextSpace()
    one.seed(1), other.seed(1)
    assert [one.sample() for _ in range(3)] == [other.sample() for _ in range(3)]
    assert one == other == pickle.loads(pickle.dumps(one)) != gym.spaces.Text(16)
    assert 3 not in one
    assert not one.is_np_flattenable
    with pytest.raises(ValueError, match="cannot be flattened"):
        gym.spaces.flatten(one, "a")


def test_texts_compare_and_print_as_a_list_does():
    texts = Texts(["go", "look"])
    assert texts == ["go", "look"] == list(pickle.loads(pickle.dumps(texts))) and texts != ["go"]
    assert json.dumps(texts) == '["go", "look"]'


def test_a_trial_is_immutable_and_picklable():
    trial = Trial("t", 1, "", "", {"a": 1}, ["note"])
    with pytest.raises(dataclasses.FrozenInstanceError):
        trial.number = 2
    with pytest.raises(TypeError):
        trial.context["a"] = 2
    assert {trial} == {pickle.loads(pickle.dumps(trial)), copy.deepcopy(trial)}


def test_one_unknown_part_makes_usage_unknown():
    assert total_usage([Usage(1, 2, 0.5), Usage(3, 4, 0.25)]) == Usage(4, 6, 0.75)
    assert total_usage([Usage(1, 2, 0.5), Usage(3, 4)]) == Usage(4, 6, None)
    assert total_usage([Usage(1, 2), None]) is None


def test_a_reply_keeps_its_extras_through_pickle():
    reply = pickle.loads(pickle.dumps(Reply("go", trace=["a", "b"], usage=Usage(1, 2))))
    assert (reply, reply.trace, reply.usage) == ("go", "a\nb", Usage(1, 2))


def test_templates_leave_other_braces_alone():
    template = 'Reply as {"a": 1}. {task} {{task}} {}'
    check_template(template, ["task"])
    assert fill_template(template, {"task": "{task}"}) == 'Reply as {"a": 1}. {task} {task} {}'
    with pytest.raises(ConfigError, match="Did you mean 'task'"):
        check_template("{tsak}", ["task"])


@pytest.mark.parametrize(
    "reply",
    [
        "Action: Search[x]",
        "Action 3: Search[x]",
        "**Action:** `Search[x]`",
        "**Action 2**: Search[x]",
        "Thought: My next action: unclear.\nAction:\n```\nSearch[x]\n```",
        "Thought: Look it up. Action: Search[x]",
        "Action: Search[x]\nObservation: made up\nAction: Finish[y]",
        "Observation: I see a door.\nAction: Search[x]",
        "<think>Action: Finish[y]</think>\nACTION: Search[x]",
        "Action: Finish[y]</think>Action: Search[x]",
    ],
)
def test_the_labelled_action_is_found(reply):
    assert labelled_action(own_turn(reply)) == "Search[x]"


@pytest.mark.parametrize("command", ["-5", "--help", "ls *", "__init__", "2 ** 3", "echo `date`"])
def test_marks_that_may_belong_to_a_command_stay(command):
    assert labelled_action(f"Thought: my last Action: 3 failed.\nAction: {command}") == command
