"""Running an optimiser: it chooses the tasks and the texts, and we play them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from reflexion_gym.core.call_context import CallContext, in_context_with_threads
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial, changed
from reflexion_gym.evaluation.analysis.run import results_of
from reflexion_gym.evaluation.records.trials import Job, without_calls
from reflexion_gym.evaluation.running.ledger import Unfinished
from reflexion_gym.evaluation.settings import Arm
from reflexion_gym.learning.learners import Learner, first_attempt_spec, most_training_trials
from reflexion_gym.learning.record import Checkpoint
from reflexion_gym.learning.stages import Stages
from reflexion_gym.learning.validating import Candidate, Validator, figures_of
from reflexion_gym.strategies.optimiser import Optimiser, Try
from reflexion_gym.strategies.skills.content import DroppedText, SkillItem
from reflexion_gym.strategies.skills.skill import MAX_CHARACTERS, Skill, sources_of, with_history


class OptimiserTraining:
    """The training of one optimiser in one repeat. The optimiser gets this object as its `Practice`."""

    def __init__(self, stages: Stages, learner: Learner, repeat: int, validator: Validator) -> None:
        spec, division = stages.spec, stages.division
        (arm,) = stages.sample_runs[learner.name].plan.arms
        self.model = arm.strategy_model
        self.start = spec.start
        self.seed = stages.seed_of(repeat)
        self.train_ids: Sequence[str] = division.train.ids
        self.validation_ids: Sequence[str] = division.validation.ids
        per_epoch = len(self.train_ids) * most_training_trials(spec) + spec.checkpoints * len(self.validation_ids)
        self.most_attempts = spec.epochs * per_epoch
        self._stages = stages
        self._learner = learner
        self._repeat = repeat
        self._validator = validator
        self._folder = stages.folder_of(repeat) / learner.folder_name
        self._meter = stages.meter(self._folder, "search", learner.name)
        self._tasks = {task.id: task for task in division.train.tasks}
        self._first_trials: dict[str, Trial] = {}  # by task
        self._trials: dict[str, Trial] = {}  # by the id of any trial, the first at its task
        self._tokens: dict[str, int] = {}  # by run
        self._candidates: list[Candidate] = []

    def candidates(self, start: Candidate) -> Iterator[Candidate]:
        """Lets the optimiser search, and yields each skill that it validated, also if the search was cut short."""
        (optimiser,) = self._learner.strategies
        assert isinstance(optimiser, Optimiser)
        try:
            with in_context_with_threads(CallContext(self._meter)):
                optimiser.optimise(self)
        except Unfinished:
            yield from self._candidates
            raise
        except Exception as error:  # noqa: BLE001
            yield from self._candidates
            self._stages.note_failure(self._learner.name, error)
        else:
            yield from self._candidates

    def train(self, text: str, task_ids: Sequence[str]) -> list[Try]:
        stages, skill = self._stages, self._skill(text, sources={})
        tasks = stages.division.train.keeping(self._tasks[task_id] for task_id in dict.fromkeys(task_ids))
        folder = self._folder / f"try-{text_hash(repr([skill.fingerprint, tasks.ids]))}"
        spec = first_attempt_spec(stages.spec, {"skill": Arm(strategy=skill)}, tasks, folder, seed=self.seed)
        prepared = stages.prepare(replace(spec, progress=False))
        so_far = len(self._trials)
        title = f"Training {self._learner.name}: trying a text on {len(tasks.ids)} tasks, after {so_far} attempts."
        results = results_of(stages.play_once(prepared, title, tasks.ids, may_lose_all=skill != self.start))
        self._tokens[folder.name] = sum(entry.known_tokens for entry in results.index.entries)
        tries = []
        for task_id in task_ids:
            outcome = self._validator.outcome(prepared, results, task_id)
            trial = None
            if chain := results.index.chain("skill", Job(task_id, 0)):
                trial = without_calls(results.index.read(chain[0]))
                trial = changed(trial, id=f"{folder.name}/{trial.id}")  # Every try of a task has the same id.
                self._first_trials.setdefault(task_id, trial)
                self._trials[trial.id] = self._first_trials[task_id]
                stages.meet(trial)
            tries.append(Try(None if outcome is None else outcome[1], trial))
        return tries

    def validate(
        self, text: str, *, items: Sequence[SkillItem] = (), dropped: Sequence[DroppedText] = ()
    ) -> dict[str, float]:
        of_tasks = sources_of(self._first_trials.values())
        sources = {origin: of_tasks[self._trials[origin].id] for item in items for origin in item.origins}
        sources = {**self.start.sources, **of_tasks, **sources}
        skill = self._skill(text, sources=sources, items=[*self.start.items, *items], dropped=tuple(dropped))
        number = len(self._candidates) + 1
        validation = self._validator.validate(skill, self._learner.name, number)
        if skill != self.start and skill not in [candidate.skill for candidate in self._candidates]:
            self._tokens[skill.fingerprint] = self._validator.tokens[skill.fingerprint]
            checkpoint = Checkpoint(
                repeat=self._repeat,
                learner=self._learner.name,
                number=number,
                trained_on=len(self._first_trials),
                fate="tried",
                run=self._stages.name_of(self._folder),
                **figures_of(skill, validation),
            )
            self._stages.add(checkpoint)
            self._candidates.append(Candidate(skill, checkpoint, validation))
        return {task_id: validation.scores.get(task_id, 0.0) for task_id in self.validation_ids}

    def group(self, task_id: str) -> str:
        return self._tasks[task_id].group

    def solution(self, task_id: str, *, is_met_again: bool = True) -> str | None:
        solution, record = self._tasks[task_id].solution, self._stages.record
        if solution is not None:
            self._stages.note_solutions([task_id])
            if is_met_again:
                record.solutions_met_again = sorted({*record.solutions_met_again, self._learner.name})
        return solution

    def explain(self, reason: str) -> None:
        self._stages.record.nothing_learnt[self._learner.name] = reason

    def _skill(self, text: str, **history: Any) -> Skill:
        return with_history(self.start, text=text[:MAX_CHARACTERS], evidence=None, **history)

    def tokens_spent(self) -> int:
        own = sum(reply.usage.total_tokens for reply in self._meter.replies if reply.usage)
        return own + sum(self._tokens.values())
