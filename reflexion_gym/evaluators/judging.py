"""Asking an evaluator, while keeping the truth from all but the oracle."""

from __future__ import annotations

from dataclasses import replace

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Evaluator
from reflexion_gym.core.trial import Trial, Verdict, blinded
from reflexion_gym.evaluators.ground_truth import GroundTruth


def as_roles_see(trial: Trial, evaluator: Evaluator) -> Trial:
    return trial if isinstance(evaluator, GroundTruth) else blinded(trial)


def judge(trial: Trial, evaluator: Evaluator) -> Trial:
    verdict = evaluator(as_roles_see(replace(trial, verdict=None), evaluator))
    if not isinstance(verdict, Verdict):
        raise ConfigError(f"An evaluator must return a Verdict(passed, score, feedback), not {verdict!r:.80}.")
    score = None if verdict.score is None else float(verdict.score)
    return replace(trial, verdict=Verdict(bool(verdict.passed), score, str(verdict.feedback or "")))
