"""A LangGraph agent. It calls $MODEL at $OPENAI_BASE_URL; `--model` is only the reflector's.

reflexion-gym run sql_shop:make_env --agent langgraph_agent:agent --model "$MODEL"
"""

import os
from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from sql_shop import query

from reflexion_gym import Reply, Usage

MODEL = os.environ["MODEL"].removeprefix("openai:")


async def agent(observation: str, info: dict[str, Any]) -> Reply:
    model = ChatOpenAI(model=MODEL, temperature=info.get("temperature"))
    graph = create_agent(model, [query], system_prompt=info["instructions"])
    _, *steps, last = (await graph.ainvoke({"messages": [("user", observation)]}))["messages"]
    counts = [message.usage_metadata for message in (*steps, last) if message.type == "ai"]
    usage = (
        Usage(*(sum(each[key] for each in counts) for key in ("input_tokens", "output_tokens")))
        if all(counts)
        else None
    )
    return Reply(last.text, trace=[getattr(step, "tool_calls", None) or step.text for step in steps], usage=usage)
