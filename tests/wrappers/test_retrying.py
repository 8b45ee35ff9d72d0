import asyncio

import pytest

from reflexion_gym import ConfigError, Reply, ScriptedModel, Verdict, areflect_and_retry, reflect_and_retry


def is_seven(trial):
    return Verdict(trial.answer == "7", feedback="Not it.")


def test_it_stops_at_the_limit_without_a_last_reflection():
    model, prompts = ScriptedModel(["First note.", "Second note."]), []
    attempt = lambda prompt: prompts.append(prompt) or Reply("9", trace=["used a tool"])  # noqa: E731
    result = reflect_and_retry("Name {it}.", attempt, evaluator=is_seven, model=model)
    assert (result.answer, result.passed, [trial.success for trial in result.trials]) == ("9", False, [None] * 3)
    assert (prompts[0], "- First note.\n- Second note." in prompts[2]) == ("Name {it}.", True)
    assert all(part in model.calls[0]["messages"][0]["content"] for part in ("used a tool", "Not it."))


def test_a_model_may_be_the_judge():
    model = ScriptedModel(["Verdict: FAIL", "Say 7.", "Verdict: PASS"])
    assert reflect_and_retry(
        "Name it.", lambda prompt: "7" if "Say 7" in prompt else "9", evaluator="judge", model=model
    ).passed


def test_an_outage_is_raised_after_the_finished_trials_were_reported():
    kept = []
    with pytest.raises(OSError, match="down"):
        reflect_and_retry(
            "Name it.",
            lambda prompt: "9",
            evaluator=is_seven,
            model=ScriptedModel([OSError("down")]),
            on_trial=kept.append,
        )
    assert [trial.answer for trial in kept] == ["9"]


def test_the_async_twin_runs_many_at_once():
    async def main():
        waiting, all_here = [], asyncio.Event()

        async def attempt(prompt):
            waiting.append(prompt)
            if len(waiting) == 100:
                all_here.set()
            await asyncio.wait_for(all_here.wait(), 20)
            return "7" if "Say 7" in prompt else "9"

        loops = (
            areflect_and_retry("Name it.", attempt, evaluator=is_seven, reflector=lambda trial: "Say 7.")
            for _ in range(100)
        )
        return await asyncio.gather(*loops)

    assert {(result.passed, len(result.trials)) for result in asyncio.run(main())} == {(True, 2)}


def test_misuse_is_named():
    async def attempt(prompt):
        return ""

    with pytest.raises(ConfigError, match="areflect_and_retry"):
        reflect_and_retry("Name it.", attempt, evaluator=is_seven, strategy="retry")
    with pytest.raises(ConfigError, match="no ground truth"):
        reflect_and_retry("Name it.", str.upper, evaluator="ground-truth", strategy="retry")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("role", "answer", "trials"), [("attempt", "", 0), ("evaluator", "9", 0), ("reflector", "9", 1)]
)
def test_on_error_return_keeps_the_last_answer(role, answer, trials, is_async):
    roles = {"attempt": lambda prompt: "9", "evaluator": lambda trial: False, "reflector": lambda trial: "No."}
    roles[role] = lambda given: 1 / 0
    run = (lambda **given: asyncio.run(areflect_and_retry(**given))) if is_async else reflect_and_retry
    result = run(task="A prime?", on_error="return", **roles)
    assert (result.answer, result.passed, len(result.trials)) == (answer, False, trials)
    assert isinstance(result.error, ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        run(task="A prime?", **roles)
    with pytest.raises(ConfigError, match="Did you mean 'return'"):
        run(task="A prime?", on_error="retrun", **roles)
