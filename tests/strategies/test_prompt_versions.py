import shutil

import pytest

from reflexion_gym import ConfigError, LLMReflector, RunFolderError, ScriptedModel, evaluate
from reflexion_gym.core.prompt_versions import NEWEST_PROMPT_VERSION
from tests.conftest import ROOT
from tests.released import scenarios
from tests.toys import GuessEnv

ONLY_IN_VERSION_2 = "The attempt is over"


def requests_for_notes(calls):
    texts = [call["messages"][0]["content"] for call in calls]
    return [text for text in texts if "Write the note" in text]


@pytest.mark.filterwarnings("ignore:The (env|check) changed")
@pytest.mark.parametrize("name", ["guess", "alfworld"])
def test_a_released_run_resumes_with_its_prompts_and_a_new_one_gets_the_newest(name, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "released" / "format-3" / f"{name}-unfinished", tmp_path / "old")
    old, old_calls = scenarios.run(name, folder, max_trials=4)
    new, new_calls = scenarios.run(name, tmp_path / "new", max_trials=4)
    assert (old.config["prompt_version"], new.config["prompt_version"]) == (1, NEWEST_PROMPT_VERSION)
    assert {ONLY_IN_VERSION_2 in text for text in requests_for_notes(old_calls)} == {False}
    assert {ONLY_IN_VERSION_2 in text for text in requests_for_notes(new_calls)} == {True}


@pytest.mark.filterwarnings("error::reflexion_gym.ReflexionWarning")
def test_a_reflector_that_was_built_beforehand_follows_the_run(tmp_path):
    def run(**options):
        model = ScriptedModel("Action: 9")
        evaluate(GuessEnv, model=model, reflector=LLMReflector(model), limit=1, out=tmp_path, **options)
        return requests_for_notes(model.calls)

    run(max_trials=2, prompt_version=1)
    assert [ONLY_IN_VERSION_2 in text for text in run(max_trials=3)] == [False]
    with pytest.raises(RunFolderError, match="prompt_version: 1 -> 2"):
        run(max_trials=3, prompt_version=2)
    with pytest.raises(ConfigError, match=f"prompt_version must be at most {NEWEST_PROMPT_VERSION}"):
        run(prompt_version=NEWEST_PROMPT_VERSION + 1)
