"""The first prompt that a run would send."""

from __future__ import annotations

import contextlib
from typing import NoReturn

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.metering import Meter, Request, WouldSpend, refuse_to_spend
from reflexion_gym.core.roles import Info, Message
from reflexion_gym.envs.endings import discard_trial
from reflexion_gym.envs.task_sources import context_of, task_source, tools_of
from reflexion_gym.evaluation.records.records import Job
from reflexion_gym.evaluation.running.arms import ArmPlan
from reflexion_gym.evaluation.running.preparing import PreparedRun
from reflexion_gym.evaluation.running.trial_runner import seed_of
from reflexion_gym.loop.attempt import Attempt, play_out
from reflexion_gym.loop.building import build_loop
from reflexion_gym.registry.builtin import MODEL_AGENTS


def first_prompt(prepared: PreparedRun, arm: ArmPlan) -> list[Message] | None:
    """Returns a built-in agent's first messages, or what any other is shown. It is `None` if that takes a paid call."""
    plan, roles = prepared.plan, prepared.roles[arm.name]
    job = Job(prepared.manifest.order(0)[0], 0)
    sent: list[Message] = []

    def keep_and_refuse(request: Request) -> NoReturn:
        sent[:] = request.messages
        refuse_to_spend()

    with (
        contextlib.suppress(WouldSpend),
        in_context(CallContext(Meter(may_spend=refuse_to_spend))),
        plan.env.make() as env,
        contextlib.ExitStack() as cleanup,
    ):
        cleanup.callback(discard_trial, env)
        observation, info = task_source(env).open(job.task_id, seed_of(plan.seed, job, 0), {})
        loop = build_loop(
            arm.strategies_in(0),
            plan.rules(arm),
            evaluator=roles["evaluator"],
            reflector=roles.get("reflector"),
            window=arm.window,
            model=arm.strategy_model,
        )
        episode = loop.begin(job.task_id, observation, info, context_of(env))
        listening = Meter(around_new_call=keep_and_refuse, may_spend=refuse_to_spend)
        if arm.roles["agent"].name in MODEL_AGENTS:  # Any other might pay where no meter can stop it.
            with contextlib.suppress(WouldSpend), in_context(CallContext(listening)):
                play_out(roles["agent"], Attempt(episode.prompt, episode.info(info), tools_of(env), _no_step))
        shown = {"instructions": episode.opening.instructions, "observation": episode.prompt}
        return sent or [{"role": role, "content": text} for role, text in shown.items() if text]
    return None


def _no_step(action: str) -> tuple[str, Info, bool]:
    return "", {}, True
