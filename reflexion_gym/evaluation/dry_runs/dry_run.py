"""A dry run: every check of a run, and what it would do, as plain data. It pays and writes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.metering import Meter, Request, WouldSpend, refuse_to_spend
from reflexion_gym.core.roles import Info, Message
from reflexion_gym.envs.endings import discard_trial
from reflexion_gym.envs.task_sources import context_of, task_source, tools_of
from reflexion_gym.evaluation.analysis.cautions import cautions
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.dry_runs.pilot import no_projection, projection
from reflexion_gym.evaluation.records.folder import stored_manifest
from reflexion_gym.evaluation.records.index import Index
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.resuming import continued
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.evaluation.running.arms import ArmPlan
from reflexion_gym.evaluation.running.preparing import PreparedRun, prepare
from reflexion_gym.evaluation.running.trial_runner import seed_of
from reflexion_gym.evaluation.settings import RunSpec
from reflexion_gym.loop.attempt import Attempt, play_out
from reflexion_gym.loop.building import build_loop
from reflexion_gym.registry.builtin import MODEL_AGENTS

_NO_PILOT = (
    "A forecast of the cost needs a small run first. Make one with --limit 20 --shuffle, and name it as --pilot."
)


def plan_of_run(spec: RunSpec, pilot: Path | None) -> Figures:
    """Returns what the run would do and cost. The `pilot` is a small earlier run, by default the one in `out`."""
    with at_no_cost():
        prepared = prepare(spec, may_spend=False)
    path, manifest = prepared.path, prepared.manifest
    if old := stored_manifest(path):
        continued(old, manifest, Index(path, old), [], path, assume_same=spec.assume_same)
        pilot = pilot or path
    if pilot is None:
        projected = no_projection(_NO_PILOT)
    else:
        projected = projection(results_of(Run(pilot)), manifest, is_resumed=pilot.resolve() == path.resolve())
    return {
        "env": manifest.env.name,
        "tasks": {"run": list(manifest.tasks)},
        "repeats": manifest.repeats,
        "arms": planned_arms(manifest),
        "first_prompt": longest_first_prompt(prepared),
        "cautions": list(cautions(manifest, len(manifest.tasks) * manifest.repeats)),
        "projection": projected,
    }


@contextlib.contextmanager
def at_no_cost() -> Iterator[None]:
    """Turns a call of a model within the block into an error."""
    try:
        with in_context(CallContext(Meter(may_spend=refuse_to_spend))):
            yield
    except WouldSpend:
        raise ConfigError(
            "Making the env or an agent calls a model, and a dry run pays for nothing. Run it with --limit 1 instead."
        ) from None


def planned_arms(manifest: Manifest) -> Sequence[Figures]:
    return [
        {
            "name": name,
            "strategy": arm.strategy,
            "agent": arm.agent.name,
            "model": arm.agent.model and arm.agent.model["name"],
            "evaluator": arm.evaluator.name,
            "max_trials": manifest.rules(name).max_trials,
        }
        for name, arm in manifest.arms.items()
    ]


def longest_first_prompt(prepared: PreparedRun) -> Figures:
    """Returns the longest of the arms' first prompts. They differ only by a skill, so that one shows the most."""
    prompts = {arm.name: _first_prompt(prepared, arm) for arm in prepared.plan.arms}
    return {
        "task_id": prepared.manifest.order(0)[0],
        "messages": max(prompts.values(), key=lambda each: len(str(each))),
    }


def _first_prompt(prepared: PreparedRun, arm: ArmPlan) -> list[Message] | None:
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
