"""Rules that a model proposes, and that are kept only if they work on other tasks."""

from __future__ import annotations

from reflexion_gym.core.errors import require_count, require_flag
from reflexion_gym.strategies.optimiser import Optimiser, Practice
from reflexion_gym.strategies.rules.draft import Draft
from reflexion_gym.strategies.rules.parts import parts_of
from reflexion_gym.strategies.rules.race import Track, most_tries_of_a_race
from reflexion_gym.strategies.rules.search import MOST_PIECES, MOST_TRIES_AT_SHORTENING, Search
from reflexion_gym.strategies.rules.writer import PROMPT, Writer
from reflexion_gym.strategies.skills.skill import Skill


class TestedRules(Optimiser):
    """The arm `tested-rules` of `learn`. A model proposes many short rules, which race on other training tasks.

    A rule joins the skill only if it helps on top of those that are there, and goes again if the skill does as well
    without it. With `learn(skill=...)` the parts of that file race too, so a harmful or an idle one is dropped.

    Args:
        rounds: How often the model reads the failures that remain. With 0 it needs no model, and only drops parts.
        candidates: How many rules it proposes in a round.
        tasks: The most training tasks that the races use.
        max_characters: The greatest length of a rule.
        solutions: Whether the model reads the solutions of the tasks that failed.
    """

    __test__ = False  # pytest would take it for a class of tests.

    name = "tested-rules"
    prompt = PROMPT

    def __init__(
        self,
        *,
        rounds: int = 3,
        candidates: int = 16,
        tasks: int = 400,
        max_characters: int = 400,
        solutions: bool = True,
    ) -> None:
        self.rounds = require_count("rounds", rounds, 0)
        self.candidates = require_count("candidates", candidates)
        self.tasks = require_count("tasks", tasks, 2)
        self.max_characters = require_count("max_characters", max_characters, 20)
        self.solutions = require_flag("solutions", solutions)
        self.uses_model = rounds > 0
        self.requires = "model" if rounds else None

    def optimise(self, practice: Practice) -> None:
        track = Track(practice, self.tasks)
        writer = Writer(practice, self.prompt, max_characters=self.max_characters, solutions=self.solutions)
        search = Search(practice, writer, track)
        first = search.draft
        search.drop_harmful_parts()
        for _ in range(self.rounds):
            if not search.add_rules(self.candidates):
                break
        search.drop_idle_parts()
        if search.draft == first:
            failures = sum(not each.passed for each in track.tries_of(first).values())
            practice.explain(self._why_nothing_changed(writer, failures))

    def usual_attempts(self, tasks: int, start: Skill) -> int:
        tasks, parts = min(tasks, self.tasks), len(Draft(tuple(parts_of(start.text))).droppable)
        # After a round's race, its runners-up race again, and the older rules must show that they are needed.
        for_rules = self.rounds * (most_tries_of_a_race(self.candidates, tasks) + tasks)
        for_parts = most_tries_of_a_race(min(parts, MOST_PIECES), tasks) + min(parts, MOST_TRIES_AT_SHORTENING) * tasks
        return tasks + for_rules + for_parts

    def _why_nothing_changed(self, writer: Writer, failures: int) -> str:
        if not self.rounds:
            return "it wrote no rules, and found no part that could go"
        if not failures:
            return "the agent failed on no training task. Give it harder ones"
        if not writer.proposed:
            return "its model wrote no rule that could be read. Give it a stronger one (--reflector-model)"
        return (
            f"no rule clearly helped on other training tasks ({writer.proposed} tried). More tasks, their solutions "
            "or a stronger model (--reflector-model) may change that"
        )
