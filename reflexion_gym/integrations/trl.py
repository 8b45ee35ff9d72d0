"""Arguments for TRL's `GRPOTrainer`, to train an agent that calls tools or one that reflects."""

from __future__ import annotations

import inspect
import json
import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError, missing_extra, unknown_name
from reflexion_gym.core.roles import Info, Message, ToolSchema
from reflexion_gym.envs.memory_wrapper import open_task, require_no_memory_wrapper
from reflexion_gym.envs.task_env import use_for_training
from reflexion_gym.envs.task_sources import first_task_ids, tools_of
from reflexion_gym.envs.tools import tool_schema
from reflexion_gym.wrappers.self_reflection import SelfReflectionWrapper

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
try:
    import huggingface_hub.constants
    import trl  # noqa: F401
    from datasets import Dataset
except ImportError as error:
    raise missing_extra("trl", "Training with TRL") from error
# The variable is read once, and TRL may have been imported before us.
huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY |= os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"

__all__ = ["with_reflection", "with_tools"]

EnvFactory = Callable[[], gym.Env[str, str]]
Credit = Literal["episode", "reflection"]
_ACT = tool_schema("act", "Send one action to the environment.", action="The action, as text.")
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_OVER = "The episode is over. Make no more calls."
_MARK = "\ue000reply\ue000"


def with_tools(make_env: EnvFactory, *, limit: int | None = None) -> dict[str, Any]:
    """Returns arguments for `GRPOTrainer` that train an agent to use an env's tools. A rollout is one trial.

    Args:
        make_env: A function that returns a new env on each call.
        limit: Train only on this many of the first tasks. An env without task ids needs it.

    Returns:
        The keyword arguments `environment_factory` and `train_dataset`.
    """
    with make_env() as env:
        require_no_memory_wrapper(env, "with_tools")
        schemas, task_ids = tools_of(env), first_task_ids(env, limit)
    methods = {schema["function"]["name"]: _method(schema, bool(schemas)) for schema in schemas or [_ACT]}
    for name in methods.keys() & {"reset", "get_reward"}:
        raise ConfigError(f"TRL keeps the name {name} for itself. Give that tool another name.")
    environment = type("Reflexion", (_ToolEnvironment,), methods)
    rows = [{"prompt": [{"role": "user", "content": ""}], "task_id": task_id} for task_id in task_ids]
    return {"environment_factory": lambda: environment(make_env()), "train_dataset": Dataset.from_list(rows)}


class _ToolEnvironment:
    """An env as TRL wants it. TRL offers its other public methods as tools, and reuses it for many rollouts."""

    def __init__(self, env: gym.Env[str, str]) -> None:
        use_for_training(env)
        self._env, self._reward, self._is_over = env, 0.0, True
        self._outage: Exception | None = None

    def reset(self, task_id: str, **other_columns: Any) -> str:
        observation, info = open_task(self._env, task_id)
        self._reward, self._is_over, self._outage = 0.0, False, None
        return f"{info.get('instructions', '')}\n\nAct by calling the tools.\n\n{observation}".lstrip()

    def get_reward(self) -> float:
        if self._outage:  # Raised here, because TRL shows a tool's error to the model and trains on the rollout.
            raise self._outage
        return self._reward

    def _step(self, action: str) -> str:
        if self._is_over:
            return _OVER
        try:
            observation, reward, terminated, truncated, _ = self._env.step(action)
        except Exception as error:  # noqa: BLE001
            self._outage, self._is_over = error, True
            return _OVER
        self._reward, self._is_over = self._reward + float(reward), terminated or truncated
        return f"{observation}\n{_OVER}" if self._is_over else observation


def _method(schema: ToolSchema, as_call: bool) -> Callable[..., str]:
    """Returns a method for the tool, with the signature and docstring from which TRL rebuilds its schema."""
    tool = schema["function"]
    form = tool.get("parameters") or {}
    properties, required = form.get("properties", {}), form.get("required", ())

    def call(self: _ToolEnvironment, /, **arguments: Any) -> str:
        if as_call:
            return self._step(json.dumps({"name": tool["name"], "arguments": arguments}))
        return self._step(str(arguments["action"]))

    Parameter = inspect.Parameter
    hints = {name: _TYPES.get(str(each.get("type")), str) for name, each in properties.items()}
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if name in required else None, annotation=hint)
        for name, hint in hints.items()
    ]
    call.__signature__ = inspect.Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *parameters])  # type: ignore[attr-defined]
    call.__name__ = tool["name"]
    call.__annotations__ = hints
    described = "".join(f"\n    {name}: {each.get('description') or name}" for name, each in properties.items())
    call.__doc__ = (tool.get("description") or tool["name"]) + (described and f"\n\nArgs:{described}")
    return call


def with_reflection(
    make_env: EnvFactory, *, credit: Credit = "episode", limit: int | None = None, **wrapper_arguments: Any
) -> dict[str, Any]:
    """Returns arguments for `GRPOTrainer` that train an agent to reflect and try again.

    A rollout is one episode of `SelfReflectionWrapper`, which has one chat for each trial and each reflection. TRL
    trains on one sequence for each rollout, so one of those chats is drawn at random.

    Args:
        make_env: A function that returns a new env on each call.
        credit: Which chat is trained on. With `"episode"` it is any of them, and earns the episode's reward. With
            `"reflection"` it is a reflection, and earns 1 if the next trial succeeds. An episode without a reflection
            is then left out.
        limit: Train only on this many of the first tasks. An env without task ids needs it.
        **wrapper_arguments: Arguments for `SelfReflectionWrapper`, such as `max_trials`.

    Returns:
        The keyword arguments `rollout_func`, `reward_funcs` and `train_dataset`.
    """
    if credit not in ("episode", "reflection"):
        raise unknown_name("credit", credit, ["episode", "reflection"])
    envs = [SelfReflectionWrapper(make_env(), **wrapper_arguments)]

    def rollout_func(prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        envs.extend(SelfReflectionWrapper(make_env(), **wrapper_arguments) for _ in range(len(prompts) - len(envs)))
        rollouts = [_Rollout(env, task_id, trainer) for env, task_id in zip(envs, prompts, strict=False)]
        while running := [rollout for rollout in rollouts if rollout.reward is None]:
            contexts = [rollout.chats[-1].prompt + rollout.chats[-1].completion for rollout in running]
            sampled, logprobs, *_ = trainer._generate_single_turn(contexts, None, {}, 1)
            for number, rollout in enumerate(running):
                rollout.step(sampled[number], logprobs[number] if logprobs else None)
        draw = random.Random(f"{trainer.args.seed}/{trainer.state.global_step}/{trainer.accelerator.process_index}")
        chats, rewards = zip(*(rollout.credited(credit, draw) for rollout in rollouts), strict=True)
        return {
            "prompt_ids": [chat.prompt for chat in chats],
            "completion_ids": [chat.completion for chat in chats],
            "logprobs": [chat.logprobs for chat in chats] if logprobs else None,
            "env_mask": [chat.mask for chat in chats],
            "env_reward": list(rewards),
        }

    rows = [{"prompt": task_id} for task_id in first_task_ids(envs[0], limit)]
    return {"rollout_func": rollout_func, "reward_funcs": _env_reward, "train_dataset": Dataset.from_list(rows)}


def _env_reward(env_reward: list[float | None], **others: Any) -> list[float | None]:
    return env_reward


@dataclass
class _Chat:
    """One trial or one reflection, as tokens. `mask` is 1 on those that the policy sampled."""

    phase: str
    trial: int
    prompt: list[int]
    completion: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    def extend(self, tokens: list[int], *, sampled: bool, logprobs: list[float] | None = None) -> None:
        self.completion += tokens
        self.mask += [int(sampled)] * len(tokens)
        self.logprobs += logprobs or [0.0] * len(tokens)


class _Rollout:
    """One episode. It keeps the sampled tokens, because encoding their text again could give other tokens."""

    def __init__(self, env: SelfReflectionWrapper, task_id: str, trainer: Any) -> None:
        self._env, self._trainer, self._tokenizer = env, trainer, trainer.processing_class
        self.chats: list[_Chat] = []
        self.reward: float | None = None
        self._winning_trial: int | None = None
        self._begin_chat(open_task(env, task_id)[1])

    def step(self, tokens: list[int], logprobs: list[float] | None) -> None:
        chat = self.chats[-1]
        chat.extend(tokens, sampled=True, logprobs=logprobs)
        _, reward, terminated, _, info = self._env.step(self._tokenizer.decode(tokens, skip_special_tokens=True))
        if terminated:
            self.reward, self._winning_trial = reward, info["trial"] if info["success"] else None
        elif (info["phase"], info["trial"]) != (chat.phase, chat.trial):
            self._begin_chat(info)
        else:
            around = [{"role": "user", "content": "."}, {"role": "assistant", "content": _MARK}, info["messages"][-1]]
            between = self._encode(self._render(around).partition(_MARK)[2])
            has_ended_its_turn = tokens[-1:] == between[:1] and between[0] in self._tokenizer.all_special_ids
            chat.extend(between[has_ended_its_turn:], sampled=False)

    def credited(self, credit: Credit, draw: random.Random) -> tuple[_Chat, float | None]:
        if credit == "episode":
            return draw.choice(self.chats), self.reward
        if reflections := [chat for chat in self.chats if chat.phase == "reflect"]:
            chat = draw.choice(reflections)
            return chat, float(self._winning_trial == chat.trial + 1)
        only = self.chats[0]
        only.mask = [0] * len(only.mask)
        return only, None

    def _begin_chat(self, info: Info) -> None:
        self.chats.append(_Chat(info["phase"], info["trial"], self._encode(self._render(info["messages"]))))

    def _render(self, messages: list[Message]) -> str:
        settings = {"chat_template": self._trainer.chat_template, **self._trainer.chat_template_kwargs}
        return str(
            self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **settings)
        )

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))
