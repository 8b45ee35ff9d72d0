import dataclasses
import inspect
import re

import pytest

from reflexion_gym import Learned, evaluate, learn
from reflexion_gym.evaluation.settings import RunSpec
from reflexion_gym.learning.settings import LearnSpec


def described(thing):
    section = re.search(r"^Args:\n((?: .*\n)+)", inspect.getdoc(thing) + "\n", re.MULTILINE)[1]
    return sorted(re.findall(r"^    (\w+): \S", section, re.MULTILINE))


@pytest.mark.parametrize(("function", "settings"), [(evaluate, RunSpec), (learn, LearnSpec)])
def test_the_docstring_describes_every_setting_and_no_other(function, settings):
    assert described(function) == sorted(field.name for field in dataclasses.fields(settings))


def test_the_result_of_learn_describes_its_arguments():
    assert described(Learned) == sorted(inspect.signature(Learned).parameters)
