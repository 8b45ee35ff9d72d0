"""How a source laid out its study: several studies in one table, a shared first trial, streams and repeats."""

from __future__ import annotations

from collections.abc import Sequence

from reflexion_gym.core.errors import DataError
from reflexion_gym.evaluation.analysis.importing.sources import ImportedOutcome, text_in
from reflexion_gym.plumbing.files.columns import missing_column

Chains = dict[tuple[str, str, str], list[ImportedOutcome]]  # by arm, task and repeat

_STUDY_COLUMNS = ("study", "suite", "benchmark", "dataset", "env", "system", "model")


def divided(outcomes: Sequence[ImportedOutcome], by: Sequence[str]) -> dict[str, list[ImportedOutcome]]:
    """Returns the outcomes by their cells in these columns, which name a study.

    Without `by`, columns such as `model` divide the outcomes only if they would else hold one trial twice.
    """
    rated = [each for each in outcomes if not each.is_unrated]
    for name, outcome in ((name, outcome) for name in by for outcome in rated if name not in outcome.row):
        raise missing_column(outcome.place, name, outcome.row)
    if not by and len({(each.arm, each.task_id, each.repeat, each.trial) for each in rated}) < len(rated):
        by = [name for name in _STUDY_COLUMNS if len({text_in(each.row, name) for each in rated}) > 1]
    studies: dict[str, list[ImportedOutcome]] = {}
    for outcome in outcomes:
        studies.setdefault(",".join(text_in(outcome.row, name) for name in by), []).append(outcome)
    return studies or {"": []}


def with_shared_first_trials(outcomes: Sequence[ImportedOutcome]) -> Sequence[ImportedOutcome]:
    """If one arm has only first trials and all others begin at the second, that is no arm but their shared start."""
    numbers: dict[str, set[int]] = {}
    for outcome in outcomes:
        numbers.setdefault(outcome.arm, set()).add(outcome.trial)
    retrying = [arm for arm, own in numbers.items() if min(own) == 2]
    others = [own for arm, own in numbers.items() if arm not in retrying]
    if not retrying or others != [{1}]:
        return outcomes
    firsts = [outcome for outcome in outcomes if outcome.trial == 1]
    shared = [first._replace(arm=arm) for arm in retrying for first in firsts]
    return [*shared, *(outcome for outcome in outcomes if outcome.trial > 1)]


def stream_arms(chains: Chains) -> set[str]:
    """Returns the arms whose tasks have positions. Their memory is taken to carry from task to task."""
    return {arm for (arm, _, _), chain in chains.items() if chain[0].position is not None}


def arms_that_ran_once(chains: Chains, streams: set[str], baseline: str) -> set[str]:
    """Returns the arms that have one repeat beside others with several. One stream cannot stand for several."""
    repeats: dict[str, set[str]] = {}
    for arm, _, repeat in chains:
        repeats.setdefault(arm, set()).add(repeat)
    if len({(arm, task_id) for arm, task_id, _ in chains}) == len(chains):
        return set()
    return {arm for arm, own in repeats.items() if len(own) == 1 and (arm == baseline or arm not in streams)}


def repeats_by_task(chains: Chains, ran_once: set[str], *, in_streams: bool) -> dict[str, list[str]]:
    """Returns each task's own names for its repeats. A tool may name them by seeds that no two tasks share."""
    jobs = [(task_id, repeat) for arm, task_id, repeat in chains if arm not in ran_once]
    order = {name: position for position, name in enumerate(dict.fromkeys(repeat for _, repeat in jobs))}
    names: dict[str, set[str]] = {task_id: set(order if in_streams else ()) for _, task_id, _ in chains}
    for task_id, repeat in jobs:
        names[task_id].add(repeat)
    return {task_id: sorted(own, key=order.__getitem__) or [next(iter(order))] for task_id, own in names.items()}


def orders_of(chains: Chains, arm: str, repeats: dict[str, list[str]]) -> list[list[str]]:
    """Returns the tasks of each of the arm's streams in their order. Those that a stream lacks come last."""
    orders = []
    for repeat in next(iter(repeats.values())):
        placed: dict[int, ImportedOutcome] = {}
        for first in (chain[0] for task_id in repeats if (chain := chains.get((arm, task_id, repeat)))):
            if first.position is not None and (other := placed.setdefault(first.position, first)) is not first:
                raise DataError(
                    f"{first.place} has the position {first.position}, and so has {other.place}. Give each task of a "
                    "stream its own, or add a column named repeat."
                )
        orders.append(list(dict.fromkeys([*(placed[position].task_id for position in sorted(placed)), *repeats])))
    return orders
