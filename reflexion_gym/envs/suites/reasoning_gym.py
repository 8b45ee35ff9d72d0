"""`Reflexion-ReasoningGym-v0`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from reflexion_gym.agents.chat import answer_alone
from reflexion_gym.core.errors import ConfigError, unknown_name
from reflexion_gym.core.naming import text_hash
from reflexion_gym.envs.suites.seeded import SeededSuite, final_outcome, require_gradable_dataset
from reflexion_gym.envs.task_env import Outcome
from reflexion_gym.replies.labels import spoken
from reflexion_gym.replies.statements import CommandSyntax

_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)


class ReasoningGymEnv(SeededSuite):
    """Generated puzzles from Reasoning Gym (Stojanovski et al., 2025). It needs the extra `reasoning-gym`.

    ## Actions
    An action is the answer alone, or a reply with the answer after `Action:`, after `Answer:` or in `<answer>` tags.

    ## Reward and end
    An episode has one step. The reward is the dataset's own score, which may give partial credit. Only 1 is a success.

    Args:
        dataset: The name of a Reasoning Gym dataset.
        options: The dataset's settings, such as `{"max_terms": 8}`.
        count: The number of tasks.
        **kwargs: `split` is `test`, the default, or `train`. The two [share no task](suites.md#splits). `shard` and
            `render_mode` work as in every `TaskEnv`.
    """

    package, extra = "reasoning_gym", "reasoning-gym"
    instructions = "Solve the puzzle. Give your final answer in the form that it asks for, without any remark."
    max_steps = 1

    def __init__(
        self, *, dataset: str = "chain_sum", options: Mapping[str, Any] | None = None, count: int = 100, **kwargs: Any
    ) -> None:
        super().__init__(dataset, count, options, **kwargs)
        if dataset not in (known := self._suite.factory.DATASETS):
            raise unknown_name("dataset", dataset, sorted(known))
        require_gradable_dataset(dataset)
        try:
            self._suite.create_dataset(dataset, size=1, seed=0, **self._options)
        except (TypeError, ValueError, AssertionError) as error:
            raise ConfigError(f"Reasoning Gym refuses the options of {dataset}: {error}. Correct them.") from None
        self._require_training_tasks()

    def _generate(self, seed: int) -> tuple[Any, dict[str, Any]]:
        result = []

        def generate() -> str:
            dataset = self._suite.create_dataset(self._name, size=1, seed=seed, **self._options)
            entry = dataset[0]
            result.append((dataset, entry))
            return str(entry["question"])

        self._random_state.call_seeded(seed, generate)
        return result[-1]

    def _open(self, seed: int) -> str:
        self._dataset, self._entry = self._generate(seed)
        return str(self._entry["question"])

    def parse(self, action: str) -> str:
        reply = spoken(action)
        if tagged := _TAGGED.findall(reply):
            return str(tagged[-1]).strip()
        return str(answer_alone(reply, CommandSyntax(one_step=True, asked=self._first_observation)))

    def act(self, command: str) -> Outcome:
        try:
            score = float(self._dataset.score_answer(command, self._entry))
        except Exception:  # noqa: BLE001
            # Many scorers trip over an answer of the wrong form. One that also trips over the right answer is broken.
            self._dataset.score_answer(self._entry["answer"], self._entry)
            score = 0.0
        return final_outcome("Your answer was submitted.", score >= 1, score, "The answer was not right.")

    def fingerprint(self, task: int) -> str:
        return text_hash(self._generate(self._seed_of(task))[1]["question"])

    def _content_digest(self, task: int) -> str | None:
        return None  # The fingerprint is of the content alone.
