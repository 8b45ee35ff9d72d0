"""The controls of a run cannot be beaten by a note that only changes the prompt."""

import json
import zlib

import pytest

from reflexion_gym import Arm, Completion, FunctionEnv, Model, Reply, Skill, Usage, evaluate
from reflexion_gym.core.errors import ConfigError
from tests.toys import GuessEnv


def make_env(count=100):
    rows = [{"question": f"Guess number {number}.", "answer": str(number % 4)} for number in range(count)]
    return FunctionEnv(data=rows, check="exact")


def few():
    return make_env(8)


def by_prompt(observation, info):
    return str(zlib.adler32(zlib.crc32(observation.encode()).to_bytes(4, "big")) // 7 % 4)


def run_of(tmp_path, env=few, **settings):
    return evaluate(env, **{"agent": by_prompt, "out": tmp_path, "progress": False, "workers": 1, **settings})


def test_a_note_that_says_nothing_does_not_beat_the_default_control_of_a_deterministic_agent(tmp_path):
    run = run_of(tmp_path, make_env, reflector=lambda trial: "Try harder", max_trials=4)
    (compared,) = run.summary()["comparisons"]
    assert compared["b"] == "retry" and compared["solved_b"] > 55 and not compared["different"]


def test_only_a_retry_without_notes_of_its_own_is_told_its_number(tmp_path):
    arms = {name: Arm() for name in ("retry", "silent-retry", "last-attempt")} | {"skill": Arm(strategy=Skill("Go."))}
    run = run_of(tmp_path, agent=lambda observation, info: "none", arms=arms, max_trials=2, limit=1)
    told = {(trial.arm, trial.number): trial.memory for trial in run.trials}
    assert told["retry", 1] == told["silent-retry", 2] == ""
    assert told["retry", 2] == "This is attempt 2 at this task.\n\n"
    assert told["skill", 2] == "Go.\n\nThis is attempt 2 at this task.\n\n"
    assert "attempt 2" not in told["last-attempt", 2]


def asking(**sampling):
    model = Model(lambda messages, temperature=None: f"at {temperature}")
    return lambda observation, info: model([{"role": "user", "content": observation}], **sampling).text


@pytest.mark.parametrize(
    ("arm", "sampling", "answers"),
    [
        ("retry", {}, ["at None", "at 0.8", "at 0.8"]),
        ("last-attempt", {}, ["at None", "at 0.8", "at 0.8"]),
        ("warming", {}, ["at None", "at 0.9", "at 1.0"]),
        ("retry", {"temperature": 0}, ["at 0"] * 3),
    ],
)
def test_a_model_that_a_users_agent_calls_gets_the_retrys_temperature(tmp_path, arm, sampling, answers):
    run = run_of(tmp_path, agent=asking(**sampling), arms=[arm], max_trials=3, limit=1)
    assert [trial.answer for trial in run.trials] == answers


def test_a_model_that_the_check_calls_does_not_get_it(tmp_path):
    def checked_by_a_model():
        return FunctionEnv(data=[{"question": "?"}], check=lambda row, answer: (False, asking()(answer, {})))

    run = run_of(tmp_path, checked_by_a_model, arms=["retry"], max_trials=2)
    assert [trial.steps[0].feedback for trial in run.trials] == ["at None"] * 2


def test_a_run_of_the_last_release_goes_on_with_the_control_that_it_began_with(tmp_path):
    run_of(tmp_path, agent=asking(), arms=["retry"], max_trials=1, limit=1)
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format": 4, "first_format": 4}))
    for trials in (2, 3):
        run = run_of(tmp_path, agent=asking(), arms=["retry"], max_trials=trials, limit=1)
        assert [(trial.memory, trial.answer) for trial in run.trials] == [("", "at None")] * trials


class Player:
    def play(self, attempt):
        attempt.act(Reply(by_prompt(attempt.observation, attempt.info), usage=Usage(10, 1)))


@pytest.mark.parametrize(
    "agent", [Player(), lambda observation, info: Reply(by_prompt(observation, info), usage=Usage(10, 1))]
)
def test_no_repeat_samples_again_and_pays_for_every_sample(tmp_path, agent):
    run = run_of(tmp_path, lambda: make_env(30), agent=agent, arms=["no-repeat", "retry"], max_trials=3)

    def repeats(arm):
        answers = [(trial.task_id, trial.answer) for trial in run.trials if trial.arm == arm]
        return len(answers) - len(set(answers))

    assert repeats("no-repeat") == 0 < repeats("retry")
    sampled_again = [trial for trial in run.trials if "This is sample" in trial.memory]
    assert sampled_again
    for trial in sampled_again:
        assert trial.usage["agent"].total_tokens == 11 * int(trial.memory.split()[-1].rstrip("."))


def test_no_repeat_hands_in_a_repeat_in_the_end_and_keeps_the_discarded_calls_apart(tmp_path):
    def model(messages):
        return Completion("Action: none", Usage(10, 1))

    run = run_of(tmp_path, agent=None, model=model, arms=["no-repeat"], max_trials=2, limit=1)
    assert [call.role for call in run.trials[1].calls] == ["discarded"] * 7 + ["agent"]
    assert (run.trials[1].answer, run.trials[1].usage["agent"].total_tokens) == ("none", 88)


def test_no_repeat_is_refused_where_it_cannot_work(tmp_path):
    with pytest.raises(ConfigError, match="one step"):
        run_of(tmp_path, GuessEnv, arms=["no-repeat"], limit=1)
    with pytest.raises(ConfigError, match="needs an evaluator"):
        run_of(tmp_path, arms=["no-repeat"], evaluator="none")
