"""The answer that a model finally states. Each line of answers.jsonl is a reply with the outcome that it must have."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_gym import FunctionEnv, Outcome, ReflexionWrapper, ScriptedModel, TaskEnv, evaluate, play
from reflexion_gym.agents import CoTAgent, ReActAgent
from tests.replies.test_cases import opened

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
CASES = [json.loads(line) for line in Path(__file__).with_name("answers.jsonl").read_text().splitlines()]
ENVS = ("FunctionEnv", "Reflexion-", "evaluate(", "a user's TaskEnv")


def cases(env):
    return pytest.mark.parametrize(
        "case", [each for each in CASES if each["env"].startswith(env)], ids=lambda each: each["kind"]
    )


def checked(reply, question="How many crates are left?", agent=CoTAgent):
    env = FunctionEnv(data=[{"question": question}], check=lambda row, answer: True)
    return play(ReflexionWrapper(env, strategy="retry"), agent(ScriptedModel(reply))).answer


def test_no_case_is_left_out():
    assert all(case["env"].startswith(ENVS) for case in CASES)


@cases(ENVS[0])
def test_check_gets_the_answer(case):
    assert checked(case["input"]["reply"], case["input"]["question"]) == case["expected"]


@cases(ENVS[1])
def test_an_env_gets_the_command(case):
    info = opened(case)[0].step(case["input"])[4]
    assert (info["command"], info["understood"]) == (case["expected"], True)


def with_playbook(out, reply):
    def env():
        return FunctionEnv(data=[{"question": f"{number}?"} for number in range(3)], check=lambda *_: True)

    return evaluate(env, agent=lambda *_: "7", model=ScriptedModel(reply), arms=["playbook"], out=out, progress=False)


@cases(ENVS[2])
def test_a_playbook_takes_the_change(case, tmp_path):
    assert "- Count the crates twice." in with_playbook(tmp_path, case["input"]).trials[-1].memory


@pytest.mark.parametrize(("reply", "unread"), [("Crates are tricky.", 2), ("REMOVE 9", 2), ("KEEP", 0)])
def test_a_playbook_reply_that_cannot_be_read_is_counted(reply, unread, tmp_path):
    summary = with_playbook(tmp_path, reply).summary()
    assert summary["arms"]["playbook"]["unread_notes"] == unread
    assert (f"could not read 2 replies of its model, such as {reply!r}" in str(summary)) == bool(unread)


class Shell(TaskEnv):
    multiline_actions = True
    max_steps = 1

    def load_tasks(self, split, data):
        return {"only": None}

    def start(self, task):
        return "Write f.py."

    def act(self, command):
        return Outcome("Done.")


@cases(ENVS[3])
@pytest.mark.parametrize("form", ["{}", "Thought: I write it.\n{}\nObservation: Done."])
def test_an_action_of_several_lines_arrives_whole(case, form):
    trial = play(ReflexionWrapper(Shell(), strategy="retry"), ReActAgent(ScriptedModel(form.format(case["input"]))))
    assert trial.answer == case["expected"].partition(", or a documented")[0]


@pytest.mark.parametrize("context", ["search", "none"])
@pytest.mark.parametrize(
    "reply",
    [
        "<|tool_call>invoke Search(Vellmar<tool_call|>",
        "[TOOL_CALL] Finish => Oss",
        "Action: Finish[<|call_start|>Oss]",
        "Action: Search\nAction Input:\n```json\n{broken",
    ],
)
def test_markup_that_cannot_be_read_is_neither_searched_for_nor_submitted(reply, context):
    env = gym.make("Reflexion-HotPotQA-v0", split="sample", context=context)
    env.reset()
    info = env.step(reply)[4]
    assert (info["command"], info["understood"]) == ("", False)


@pytest.mark.parametrize(
    ("reply", "question", "answer"),
    [
        ("So the answer is (B).", 'End with "the answer is (X)".', "So the answer is (B)."),
        ("So \\boxed{7}.", "Put it in \\boxed{}.", "So \\boxed{7}."),
        ("Action: Compute 12 - 5\nObservation: 7\nFinal Answer: 7", "?", "7"),
        ("Action: 7\nObservation: Right.\nQuestion: And now?\nFinal Answer: 9", "?", "7"),
        ("The answer is St. John's, because it lies east.", "?", "St. John's"),
        ("The answer is 3.5.", "?", "3.5"),
        ("**Answer: 2**3**", "?", "2**3"),
    ],
)
def test_edges(reply, question, answer):
    assert checked(reply, question) == answer


@pytest.mark.parametrize("reply", ["**Answer: Oss**", "It lies there. The answer is Oss.", "**Action: Finish[Oss]**"])
def test_hotpotqa_reads_these_forms_too(reply):
    env = gym.make("Reflexion-HotPotQA-v0", split="sample", context="none")
    env.reset()
    assert env.step(reply)[4]["command"] == "Finish[Oss]"


BEFORE = [
    "Thought: I subtract.",
    "1. **Start**: twelve.\n2. **Driver's Action**: He takes five.",
    "Mechanism of Action: it blocks the pump.",
    "```python\nanswer: int = 12 - 5\nprint(answer)\n```",
    "At first I got $\\boxed{99}$, which is too many.",
    "<think>Action: 99\nThe answer is 99.</think>",
    "One might think that the answer is 99. That forgets the five.",
]
LABELLED = [
    *("Action: {}", "Answer: {}", "**Answer: {}**", "**Final Answer:** {}", "**Action: {}**", "ANSWER: ${}$"),
    *("### Answer:\n{}", "Action:\n```\n{}\n```", "Answer: \\boxed{{{}}}", "Action: <|begin_of_box|>{}<|end_of_box|>"),
    *("- Action: sell five\nAction: {}", "Action: Compute it.\n\nFinal Answer: {}", "Answer: The answer is {}."),
]
UNLABELLED = [
    "So it is $\\boxed{{{}}}$.",
    "The answer is {}.",
    "Thus, the final answer is **{}**.",
    "<answer>{}</answer>",
]
AFTER = [
    "",
    "\n\nI hope that this helps.",
    "\nExplanation: five of twelve went.",
    "\n\nA check:\n```\n7 + 5 == 12\n```",
]


@settings(max_examples=400)
@given(
    st.sampled_from(["7", "-3.5", "B", "1,200", "Oss", "x + 1", "the red one", "2/3"]),
    st.lists(st.sampled_from(BEFORE), max_size=3),
    st.one_of(
        st.tuples(st.sampled_from(LABELLED), st.sampled_from(AFTER)),
        st.tuples(st.sampled_from(UNLABELLED), st.sampled_from(AFTER[:3])),
    ),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_known_answer_in_any_mix_of_forms_reaches_the_check(answer, before, ending, newline):
    form, after = ending
    assert checked("\n\n".join([*before, form.format(answer) + after]).replace("\n", newline)) == answer
