"""pass^k (Yao et al., 2024): the chance that k runs of a task all succeed."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures, by_unit

_MOST_KS = 8


def pass_hats(results: Results, arm: str) -> list[Figures]:
    """Returns pass^k from 2 on, for each small k and for the most repeats that a task has. pass^1 is the arm's rate."""
    most = max(Counter(job.task_id for job in results.jobs).values(), default=0)
    return [pass_hat(results, arm, k) for k in range(2, most + 1) if k <= _MOST_KS or k == most]


def pass_hat(results: Results, arm: str, k: int) -> Figures:
    """Returns pass^k on the tasks with so many repeats. A task weighs as much as it has runs, as in the arm's rate."""
    outcomes = results.outcomes(arm)
    runs = Counter(job.task_id for job in outcomes)
    jobs = [job for job in outcomes if runs[job.task_id] >= k]
    if not jobs:
        raise ConfigError(f"pass^{k} needs {k} finished repeats of a task. Resume with repeats={k} (--repeats).")

    def clusters(*solved: bool | None) -> statistics.Clusters:
        wins = Counter(job.task_id for job in jobs if outcomes[job] in solved)
        chances: Any = {job: math.comb(wins[job.task_id], k) / math.comb(runs[job.task_id], k) for job in jobs}
        return by_unit(chances, results.units)

    rate, low, high = statistics.rate_with_unknowns(clusters(True), clusters(True, None))
    return {"k": k, "rate": rate, "interval": [low, high], "tasks": len({job.task_id for job in jobs})}
