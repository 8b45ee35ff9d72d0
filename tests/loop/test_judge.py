import pytest

from reflexion_gym import ReflexionWrapper, ScriptedModel
from tests.toys import GuessEnv, play


def verdict_on(actions, replies):
    model = ScriptedModel(replies)
    env = ReflexionWrapper(GuessEnv(), "llm", evaluator="judge", model=model)
    env.reset()
    play(env, *actions)
    return env.memory.trials("t0")[0].verdict, model.calls


@pytest.mark.parametrize(
    ("replies", "passed"),
    [
        (["It fits.\n**Verdict:** PASS"], True),
        (["It should pass, but is wrong. Verdict: FAIL."], False),
        (["Verdict: PASS\nOn second thought, no.\nVerdict: incorrect"], False),
        (["PASS"], True),
        (["Verdict: FAIL\n\nThe attempt's verdict is correct in form only."], False),
        (["Its verdict: correct at first sight only.\nFAIL"], False),
        (["Verdict: PASS or FAIL", "Verdict: FAIL"], False),
        (["It is not correct to pass.", "Verdict: PASS"], True),
        (["Hmm.", "Hmm."], False),
    ],
)
def test_the_verdict_is_read_or_asked_for_again(replies, passed):
    verdict, calls = verdict_on(["3"], replies)
    assert (verdict.passed, len(calls)) == (passed, len(replies))
    assert "SECRET" not in str(calls)


def test_the_reason_becomes_feedback():
    assert verdict_on(["3"], ["Too high.\nVerdict: FAIL"])[0].feedback == "Too high."


def test_an_attempt_without_an_end_fails_for_free():
    verdict, calls = verdict_on(["a", "b", "c"], [])
    assert (verdict.passed, calls) == (False, [])
