"""A dry run: every check of a run, and what it would do, as plain data. It pays and writes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.metering import Meter, WouldSpend, refuse_to_spend
from reflexion_gym.evaluation.analysis.notes import cautions
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.dry_runs.first_prompt import first_prompt
from reflexion_gym.evaluation.dry_runs.pilot import no_projection, projection
from reflexion_gym.evaluation.records.folder import stored_manifest
from reflexion_gym.evaluation.records.index import Index
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.resuming import continued
from reflexion_gym.evaluation.running.preparing import PreparedRun, prepare
from reflexion_gym.evaluation.settings import RunSpec

_NO_PILOT = (
    "There is no pilot, so nothing is projected. Run about 20 tasks with --limit 20 --shuffle, and give --pilot."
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
    prompts = {arm.name: first_prompt(prepared, arm) for arm in prepared.plan.arms}
    return {
        "task_id": prepared.manifest.order(0)[0],
        "messages": max(prompts.values(), key=lambda each: len(str(each))),
    }
