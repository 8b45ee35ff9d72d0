import warnings

import gymnasium as gym
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym import (
    ConfigError,
    FunctionEnv,
    ReflexionWarning,
    ReflexionWrapper,
    ScriptedModel,
    SelfReflectionWrapper,
    ServiceError,
    Verdict,
    evaluate,
)
from reflexion_gym.agents import ReActAgent
from reflexion_gym.envs.code import task as code_task
from tests.toys import DiceEnv, GuessEnv, guesser, note, play

NOTE = "Do it the other way."
ROTATION = (
    "```python\ndef is_rotation(first, second):\n    return len(first) == len(second) and second in first * 2\n```"
)


def scripts(name, env):
    """The replies that lose, those that win, and what the policy must never be shown."""
    task = env._tasks[env._task_id]
    if name in ("AlfWorld", "TextWorld"):
        return ["Action: look"] * env.max_steps, None, []
    if name in ("HotPotQA", "FEVER"):
        wrong = "Rhine" if name == "HotPotQA" else "NOT ENOUGH INFO"
        return (
            [f"Action: Finish[{wrong}]"],
            [f"Thought: so.\nAction: Finish[{task.answer}]"],
            [task.answer] * (name == "HotPotQA"),
        )
    if name == "WebShop":
        return ["Action: search[zzz]"] * env.max_steps, None, []
    hidden = [line.strip() for line in task.hidden_test.splitlines() if "assert" in line]
    return ["```python\nreturn 7\n```"], [ROTATION], hidden if name == "HumanEval" else []


@pytest.mark.parametrize("name", ["AlfWorld", "HotPotQA", "FEVER", "WebShop", "HumanEval", "TextWorld"])
def test_a_policy_fails_reflects_and_retries_in_every_domain(name, request):
    if name == "HumanEval":
        request.getfixturevalue("sandbox")
    if name == "TextWorld":
        pytest.importorskip("textworld", reason='needs the extra "alfworld"')
    steps = {} if name == "HumanEval" else {"max_steps": 30 if name == "AlfWorld" else 3}
    env = SelfReflectionWrapper(gym.make(f"Reflexion-{name}-v0", split="sample", **steps), max_trials=2)
    _, info = env.reset(options={"task_id": "sample/is_rotation"} if name == "HumanEval" else None)
    losing, winning, secrets = scripts(name, env.unwrapped)
    winning = [f"Action: {step}" for step in env.unwrapped.solution()] if name == "AlfWorld" else winning
    seen, phases, rewards = [], [], []
    for reply in [*losing, f"<think>hm</think>{NOTE}", *(winning or losing)]:
        phases.append((info["trial"], info["phase"]))
        seen.append(str(info["messages"]))
        _, reward, terminated, truncated, info = env.step(reply)
        rewards.append(reward)
    assert list(dict.fromkeys(phases)) == [(1, "act"), (1, "reflect"), (2, "act")]
    assert (terminated, truncated, info["success"]) == (True, False, bool(winning))
    assert rewards == [0] * (len(rewards) - 1) + [bool(winning)]
    retry = seen[len(losing) + 1]
    assert f"- {NOTE}" in retry
    assert "<think>" not in retry
    assert "'assistant'" not in retry
    assert not [secret for secret in secrets if secret in "".join(seen[: len(losing) + 2]) and secret not in seen[0]]
    assert secrets or name not in ("HotPotQA", "HumanEval")


def test_rust_is_played_too(rustc):
    env = SelfReflectionWrapper(gym.make("Reflexion-HumanEval-v0", split="sample", language="rust"))
    env.reset()
    assert env.step("no code")[4]["phase"] == "reflect"
    assert NOTE in env.step(NOTE)[4]["messages"][1]["content"]


def test_the_messages_are_those_that_the_recipes_agent_sends():
    replies = ["Thought: a\nAction: hmm\nObservation: made up", "Action: well", "Action: 3"]
    sent = []
    agent = ReActAgent(lambda messages, **sampling: sent.append(messages) or replies[len(sent) - 1])
    plain, ours = ReflexionWrapper(GuessEnv(), note), SelfReflectionWrapper(GuessEnv())
    (observation, info), mine = plain.reset(), ours.reset()[1]
    for reply in replies:
        observation, *_, info = plain.step(agent(observation, info))
        assert mine["messages"] == sent[-1]
        mine = ours.step(reply)[4]


@given(st.lists(st.sampled_from(["0", "1", "2", "wait", ""]), min_size=11, max_size=11), st.booleans())
def test_failing_on_purpose_never_pays(actions, lenient):
    env = SelfReflectionWrapper(GuessEnv(), evaluator=(lambda trial: Verdict(False)) if lenient else None)
    env.reset(seed=0)
    total = 0
    for action in actions:
        _, reward, terminated, _, info = env.step(action)
        total += reward
        if terminated:
            break
    assert terminated
    assert total == reward == info["success"] == info["trial_reward"]


def test_partial_credit_is_paid_once_and_a_blind_evaluator_hides_the_truth():
    inner = FunctionEnv(data=[{"question": "q"}], check=lambda row, answer: (0.5, "SECRET"))
    env = SelfReflectionWrapper(inner, evaluator=lambda trial: Verdict(False, None, "Doubtful."), prompt="{feedback}")
    env.reset()
    steps = [env.step("a") for _ in range(5)]
    assert [step[1] for step in steps] == [0, 0, 0, 0, 0.5]
    assert [step[4]["trial_reward"] for step in steps] == [0.5, 0, 0.5, 0, 0.5]
    assert steps[0][0] == "Doubtful."


def test_a_model_serves_the_recipes_evaluator(sandbox):
    model = ScriptedModel(["assert is_rotation('ab', 'ba') == True"])
    env = SelfReflectionWrapper(gym.make("Reflexion-HumanEval-v0", split="sample"), model=model)
    env.reset(options={"task_id": "sample/is_rotation"})
    assert "assert is_rotation('ab', 'ba') == True" in env.step("return False")[0]


def fail(*arguments, **options):
    raise ServiceError("down")


@pytest.mark.parametrize("part", ["env", "evaluator", "sandbox"])
def test_an_outage_raises_and_ends_the_episode(part, monkeypatch, request):
    inner = GuessEnv()
    if part == "sandbox":
        request.getfixturevalue("sandbox")
        inner = gym.make("Reflexion-HumanEval-v0", split="sample")
        monkeypatch.setattr(code_task.PublicTask, "run", fail)
    if part == "env":
        inner.act = fail
    env = SelfReflectionWrapper(inner, evaluator=fail if part == "evaluator" else None)
    env.reset()
    with pytest.raises(ServiceError):
        env.step("return 1" if part == "sandbox" else "1")
    with pytest.raises(ResetNeeded):
        env.step("1")
    assert env.reset()[1]["trial"] == 1


@pytest.mark.parametrize("make", [lambda: gym.make("Reflexion-HotPotQA-v0", split="sample"), DiceEnv])
def test_gymnasium_accepts_it(make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_env(SelfReflectionWrapper(make()), skip_render_check=True)


@pytest.mark.parametrize("how", [{}, {"asynchronous": True}, {"same_task": True}])
def test_it_works_in_vector_envs(how):
    envs = gym.make_vec("Reflexion-HotPotQA-v0", 2, split="sample", wrap=SelfReflectionWrapper, **how)
    envs.reset(seed=0)
    assert list(envs.step(("Finish[no]", "Search[x]"))[4]["phase"]) == ["reflect", "act"]
    infos = envs.step((NOTE, "Search[y]"))[4]
    assert [NOTE in str(messages) for messages in infos["messages"]] == [True, False]
    envs.close()


def test_each_episode_takes_the_next_task_without_memory():
    env = SelfReflectionWrapper(GuessEnv())
    env.reset()
    play(env, "3", NOTE)
    assert env.reset()[0] == "Riddle 1."
    assert env.reset(options={"task_id": "t0"})[0] == "Riddle 0."
    with pytest.raises(ConfigError, match="cannot go around a SelfReflectionWrapper"):
        ReflexionWrapper(env, note)


class Dealer(DiceEnv):
    """Deals a new task at every reset, whatever the seed."""

    dealt = 0

    def reset(self, *, seed=None, options=None):
        self.dealt += 1
        return super().reset(seed=self.dealt)


class Reworder(Dealer):
    wording_varies = True


def three_trials(driver, kind, out):
    if driver == "evaluate":
        return evaluate(kind, agent=guesser, reflector=note, limit=3, out=out, progress=False).summary()["notes"]
    env = ReflexionWrapper(kind(), note) if driver == "wrapper" else SelfReflectionWrapper(kind())
    env.reset(seed=0)
    for _ in range(2):
        env.step("no")
        env.reset() if driver == "wrapper" else env.step(NOTE)
    return None


@pytest.mark.parametrize("driver", ["wrapper", "self", "evaluate"])
@pytest.mark.parametrize("kind", [Dealer, Reworder, DiceEnv])
def test_a_retry_of_another_task_warns_once(driver, kind, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        notes = three_trials(driver, kind, tmp_path)
    ours = [each for each in caught if each.category is ReflexionWarning and "wording_varies" in str(each.message)]
    assert len(ours) == (kind is Dealer)
    assert notes is None or ("opened differently" in str(notes)) == (kind is Dealer)
