import copy
import functools
import json

import gymnasium as gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_gym import Completion, FunctionEnv, Model, Outcome, ReflexionWrapper, ScriptedModel, TaskEnv, play
from reflexion_gym.agents import CoTAgent, ReActAgent
from reflexion_gym.models.messages import completion_of
from reflexion_gym.replies.labels import usable_text
from reflexion_gym.replies.thinking import before_end_token, strip_thinking

FORMS = [
    "Action: {}",
    "<action>{}</action>",
    "<notes>\nAction: dance\nObservation: none\n</notes>\n<ACTION>\n{}\n</ACTION>",
    "Thought: next comes this. <action>{}</action>",
    "<action>{}",
    "<answer>{}</answer>",
    "Action: <action>{}</action>",
    "<action>Action: {}</action>",
    "<action>{}</action>\n<observation>made up</observation>\n<action>dance</action>",
    "Think: I go on.\n\nAct: {}",
    "Think: I go on. Act: {}",
    "**Act 3:** `{}`\nObs 3: made up\nAct 4: dance",
    "Reasoning: so.\nObservation: I saw a room.\nCommand: {}",
    "So next:\n\\boxed{{{}}}",
    "Action: $\\boxed{{\\text{{{}}}}}$",
    lambda command: json.dumps({"thought": "Action: dance", "action": command}),
    lambda command: f"Here it is:\n```json\n{json.dumps({'Command': command}, indent=1)}\n```",
    lambda command: f"Action:\n```\n{json.dumps({'action': command}, indent=1)}\n```",
    lambda command: str({"action": command}),
]
THINKING = [
    "{}",
    *(f"<{tag}>\nAction: dance\n<action>dance</action>\n</{tag}>\n{{}}" for tag in ("think", "thinking", "reasoning")),
    "[THINK]Act: dance[/THINK]{}",
    "\\boxed{{dance}}\n</thinking>\n{}",
    "<|channel|>analysis<|message|>Action: dance<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "analysisAction: dance.assistantfinal{}",
    "{}<|im_end|>\n<|im_start|>user\nAction: dance",
]
QA_COMMANDS = ["Search[Vellmar]", "Search[Oss (river)]", "Lookup[river]", "Finish[The Oss]", "Finish[REFUTES]"]


@functools.cache
def make(name):
    return gym.make(f"Reflexion-{name}-v0", split="sample").unwrapped


def opened(name):
    make(name).reset(seed=0)
    return make(name)


@pytest.mark.parametrize("name", ["AlfWorld", "HotPotQA", "FEVER", "WebShop", "TextWorld"])
@settings(max_examples=40)
@given(st.data())
def test_a_command_in_any_form_takes_the_step_of_the_bare_command(name, data):
    if name == "TextWorld":
        pytest.importorskip("textworld", reason='needs the extra "alfworld"')
    env, steps = make(name), []
    info, ended = env.reset(seed=0)[1], False
    while len(steps) < 4 and not ended:
        command = data.draw(st.sampled_from(info.get("admissible_commands", QA_COMMANDS)))
        steps.append((command, result := env.step(command)))
        info, ended = result[4], any(result[2:4])
    env.reset(seed=0)
    for command, result in steps:
        form = data.draw(st.sampled_from(FORMS))
        reply = data.draw(st.sampled_from(THINKING)).format(form(command) if callable(form) else form.format(command))
        assert env.step(reply) == result, reply
        assert result[4]["understood"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("thinking", THINKING)
def test_every_form_comes_through_the_react_agent(form, thinking):
    reply = thinking.format(form("go to shelf 1") if callable(form) else form.format("go to shelf 1"))
    action = ReActAgent(ScriptedModel(reply))(*make("AlfWorld").reset(seed=0))
    assert make("AlfWorld").step(action)[4]["command"] == "go to shelf 1"


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("<search>Oss</search>\n<information>made up</information>\n<answer>x</answer>", "Search[Oss]"),
        ("<answer>x</answer>\nNo:\n<answer>Oss</answer>", "Finish[Oss]"),
        ("I answer between <answer> and </answer>.\n<search>Oss</search>", "Search[Oss]"),
        ("Thought: not yet <answer>x</answer>, I think.\nSearch[Oss]", "Search[Oss]"),
        ("Action: Search[Oss]\n<answer>x</answer>", "Search[Oss]"),
        ("Search[Oss]\nObservation: made up\n<answer>x</answer>", "Search[Oss]"),
        ("Maybe \\boxed{x}.\nSearch[Oss]", "Search[Oss]"),
        ("\\boxed{x}, or rather \\boxed{\\textbf{R\\&D}}", "Finish[R&D]"),
        ("Action: Finish[\\boxed{Oss}]", "Finish[Oss]"),
        ("Final Answer:\n\\[\n\\boxed{Oss}\n\\]", "Finish[Oss]"),
        ('{"action": "Final Answer", "action_input": "Oss"}', "Finish[Oss]"),
        ('{"reasoning": "so", "answer": 1984}', "Finish[1984]"),
        ('Action: Search[{"a": 1}]', 'Search[{"a": 1}]'),
        ("Thought: the town.\nSearch[Oss]\n<answer>x</answer>", "Search[Oss]"),
        ("Thought: I could say <answer>x</answer>\nSearch[Oss]", "Search[Oss]"),
        ('Thought: hm\n{"name": "Finish", "arguments": {"answer": "x"}} is too early.\nSearch[Oss]', "Search[Oss]"),
        ('I search.\nSearch[Oss]\nSearch("x")', "Search[Oss]"),
        ("Answer: Oss\n\nExplanation: see \\boxed{1}", "Finish[Oss]"),
        ("<answer>\nBased on the pages:\n\\boxed{Oss}\n</answer>", "Finish[Oss]"),
        ("Action: Finish\n<answer>Oss</answer>", "Finish[Oss]"),
        ("<plan>\n1. Action: Finish[x]\n</plan>\nAction: Search[Oss]", "Search[Oss]"),
        ('{"action": "answer", "answer": "Oss"}', "Finish[Oss]"),
        ('{"action": "Search[a <think> b]"}', "Search[a <think> b]"),
        ("<|channel|>commentary<|message|>Now.<|end|><|channel|>final<|message|>Search[Oss]", "Search[Oss]"),
        ('<|channel|>final <|constrain|>json<|message|>{"answer": "Oss"}', "Finish[Oss]"),
        ("Action: Search[C#]<|im_end|>", "Search[C#]"),
    ],
)
def test_a_reply_with_two_readings_has_one_rule(reply, command):
    assert opened("HotPotQA").step(reply)[4]["command"] == command


@pytest.mark.parametrize("name", ["AlfWorld", "HotPotQA", "FEVER", "WebShop"])
@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I am not sure what to do here.",
        "<thinking>\nAction: look\n<search>Oss</search>\n\\boxed{look}",
        "analysisMaybe I say <action>look</action>",
        '<think><tool_call>{"name": "search", "arguments": {"query": "x"}}</tool_call></think>',
        "Think: I will look.\nDo => look around",
        "Thought: it may be \\boxed{look}, but\nI am unsure.",
    ],
)
def test_a_reply_without_a_command_is_not_understood(name, reply):
    assert opened(name).step(reply)[4]["understood"] is False


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("AlfWorld", "go to moon 9"),
        ("AlfWorld", "take mug from desk"),
        ("AlfWorld", "think: where is it?"),
        ("HotPotQA", "Search[no such page]"),
        ("WebShop", "click[no such button]"),
    ],
)
def test_a_command_that_fails_in_the_world_is_understood(name, command):
    assert opened(name).step(command)[4]["understood"] is True


def test_a_plan_inside_a_thought_is_not_carried_out():
    thought = "think: First I need a mug. Next step: go to desk 1"
    assert opened("AlfWorld").step(thought)[4]["command"] == thought


def test_fever_reads_its_own_labels():
    assert opened("FEVER").step("It is false.\n**Verdict:** REFUTES")[4]["command"] == "Finish[REFUTES]"


def test_a_draft_in_a_reply_that_the_server_took_for_thinking_does_not_count():
    reasoning = "An idea:\nAction: Finish[x]\nNo. Better:\nAction: Search[Oss]"
    assert completion_of({"message": {"reasoning": reasoning}}, None).text == "Action: Search[Oss]"


class Echo(TaskEnv):
    def load_tasks(self, split, data):
        return {"only": data}

    def start(self, task):
        return task

    def act(self, command):
        return Outcome(command)


@pytest.mark.parametrize(
    ("opening", "reply", "command"),
    [
        ("Go.", "<action>north</action>", "north"),
        ("Go.", "<answer>a\nb</answer>", "a\nb"),
        ("Go.", "Think: so.\nAct: north", "north"),
        ("Go.", '{"thought": "so", "action": "north"}', "north"),
        ("Go.", "It is \\boxed{\\frac{1}{2}}.", "\\frac{1}{2}"),
        ("Go.", '{"action": "move", "steps": 2}', None),
        *(("Go.", each, None) for each in ("move: e2e4", "Answer: 4", '{"command": "ls"}', "echo \\boxed{3}")),
        *(("Go.", each, None) for each in ("grep <eos> vocab.txt", "analysisReport")),
        ("Go.", "Action: echo \\boxed{3}", "echo \\boxed{3}"),
        ("Go.", "image: web\ncommand: serve", None),
        ("Reply in <answer> tags.", "<answer>4</answer>", None),
        ("Use <reasoning> and <answer>.", "<reasoning>so</reasoning><answer>4</answer>", None),
        ("Put it in \\boxed{}.", "\\boxed{4}", None),
        ("Reply in JSON.", '{"answer": 4}', None),
        ("Write `answer: X`.", "answer: 4", None),
    ],
)
def test_a_users_env_reads_all_forms_but_those_that_it_asks_for(opening, reply, command):
    env = Echo(data=opening)
    env.reset()
    assert copy.deepcopy(env).step(reply)[0] == env.step(reply)[0] == (command or reply)


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        ("?", "Thought: so.\nAnswer: <answer>4</answer>", "4"),
        ("?", "**Final Answer:** The result is\n$$\\boxed{4}$$", "4"),
        ("?", "<answer>Answer: 4</answer>", "4"),
        ("?", '```json\n{"reasoning": "so", "answer": "4"}\n```', "4"),
        ("?", "Action:\n```sql\nSELECT '<answer>'\n```", "SELECT '<answer>'"),
        ("Use \\boxed{}.", "Action: \\boxed{4}", "\\boxed{4}"),
        ("Give JSON.", 'Action: {"answer": 4}', '{"answer": 4}'),
    ],
)
def test_check_gets_the_answer_in_the_form_that_its_prompt_asks_for(question, reply, answer):
    env = ReflexionWrapper(FunctionEnv(data=[{"question": question}], check=lambda row, said: True), strategy="retry")
    assert play(env, CoTAgent(ScriptedModel(reply))).answer == answer


@pytest.mark.parametrize(
    "text",
    [
        'x = "<thinking>"\ny = "</thinking>"',
        "```xml\n<thought>\nkept\n</thought>\n```",
        "I use no <reasoning> tag.",
        "analysis of the data",
        "<s>struck</s>",
        'end = "a<|im_end|>"',
        '"""\n<|endoftext|>\n"""',
    ],
)
def test_a_mark_that_is_only_text_stays(text):
    assert before_end_token(strip_thinking(text)) == text


def test_a_model_leaves_the_marks_that_its_caller_asked_for():
    model = Model(ScriptedModel("<reasoning>so</reasoning> 4"))
    assert model([{"role": "user", "content": "Use <reasoning> tags."}]).text == "<reasoning>so</reasoning> 4"
    assert model([{"role": "user", "content": "Go."}]).text == "4"


@pytest.mark.parametrize(
    ("text", "thought", "is_read"),
    [
        ("Thought: so.\nAction: look\nAnd th", False, True),
        ("I look.\nAction: look\nObservation: made u", False, True),
        ("Here it is:\n```python\nx = 1\n```\nIt work", False, True),
        ("Maybe I write\nAction: look\nObservation: none\nHmm, n", False, False),
        ("positive", False, True),
        ("Well.\nAction: look\nAnd th", True, True),
        ("Well.\nAction: look\nBut wai", False, False),
    ],
)
def test_what_is_read_of_a_reply_that_was_cut_off(text, thought, is_read):
    assert usable_text(Completion(text, cut_off=True, thought=thought)) == text * is_read


PIECES = [*"{}[]()<>\"'`:\n\\ ", "Action: ", "Act: ", "<action>", "</action>", "<answer>", "\\boxed{", "<tool_call>"]
PIECES += ['{"name": ', '"search"', '"arguments": ', "search(", "query=", "```", "<thinking>", "Answer:", "null", "1"]


@pytest.mark.parametrize("name", ["AlfWorld", "HotPotQA", "WebShop"])
@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gets_an_observation(name, reply):
    observation, *_, info = opened(name).step(reply)
    assert (type(observation), type(info["command"]), type(info["understood"])) == (str, str, bool)
