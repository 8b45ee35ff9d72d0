import re

import gymnasium as gym
import pytest

from reflexion_gym import (
    ConfigError,
    ContextOverflowError,
    LLMReflector,
    ReflexionWrapper,
    Reply,
    ScriptedModel,
    SelfReflectionWrapper,
    Skill,
    Step,
    Trial,
    Verdict,
)
from reflexion_gym.strategies.briefing import SKILL_TEXT
from reflexion_gym.strategies.reflector import CautiousReflector
from tests.toys import GuessEnv, run_guess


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


def failed(steps, **fields):
    return Trial("t", 1, "Be brief.", "Mend it.", steps=steps, verdict=Verdict(False, 0, "Still broken."), **fields)


def asked(trial, reflector=LLMReflector, room=float("inf")):
    def model(messages):
        if len(messages[0]["content"]) > room:
            raise ContextOverflowError("Too long.")
        return messages[0]["content"]

    return reflector(model)(trial)


PROGRAMS_TRACE = "\n".join(f"Said: Hm.\nCalled: shell(cat f{n}.py)\nResult: {'text ' * 200}" for n in range(100))
PROGRAMS_STEP = Step("submit", "submit", "Submitted.", trace=PROGRAMS_TRACE, diff="-old\n+new")


@pytest.mark.parametrize("room", [float("inf"), 25_000])
@pytest.mark.parametrize("steps", [[Step(f"cat f{n}.py", "", "text " * 2000) for n in range(100)], [PROGRAMS_STEP]])
def test_every_action_of_a_long_trial_stays_in_view(steps, room):
    prompt = asked(failed(steps), room=room)
    assert all(f"cat f{n}.py" in prompt for n in range(100)) and "Still broken." in prompt and len(prompt) < 62_000


def test_only_a_model_that_has_no_room_for_the_actions_loses_the_oldest():
    prompt = asked(failed([Step(f"cat f{n}.py", "", "text " * 2000) for n in range(100)]), room=5000)
    assert "earlier steps are not shown" in prompt and "cat f99.py" in prompt


@pytest.mark.parametrize("action", ["wait", '{"name": "wait", "arguments": {}}'])
@pytest.mark.parametrize("env_id", ["AlfWorld", "HotPotQA", "FEVER", "WebShop"])
def test_the_reflector_gets_the_rules_the_tools_and_the_limit_but_no_worked_example(env_id, action):
    env = ReflexionWrapper(gym.make(f"Reflexion-{env_id}-v0", split="sample", max_steps=2), asked)
    instructions = env.reset()[1]["instructions"]
    env.step(action)
    env.step(action)
    prompt = env.reset()[1]["memory"]
    assert "Example" in instructions and "Example" not in prompt and instructions[:200] in prompt
    assert all(re.search(r"You have 2 (steps|actions)", text) for text in (instructions, prompt))
    assert ("The tools:\n- " in prompt) == (action != "wait") and "Which step went wrong" in prompt


@pytest.mark.parametrize("strategy", ["reflexion", "rewind", "playbook", "insights"])
def test_whoever_writes_a_note_reads_the_skill_that_the_agent_had(strategy):
    model, guessing = ScriptedModel("Hm."), GuessEnv()
    guessing.replayable = True
    env = ReflexionWrapper(guessing, model=model, strategy=[Skill("Always say 9."), strategy])
    for action in ("9", "0", "9"):
        env.reset()
        env.step(action)
    assert "The advice that came with the task:\nAlways say 9." in model.calls[0]["messages"][0]["content"]
    assert all(SKILL_TEXT not in trial.context for trial in env.memory)


def test_a_policy_that_reflects_for_itself_reads_its_skill_too():
    env = SelfReflectionWrapper(GuessEnv(), skill=Skill("Always say 9."))
    env.reset()
    request, *_, info = env.step("9")
    assert info["phase"] == "reflect" and "Always say 9." in request


def test_a_built_in_agent_is_told_the_limit_of_any_env(tmp_path):
    model = ScriptedModel("Action: hm")
    run_guess(tmp_path, agent="react", model=model, reflector="llm", env_args={"max_steps": 3}, limit=1, max_trials=2)
    assert all("ends after 3 steps" in call["messages"][0]["content"] for call in model.calls)


def test_the_cautious_reflector_asks_for_no_cause_and_takes_the_envs_own_wording():
    assert "without guessing at a cause" in asked(failed([]), CautiousReflector)
    trial = failed([], context={"cautious_prompt": "Gently: {task}"})
    assert asked(trial, CautiousReflector) == "Gently: Mend it." and "Which step went wrong" in asked(trial)


@pytest.mark.parametrize(
    ("step", "work"),
    [
        (Step("So...\nAction: 42", "42", "Wrong."), "> 42"),
        (Step("f(1)", "f(1)", "", trace="I think.\nf(1)"), "> f(1)"),
        (Step("42", "42", "", trace="calculator(6 * 7) -> 42"), "calculator(6 * 7) -> 42\n> 42"),
        (Step("submit", "submit", "", trace="Said: ls\nResult: a"), "Said: ls\n> submit"),
    ],
)
def test_the_work_is_what_was_done_without_thoughts_and_replies(step, work):
    assert failed([step]).work == work


@pytest.mark.parametrize("name", ["examples", "insights", "playbook", "history", "all-attempts", "last-attempt"])
def test_every_strategy_sees_a_programs_calls_and_its_diff(name):
    class Program(GuessEnv):
        instructions = "Use the hammer."

        def extra_info(self):
            return {"diff": "+the change"}

    model = ScriptedModel("Rule: Hum.\nADD: Hum.")
    env, seen = ReflexionWrapper(Program(), model=model, strategy=name), []
    for action in ("9", "0", "9"):
        seen.append(env.reset()[0])
        env.step(Reply(action, trace="Called: shell(make)\nResult: done"))
    prompts = [call["messages"][0]["content"] for call in model.calls]
    assert any("Called: shell(make)" in text and "+the change" in text for text in seen + prompts)
    assert all("Use the hammer." in prompt for prompt in prompts)
