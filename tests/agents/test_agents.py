import gymnasium as gym
import pytest

from benchmarks.chat_server import error
from reflexion_gym import ContextOverflowError, LLMReflector, Model, ReflexionWrapper, ScriptedModel
from reflexion_gym.agents import CoTAgent, RandomAgent, ReActAgent
from tests.toys import DiceEnv, GuessEnv, note


def episode(env, agent, **reset):
    observation, info = env.reset(**reset)
    done = False
    while not done:
        observation, _, terminated, truncated, info = env.step(agent(observation, info))
        done = terminated or truncated
    return info


def text_of(request):
    return "\n".join(message["content"] for message in request["messages"])


def test_a_reflection_travels_from_a_failure_into_the_next_request(server):
    env = gym.make("Reflexion-AlfWorld-v0", split="sample", max_steps=9)
    env.reset(seed=0)
    plan = env.unwrapped.solution()

    def respond(request):
        if "Write the note" in text_of(request):
            return "Stop juggling."
        step = len(request["messages"]) // 2 - 1
        return f"Action: {plan[step]}" if "Stop juggling." in text_of(request) else "Thought: For fun.\nAction: juggle"

    server.respond = respond
    model = Model("openai:m", base_url=server.url)
    env, agent = ReflexionWrapper(env, LLMReflector(model), stop_on_loop=False), ReActAgent(model)
    assert [episode(env, agent, seed=seed)["passed"] for seed in (0, None)] == [False, True]
    *first_trial, reflection, retry = server.requests[:11]
    assert "> Thought: For fun.\nAction: juggle\nNothing happens." in text_of(reflection)
    assert "Stop juggling." in retry["messages"][1]["content"]
    assert not any("Stop juggling." in text_of(request) or "temperature" in request for request in first_trial)
    assert (len(retry["messages"]), retry["temperature"]) == (2, 0.8)


def test_each_prompt_extends_the_last_and_drops_invented_observations():
    model = ScriptedModel("Action: wait\nObservation: You win!\nAction: 0")
    episode(GuessEnv(), ReActAgent(model))
    first, second, third = (call["messages"] for call in model.calls)
    assert (second[:2], third[:4]) == (first, second)
    assert first[0]["content"] == "Say a digit."
    assert "You win" not in str(third)


def test_overflow_drops_the_oldest_steps_and_never_the_task_or_memory(server):
    def respond(request):
        if len(text_of(request)) > 900:
            return error(400, "too long", code="context_length_exceeded")
        return f"Action: wait{len(server.requests)}"

    server.respond = respond
    model = Model("openai:m", base_url=server.url)
    env = ReflexionWrapper(GuessEnv(max_steps=60), LLMReflector(model, prompt="{task}\n{transcript}"))
    agent = ReActAgent(model)
    episode(env, agent)
    memory = episode(env, agent)["memory"]
    last = server.requests[-1]["messages"]
    assert last[1]["content"].startswith(memory + "Riddle 0.")
    assert last[-2]["content"] == env.memory.trials("t0")[1].steps[-2].action
    assert len(server.requests) < 135


def test_a_task_that_cannot_fit_is_an_error():
    with pytest.raises(ContextOverflowError):
        episode(GuessEnv(), ReActAgent(ScriptedModel(lambda messages: ContextOverflowError("too long"))))


def test_a_call_that_raised_can_be_made_again():
    model = ScriptedModel(["a", OSError(), "b"])
    agent = ReActAgent(model)
    agent("start", {"step": 0})
    with pytest.raises(OSError):
        agent("next", {"step": 1})
    assert agent("next", {"step": 1}) == "b"
    assert model.calls[1] == model.calls[2]


def test_react_plays_a_foreign_env():
    model = ScriptedModel(lambda messages: "Thought: I repeat it.\nAction: " + messages[1]["content"].split()[1])
    assert episode(ReflexionWrapper(DiceEnv(), note), ReActAgent(model))["passed"]


def test_the_random_agent_is_seeded_and_admissible():
    info = {"step": 1, "admissible_commands": list("abcdef")}
    one, same, other = (
        [agent("", info) for _ in range(20)] for agent in (RandomAgent(seed=seed) for seed in (1, 1, 2))
    )
    assert one == same != other
    assert set(one) <= set("abcdef")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Thought: 6 * 7.\nAction: 42\n\nHope that helps.", "42"),
        ("Answer: let me think.\n**Final answer:** `42`", "42"),
        ("So it is 42. Action: 42", "42"),
        ("Thought: easy.\nAction: SELECT a\nFROM b", "SELECT a\nFROM b"),
        ("Action:\n```python\naction: int = 1\n\nb = 2\n```", "action: int = 1\n\nb = 2"),
        ("Action:\nWITH a AS (SELECT 1)\n\nSELECT * FROM a", "WITH a AS (SELECT 1)\n\nSELECT * FROM a"),
        ("Action: One line of prose.\n\nAnd another one.", "One line of prose.\n\nAnd another one."),
        ("Action:\n```sql\nSELECT 1\n```\nThis counts rows.", "SELECT 1"),
        ("Action: > 3", "> 3"),
        ("42", "42"),
    ],
)
@pytest.mark.parametrize("agent", [CoTAgent, ReActAgent])
def test_an_env_that_does_not_parse_gets_the_answer_alone(agent, reply, answer):
    action = agent(ScriptedModel(reply))("What?", {"step": 0, "command": "", "unparsed": True})
    assert (action, getattr(action, "trace", reply)) == (answer, reply)


def test_cot_solves_one_step_envs_of_any_domain(sandbox):
    program = "return len(first) == len(second) and second in first * 2"
    for env_id, options, task, reply in [
        ("HotPotQA", {"context": "gold"}, "sample/1", "Thought: the capital's river.\nAnswer: Oss"),
        ("HumanEval", {}, "sample/is_rotation", f"Thought: double it.\nAction:\n```python\n{program}\n```"),
    ]:
        env = gym.make(f"Reflexion-{env_id}-v0", split="sample", **options)
        assert env.step(CoTAgent(ScriptedModel(reply))(*env.reset(options={"task_id": task})))[1] == 1
