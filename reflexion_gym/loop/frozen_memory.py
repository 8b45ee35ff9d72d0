"""Telling a trial's frozen memory, which is its skill, from the notes on its task and from all else that it is told."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from reflexion_gym.core.trial import Trial
from reflexion_gym.core.trial_skill import PromptWithSkill, TrialSkill
from reflexion_gym.loop.episode import Episode
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.skills.skill import Skill, content_of
from reflexion_gym.strategies.strategy import Strategy


def is_frozen(strategy: Strategy) -> bool:
    """Returns whether it is a skill or stands in for one. Any strategy without a past is, unless it says otherwise."""
    return strategy.scope == "none" and bool(getattr(strategy, "is_frozen", True))


def files_of(strategies: Iterable[Strategy]) -> dict[str, bytes]:
    """Returns the scripts and references of those that are frozen."""
    return {path: data for each in filter(is_frozen, strategies) for path, data in getattr(each, "files", {}).items()}


def texts_of(strategies: Iterable[Strategy]) -> tuple[str, ...]:
    """Returns the whole texts that those which are frozen have, or keep from their trials."""
    return tuple(dict.fromkeys(text for each in filter(is_frozen, strategies) for text in _texts_in(each) if text))


def told_by(frozen: Iterable[Strategy], trial: Trial) -> tuple[tuple[Strategy, str], ...]:
    """Returns each of these strategies that has told the trial something, with its text."""
    told = {recall.strategy: recall.memory for recall in trial.recalls}
    return tuple((strategy, told[strategy.name]) for strategy in frozen if told.get(strategy.name))


class NoOtherSkill(Strategy):
    """Joins every arm of a run that tests skills. It tells nothing, and so gives a control an empty skill.

    Args:
        compared: The texts of the run's skills.
    """

    name = "no-other-skill"
    scope = "none"
    uses_model = False

    def __init__(self, compared: Sequence[str]) -> None:
        self.compared = tuple(compared)

    def recall(self, opening: Trial, past: Past) -> str:
        return ""


@dataclass
class EpisodeWithSkill(Episode):
    """An episode whose prompt says what these `frozen` strategies have told it."""

    frozen: Sequence[Strategy] = ()

    @property
    def prompt(self) -> PromptWithSkill:
        prompt, parts = PromptWithSkill(super().prompt), told_by(self.frozen, self.opening)
        rest = str(prompt)
        for _, text in parts:
            rest = rest.replace(f"{text}\n\n", "", 1)
        whole = "\n\n".join(text for _, text in parts)
        prompt.skill = TrialSkill(whole, files_of(self.frozen), rest, texts_of(self.frozen), parts)
        return prompt


def _texts_in(strategy: Strategy) -> Iterator[str]:
    if isinstance(strategy, NoOtherSkill):
        yield from strategy.compared
    elif isinstance(strategy, Skill):
        original = content_of(strategy).original
        yield from (strategy.text, original.text if original else "")
