"""The memory of a run's stream, as a `Skill`."""

from __future__ import annotations

from collections.abc import Sequence

from reflexion_gym.core.errors import ConfigError, require_count
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.log import LoggedTrial, TrialLog, logged_chain
from reflexion_gym.core.rules import Rules
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.records.manifest import stream_id
from reflexion_gym.evaluation.records.trials import Job, without_calls
from reflexion_gym.loop.building import build_loop
from reflexion_gym.strategies.resolving import StrategyLike, strategies_of
from reflexion_gym.strategies.skills.skill import Skill
from reflexion_gym.strategies.strategy import Strategy


def frozen_stream(results: Results, arm: str, repeat: int, tasks: int | None, strategies: Sequence[Strategy]) -> Skill:
    """Returns what the arm's strategies had learnt after the stream's first so many tasks. It calls no model."""
    manifest = results.manifest
    if require_count("repeat", repeat, 0) >= manifest.repeats:
        raise ConfigError(f"repeat counts from 0, and this run has {manifest.repeats}. Give a smaller one.")
    chains = [results.index.chain(arm, Job(task_id, repeat)) for task_id in manifest.order(repeat)]
    played = max((place for place, chain in enumerate(chains, 1) if chain), default=0)
    if tasks is not None and require_count("tasks", tasks, 0) > played:
        raise ConfigError(f"This stream has played {played} tasks, not {tasks}. Give fewer, or resume the run.")
    entries: list[LoggedTrial] = []
    for chain in chains[:tasks]:
        entries += logged_chain([without_calls(results.index.read(entry)) for entry in chain])
    record = manifest.arms[arm]
    loop = build_loop(
        [strategy for strategy in strategies if strategy.scope != "task"],
        Rules(1),
        evaluator="ground-truth" if record.evaluator.name == "ground-truth" else "none",
        reflector=_no_call,
        model=_no_call,
        window=record.window or 1,
        earlier=TrialLog(entries).so_far(),
        stream=stream_id(manifest.id, arm, repeat),
    )
    return loop.freeze()


def strategies_of_arm(
    results: Results, arm: str, given: StrategyLike | None, known: Sequence[Strategy] | None
) -> Sequence[Strategy]:
    """Returns the arm's strategies. A run folder holds only their names, which suffice if they had no settings."""
    record = results.manifest.arms[results.side(arm).arm]
    if record.scope != "run":
        raise ConfigError(
            f"The memory of {arm} does not carry across tasks, so it makes no skill. Choose an arm such as insights."
        )
    if given is not None:
        return strategies_of(given)
    if known is not None:
        return known
    problem = ConfigError(
        f"The folder does not hold the code and settings of {arm}'s strategy. Give them again, as strategy=."
    )
    versions = [each for each in results.manifest.code_versions if (each.arm, each.part) == (arm, "strategy")]
    latest = versions[-1] if versions else None
    names = "+".join(latest.strategies) if latest and latest.strategies else record.strategy
    try:
        by_name = strategies_of(names.replace(":", ""))  # No name in a folder may import anything.
    except ConfigError:
        raise problem from None
    if latest and not latest.includes_model and Fingerprints().of(by_name) not in latest.fingerprints:
        raise problem
    return by_name


def _no_call(asked: object) -> str:
    raise ConfigError("This strategy asks a model in its recall, so it cannot be frozen here. Give it a freeze method.")
