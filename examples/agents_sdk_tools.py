"""An agent of the OpenAI Agents SDK that plays any env with tools. It calls $MODEL at $OPENAI_BASE_URL.

reflexion-gym run alfworld --agent agents_sdk_tools:Player --model "$MODEL"
"""

import json
import os
from typing import Any

from agents import Agent, FunctionTool, ModelSettings, OpenAIChatCompletionsModel, RunConfig, Runner
from agents import ToolsToFinalOutputResult as Stop
from openai import AsyncOpenAI

from reflexion_gym import Attempt, Reply, Usage

model = OpenAIChatCompletionsModel(os.environ["MODEL"].removeprefix("openai:"), AsyncOpenAI())


class Player:
    async def play(self, attempt: Attempt) -> Reply:
        async def act(context: Any, arguments: str = "{}") -> str:
            return await attempt.aact(json.dumps({"name": context.tool_name, "arguments": arguments}))

        schemas = [schema["function"] for schema in attempt.tool_schemas]
        agent = Agent(
            "player",
            instructions=attempt.info["instructions"] + "\n\nAct by calling the tools, one at a time.",
            tools=[FunctionTool(each["name"], each["description"], each["parameters"], act) for each in schemas],
            tool_use_behavior=lambda context, results: Stop(attempt.done, ""),
            model=model,
            model_settings=ModelSettings(temperature=attempt.info.get("temperature")),
        )
        # A call of an unknown tool goes to the env too, so the env's step limit comes before the SDK's, which raises.
        config = RunConfig(
            tracing_disabled=True, tool_not_found_behavior="return_error_to_model", tool_error_formatter=act
        )
        result = await Runner.run(agent, attempt.observation, max_turns=200, run_config=config)
        usage = result.context_wrapper.usage
        return Reply(result.final_output, usage=Usage(usage.input_tokens, usage.output_tokens))
