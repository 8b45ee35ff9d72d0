"""No evaluator: the paper's ablation without tests."""

from __future__ import annotations

from reflexion_gym.core.trial import Trial, Verdict


class NoEvaluator:
    """Never passes, so every trial runs and the last one is scored."""

    uses_model = False

    def __call__(self, trial: Trial) -> Verdict:
        return Verdict(False, None, "The attempt was not checked, so it may be right or wrong.")


def build(model: object) -> NoEvaluator:
    return NoEvaluator()
