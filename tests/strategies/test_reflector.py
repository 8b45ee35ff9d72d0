import pytest

from reflexion_gym import ConfigError, LLMReflector, ScriptedModel, Step, Trial, Verdict


def test_every_documented_variable_is_filled():
    model = ScriptedModel(" a note ")
    prompt = "{instructions}|{task}|{reflections}|{transcript}|{feedback}|{trial}"
    steps = [Step("act", "act", "seen", trace="tool call")]
    trial = Trial("t", 5, "rules", "do {this}", {}, list("abcd"), steps, verdict=Verdict(False, 0, "wrong"))
    assert LLMReflector(model, prompt=prompt)(trial) == "a note"
    assert model.calls[0]["messages"][0]["content"] == "rules|do {this}|b\nc\nd|tool call\n> act\nseen|wrong|5"


@pytest.mark.parametrize(("prompt", "message"), [("{transcirpt}", "Did you mean"), ("prompt.txt", "uses no variable")])
def test_a_bad_prompt_fails_at_construction(prompt, message):
    with pytest.raises(ConfigError, match=message):
        LLMReflector(ScriptedModel(""), prompt=prompt)
