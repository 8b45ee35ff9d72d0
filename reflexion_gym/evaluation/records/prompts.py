"""Fingerprints of a run's prompts. When one changes, the run goes on, and its summary says from which trial."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from reflexion_gym.core.trial_json import JsonObject
from reflexion_gym.loop.role import ROLES

ENVS_PROMPT = "env's prompt"
_BUILT_IN_ENVS = ("Reflexion-", "reflexion_gym:Reflexion-")


def prompt_versions(
    env: str, instructions: Mapping[str, str], arms: Mapping[str, JsonObject], strategies: Mapping[str, Sequence[str]]
) -> list[JsonObject]:
    """Returns the first version of each prompt of a run.

    Args:
        env: The env's name. The instructions of a user's own env are a setting, which a resume may not change.
        instructions: The manifest's `instructions_hash`.
        arms: The manifest's `arms`.
        strategies: The hashes of the prompts of each arm's strategies.
    """
    hashes: dict[tuple[str | None, str], str] = {}
    if env.startswith(_BUILT_IN_ENVS):
        hashes[None, ENVS_PROMPT] = "".join(digest for task_id, digest in instructions.items() if task_id)
    for name, arm in arms.items():
        hashes[name, "strategy's prompt"] = "+".join(strategies[name])
        hashes |= {(name, f"{role}'s prompt"): arm[role]["prompt_hash"] for role in ROLES if arm.get(role)}
    return [
        {"arm": arm, "part": part, "fingerprints": [digest], "since": 0}
        for (arm, part), digest in hashes.items()
        if digest
    ]
