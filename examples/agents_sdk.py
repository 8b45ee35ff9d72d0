"""An agent of the OpenAI Agents SDK. It calls $MODEL at $OPENAI_BASE_URL; `--model` is only the reflector's.

reflexion-gym run sql_shop:make_env --agent agents_sdk:agent --model "$MODEL"
"""

import os
from typing import Any

from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI
from sql_shop import query

from reflexion_gym import Reply, Usage

MODEL = os.environ["MODEL"].removeprefix("openai:")


async def agent(observation: str, info: dict[str, Any]) -> Reply:
    async with AsyncOpenAI() as client:
        model = OpenAIChatCompletionsModel(MODEL, client)
        solver = Agent("solver", instructions=info["instructions"], tools=[function_tool(query)], model=model)
        config = RunConfig(tracing_disabled=True, model_settings=ModelSettings(temperature=info.get("temperature")))
        result = await Runner.run(solver, observation, run_config=config)
    usage, trace = result.context_wrapper.usage, [item.to_input_item() for item in result.new_items[:-1]]
    return Reply(result.final_output, trace=trace, usage=Usage(usage.input_tokens, usage.output_tokens))
