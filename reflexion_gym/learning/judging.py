"""What a `learn` knows of the judge that grades its answers."""

from __future__ import annotations

from reflexion_gym.core.call_context import CallContext, in_context_with_threads
from reflexion_gym.envs.checks.judge import judge_in_a_finding, known_agreement
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.running.ledger import Unfinished
from reflexion_gym.evaluation.running.worker import message_of, raise_if_fatal
from reflexion_gym.learning.stages import TESTED_AGENT, Stages
from reflexion_gym.models.faults import is_outage

_MOST_ANSWERS = 100


def check_judge(stages: Stages) -> None:
    """Records what the finding says of the judge. If `train` is an import, the judge is first held to its ratings."""
    judge, pass_score, train = stages.division.judge, stages.division.pass_score, stages.spec.train
    if judge is None:
        return
    if isinstance(train, Run) and results_of(train).manifest.imported and not known_agreement(judge, pass_score):
        stages.say(f"Comparing the judge with the ratings, on at most {_MOST_ANSWERS} answers.")
        try:
            with in_context_with_threads(CallContext(stages.meter(stages.path / "judge", "agreement", TESTED_AGENT))):
                judge.agreement(train, limit=_MOST_ANSWERS, pass_score=pass_score)
        except Exception as error:
            raise_if_fatal(error)
            if not is_outage(error):
                raise
            raise Unfinished(f"The judge failed: {message_of(error)} Resume to go on.") from None
    stages.record.graded_by = judge_in_a_finding(judge, pass_score)
