"""The oracle: the env's own word on success."""

from __future__ import annotations

from reflexion_gym.core.trial import Trial, Verdict


class GroundTruth:
    """The only evaluator that is shown the truth. Results with it are labelled oracle."""

    uses_model = False

    def __call__(self, trial: Trial) -> Verdict:
        feedback = trial.steps[-1].feedback if trial.steps else ""
        return Verdict(bool(trial.success), trial.score, feedback or "")


def build(model: object) -> GroundTruth:
    return GroundTruth()
