"""A LangGraph agent that plays any env with tools. It calls $OPENAI_MODEL at $OPENAI_BASE_URL.

reflexion-gym run hotpotqa --agent langgraph_tools:Player --model openai:gpt-4o-mini
"""

import json
import os
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from reflexion_gym import Attempt, Reply, Usage

MODEL = os.environ.get("OPENAI_MODEL", "gpt-4o-mini")


class Player:
    def play(self, attempt: Attempt) -> Reply:
        def tool(name: str, description: str, parameters: dict[str, Any]) -> Any:
            def act(**arguments: Any) -> str:
                return attempt.act(json.dumps({"name": name, "arguments": arguments}))

            return StructuredTool(name=name, description=description, args_schema=parameters, func=act)

        model = ChatOpenAI(model=MODEL, temperature=attempt.info.get("temperature"))
        prompt = attempt.info["instructions"] + "\n\nAct by calling the tools, one at a time."
        graph = create_agent(model, [tool(**each["function"]) for each in attempt.tool_schemas], system_prompt=prompt)
        for state in graph.stream({"messages": [("user", attempt.observation)]}, stream_mode="values"):
            messages = state["messages"]
            if attempt.done:
                break
        counts = [message.usage_metadata for message in messages if message.type == "ai"]
        tokens = (sum(each[key] for each in counts) for key in ("input_tokens", "output_tokens"))
        return Reply(messages[-1].text, usage=Usage(*tokens) if all(counts) else None)
