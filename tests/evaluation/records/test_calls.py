import json

from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym import ScriptedModel, Usage
from reflexion_gym.evaluation.records.calls import ModelCall, pack, unpack
from tests.toys import run_guess

CONTENT = st.text("ab", max_size=4) | st.none() | st.just([{"type": "text", "text": "a"}])
TOOLS = st.sampled_from([(), ({"name": "a"},), ({"name": "b"},)])
MESSAGES = st.lists(st.fixed_dictionaries({"role": st.sampled_from(["user", "tool"]), "content": CONTENT}), max_size=4)


DETAILS = {"model": "m", "sampling": {"temperature": 1}, "usage": Usage(1, 2), "started": "now", "seconds": 0.5}


@st.composite
def model_calls(draw):
    details = draw(st.sampled_from([{}, DETAILS, DETAILS | {"usage": None, "reasoning": {"reasoning": "Hm."}}]))
    return ModelCall("agent", tuple(draw(MESSAGES)), draw(st.text(max_size=2)), tools=draw(TOOLS), **details)


@given(st.lists(model_calls(), max_size=8))
def test_calls_survive_packing(calls):
    assert list(unpack(json.loads(json.dumps(pack(calls))))) == calls


def test_a_trial_holds_the_messages_that_were_sent(tmp_path):
    model = ScriptedModel(lambda messages: "A note." if len(messages) == 1 else "<think>Hm.</think>Action: wait")
    run = run_guess(tmp_path, model=model, arms=["reflexion"], limit=1, max_trials=2)
    calls = [call for trial in run.trials for call in trial.calls]
    assert [list(call.messages) for call in calls] == [call["messages"] for call in model.calls]
    assert [call.role for call in calls] == ["agent"] * 3 + ["reflector"] + ["agent"] * 3
    assert calls[0].reply == "<think>Hm.</think>Action: wait"


def one_growing_prompt(model):
    prompt = [{"role": "user", "content": "PREAMBLE"}]

    def agent(observation, info):
        prompt[0]["content"] += f"\n{observation}"
        return model(prompt).text

    return agent


def test_a_prefix_is_stored_once_in_a_chat_and_in_a_growing_prompt(tmp_path):
    options = {"model": ScriptedModel("wait"), "arms": ["retry"], "limit": 1, "max_trials": 1}
    for name, agent in (("chat", {}), ("prompt", {"agent_factory": one_growing_prompt})):
        sizes = []
        for steps in (20, 200):
            run = run_guess(tmp_path / f"{name}{steps}", env_args={"max_steps": steps}, **options, **agent)
            sizes.append((run.path / "trials.jsonl").stat().st_size)
        assert sizes[1] < 10 * sizes[0]
    assert [call.messages[0]["content"].count("\n") for call in run.trials[0].calls] == list(range(1, 201))
