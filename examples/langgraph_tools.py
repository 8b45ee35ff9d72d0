"""A LangGraph agent that plays any env with tools. It calls $MODEL at $OPENAI_BASE_URL.

reflexion-gym run hotpotqa --agent langgraph_tools:Player --model "$MODEL"
"""

import json
import os
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph

from reflexion_gym import Attempt, Reply, Usage

MODEL = os.environ["MODEL"].removeprefix("openai:")


class Player:
    def play(self, attempt: Attempt) -> Reply:
        model = ChatOpenAI(model=MODEL, temperature=attempt.info.get("temperature")).bind_tools(attempt.tool_schemas)

        def calls(state: Any) -> Any:  # Broken calls go to the env too, which tells the model what is wrong.
            return state["messages"][-1].tool_calls + state["messages"][-1].invalid_tool_calls

        def act(call: Any) -> Any:
            observation = attempt.act(json.dumps({"name": call["name"], "arguments": call["args"]}))
            return ToolMessage(observation, tool_call_id=call["id"])

        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", lambda state: {"messages": list(map(act, calls(state)))})
        graph.add_edge(START, "model")
        graph.add_conditional_edges("model", lambda state: "tools" if calls(state) else END)
        graph.add_conditional_edges("tools", lambda state: END if attempt.done else "model")

        prompt = attempt.info["instructions"] + "\n\nAct by calling the tools, one at a time."
        opening = {"messages": [("system", prompt), ("user", attempt.observation)]}
        messages = graph.compile().invoke(opening, {"recursion_limit": 1000})["messages"]
        counts = [message.usage_metadata for message in messages if message.type == "ai"]
        tokens = (sum(each[key] for each in counts) for key in ("input_tokens", "output_tokens"))
        return Reply(messages[-1].text, usage=Usage(*tokens) if all(counts) else None)
