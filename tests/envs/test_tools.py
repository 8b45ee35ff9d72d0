import json

import gymnasium as gym
import pytest

from benchmarks.chat_server import error, tool_calls
from reflexion_gym import ConfigError, FatalModelError, Model, ReflexionWrapper, ToolCall, evaluate, load_run, play
from reflexion_gym.agents import ToolAgent
from tests.toys import GuessEnv


def opened(name, **options):
    env = gym.make(f"Reflexion-{name}-v0", split="sample", **options)
    env.reset(seed=0)
    return env


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


@pytest.mark.parametrize(
    "reply",
    [
        call("Search", query="Vellmar"),
        call("functions.search", title="Vellmar"),
        '{"type": "function", "function": {"name": "Search", "arguments": "{\\"query\\": \\"Vellmar\\"}"}}',
        '{"tool_calls": [{"function": {"name": "Search", "arguments": {"query": "Vellmar"}}}]}',
        '{"type": "tool_use", "name": "Search", "input": {"query": "Vellmar"}}',
        '{"thought": "so", "action": "search", "query": "Vellmar"}',
        'Action:\n```json\n{\n"action": "Search",\n"action_input": "Vellmar"\n}\n```',
        f"I will search.\n{call('Search', query='Vellmar')}",
        f"<action>{call('Search', query='Vellmar')}</action>",
        f"<tool_call>{call('Search', query='Vellmar')}</tool_call>\n<tool_response>x</tool_response>\nFinish[x]",
        f"[TOOL_CALLS][{call('Search', query='Vellmar')}]",
        '[TOOL_CALLS]Search[ARGS]{"query": "Vellmar"}',
        '<|python_tag|>{"name": "Search", "parameters": {"query": "Vellmar"}}<|eom_id|>',
        '<function=Search>{"query": "Vellmar"}</function>',
        '<invoke name="Search">\n<parameter name="query">Vellmar</parameter>\n</invoke>',
        "<tool_call>Search\n<arg_key>query</arg_key>\n<arg_value>Vellmar</arg_value>\n</tool_call>",
        '<|channel|>commentary to=functions.Search <|constrain|>json<|message|>{"query": "Vellmar"}<|call|>',
        'analysisFind it.assistantcommentary to=functions.Search json{"query": "Vellmar"}',
        '<|start|>assistant to=functions.Search<|channel|>commentary json<|message|>{"query": "Vellmar"}<|call|>',
        '[TOOL_CALLS]Search[CALL_ID]a1b2c3d4e[ARGS]{"query": "Vellmar"}',
        '<|DSML|invoke name="Search"><|DSML|parameter name="query" string="true">Vellmar</|DSML|parameter>'.replace(
            "|", "\uff5c"
        ),
        'Action: Search\nAction Input: {"query": "Vellmar"}',
        f"Action: I will search.\n<tool_call>{call('Search', query='Vellmar')}</tool_call>",
        '[search(query="Vellmar")]',
        "Thought: so.\nSearch('Vellmar')",
    ],
)
def test_a_call_is_read_in_any_markup(reply):
    assert opened("HotPotQA").step(reply) == opened("HotPotQA").step("Search[Vellmar]")


@pytest.mark.parametrize(
    ("reply", "lesson"),
    [
        (call("browse", url="x"), "There is no tool 'browse'. The tools are: Search(query), Lookup(keyword), Finish"),
        ('{"name": "Search", "arguments": "{\\"query\\": "}', "not valid JSON. Call Search(query) again"),
        ('<tool_call>{"name": "Search", "arguments": {"query": "x}}</tool_call>', "not valid JSON"),
        ("<tool_call>{oops</tool_call>", "not valid JSON. The tools are"),
        (call("Finish"), "lacks answer"),
        (call("Finish", answer=["a"]), "must be text"),
    ],
)
def test_a_bad_call_gets_an_observation_to_learn_from(reply, lesson):
    observation, _, terminated, _, info = opened("HotPotQA").step(reply)
    assert lesson in observation
    assert not terminated
    assert info["understood"] is False


def test_of_several_calls_only_the_first_is_carried_out():
    reply = f"[{call('Search', query='Vellmar')}, {call('Finish', answer='x')}]"
    observation, _, terminated, _, info = opened("HotPotQA").step(reply)
    assert (info["command"], terminated) == ("Search[Vellmar]", False)
    assert observation.endswith("Only the first of your 2 tool calls was carried out. Make one call at a time.")


@pytest.mark.parametrize("text", ["a <reasoning>b</reasoning> c", "use <think> tags", "x </thought> y</s>"])
def test_marks_in_an_argument_are_text(text):
    assert opened("HotPotQA").step(call("Search", query=text))[4]["command"] == f"Search[{text}]"


def as_call(command):
    """An ALFWorld command as a tool's name and arguments."""
    verb, *words = command.replace("go to", "go_to").replace("move", "put").split()
    if len(words) > 2:
        return verb, {"thing": " ".join(words[:2]), "place": " ".join(words[3:])}
    return verb, {"thing" if verb == "use" else "place": " ".join(words)}


def test_every_kind_of_alfworld_task_is_won_through_tools():
    env = opened("AlfWorld")
    for _ in range(12):
        env.reset()
        steps = [env.step(call(name, **arguments)) for name, arguments in map(as_call, env.unwrapped.solution())]
        assert steps[-1][4]["success"]


def test_webshop_and_fever_have_tools():
    shop = opened("WebShop")
    assert "Total results" in shop.step(call("search", query="a lamp"))[0]
    assert shop.step(call("click", label="back to search"))[4]["command"] == "click[Back to Search]"
    assert opened("FEVER").step(call("Finish", answer="REFUTES"))[2]
    (only,) = opened("HotPotQA", context="gold").unwrapped.tool_schemas
    assert only["function"]["name"] == "Finish"


class GuessWithTools(GuessEnv):
    tool_schemas = (
        {"type": "function", "function": {"name": "say", "parameters": {"properties": {"digit": {"type": "integer"}}}}},
    )

    def tool_command(self, name, arguments):
        return str(arguments["digit"])


def test_a_users_env_takes_tools():
    env = GuessWithTools()
    env.reset(seed=2)
    assert env.step(call("say", digit=2))[4]["success"]
    with pytest.raises(ConfigError, match="tool_schemas must be"):
        type("Wrong", (GuessEnv,), {"tool_schemas": [{"name": "say"}]})()
    with pytest.raises(ConfigError, match="needs an env with tool_schemas"):
        play(ReflexionWrapper(GuessEnv(), strategy="retry"), ToolAgent(lambda messages: ""))


def clumsy(request):
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    return [
        tool_calls(("Search", {"query": "Vellmar"}), ("Finish", {"answer": "x"}), text="Both at once."),
        tool_calls(("Lookup", '{"keyword": ')),
        tool_calls(("Browse", {})),
        "Action: Lookup[river]",
        tool_calls(("Finish", {"answer": "Oss"})),
    ][turn]


def test_the_tools_agent_learns_of_each_slip_and_its_calls_are_cached_counted_and_recorded(server, tmp_path):
    server.respond = clumsy
    options = {"agent": "tools", "model": Model("openai:m", base_url=server.url), "env_args": {"split": "sample"}}
    options |= {"limit": 1, "arms": ["retry"], "cache_dir": tmp_path / "cache", "progress": False}
    evaluate("hotpotqa", out=tmp_path / "first", **options)
    told = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    lessons = ["Only the first", "not carried out", "not valid JSON", "no tool 'Browse'"]
    assert all(lesson in text for lesson, text in zip(lessons, told, strict=True))

    evaluate("hotpotqa", out=tmp_path / "second", **options)
    assert len(server.requests) == 5
    (trial,) = (run := load_run(tmp_path / "second")).trials
    assert (trial.success, trial.usage["agent"].total_tokens, trial.steps[0].trace) == (True, 60, "Both at once.")
    assert [list(each.messages) for each in trial.calls] == [request["messages"] for request in server.requests]
    assert trial.calls[1].tool_calls == (ToolCall(trial.calls[1].tool_calls[0].id, "Lookup", '{"keyword": '),)
    run.export(tmp_path / "sft.jsonl", format="sft")
    row = json.loads((tmp_path / "sft.jsonl").read_text())
    assert row["tools"] == server.requests[0]["tools"]
    assert row["messages"][-1]["tool_calls"][0]["function"]["name"] == "Finish"


def test_a_server_that_rejects_tools_stops_the_run(server):
    server.respond = lambda request: error(400, "this model does not support tools")
    env = ReflexionWrapper(opened("HotPotQA"), strategy="retry")
    with pytest.raises(FatalModelError, match="rejects tools"):
        play(env, ToolAgent(Model("openai:m", base_url=server.url)))
