"""The control `no-repeat`: a retry whose answer has already failed is sampled again, before the env sees it."""

from __future__ import annotations

from collections.abc import Iterable

import gymnasium as gym

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.roles import Info
from reflexion_gym.core.trial import Trial, changed
from reflexion_gym.core.usage import Reply
from reflexion_gym.envs.task_env import TaskEnv
from reflexion_gym.evaluation.running.role_calls import RoleCalls
from reflexion_gym.loop.attempt import OVER, Attempt, play_out
from reflexion_gym.loop.episode import Episode
from reflexion_gym.loop.role import Role

MOST_SAMPLES = 8  # for one trial. The last one is handed in, whatever it is.


def play_without_repeating(
    agent: Role, attempt: Attempt, episode: Episode, failed: Iterable[Trial], env: gym.Env[str, str], calls: RoleCalls
) -> None:
    """Samples until the answer is none of the failed trials', and hands that in. Every sample is paid for."""
    known = {_plain(trial.answer) for trial in failed}
    parse = env.unwrapped.parse if isinstance(env.unwrapped, TaskEnv) else str
    memory, info = episode.opening.memory, attempt.info
    for sample in range(1, MOST_SAMPLES + 1):
        if sample > 1:
            calls.discard_calls()
            # Another prompt and another seed, since an agent may have no other source of chance.
            episode.opening = changed(episode.opening, memory=f"{memory}This is sample {sample}.\n\n")
            info = info | {"memory": episode.opening.memory, "seed": int(text_hash(str(info["seed"]))[:7], 16)}
        answer = _answer_of(agent, episode.prompt, info, attempt, calls)
        if answer is None or _plain(str(parse(answer))) not in known:
            break
    if answer is not None:
        play_out(Role("agent", lambda observation, info: answer), attempt)


def _answer_of(agent: Role, prompt: str, info: Info, attempt: Attempt, calls: RoleCalls) -> str | None:
    """Returns the agent's one action, with its usage counted and taken off, or `None` if it gives up."""
    answers: list[str] = []

    def hold(action: str) -> tuple[str, Info, bool]:
        action = calls.count_action(action)
        answers.append(
            Reply(action, trace=action.trace, cut_off=action.cut_off) if isinstance(action, Reply) else action
        )
        return OVER, info, True

    draft = Attempt(prompt, info, attempt.tool_schemas, hold, max_steps=1, branch=attempt._branch)
    play_out(agent, draft, calls.end_turn)
    return answers[0] if answers else None


def _plain(answer: str) -> str:
    return " ".join(answer.casefold().split()).removesuffix(".")
