"""`Reflexion-GEM-v0`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from reflexion_gym.core.errors import ConfigError, unknown_name
from reflexion_gym.envs.suites.seeded import SeededSuite, final_outcome, is_for_training, require_gradable_dataset
from reflexion_gym.envs.task_env import Outcome
from reflexion_gym.replies.labels import labelled_action
from reflexion_gym.replies.statements import CommandSyntax, turn_of

_BOX = "\\boxed{"
_PUZZLES = "rg:"


class GEMEnv(SeededSuite):
    """The games and question sets of GEM (Liu et al., 2025). It needs the extra `gem`.

    ## Actions
    An action is a move in `\\boxed{}`, as GEM wants it, or after `Action:`. Most games end at a move of the wrong form.

    ## Reward and end
    GEM ends the episode. A game is won if it says so, and any other env if its last reward is at least 1.
    A win gives 1. Otherwise the reward is the sum of GEM's rewards, held between 0 and 1, and paid at the end.

    Args:
        game: A GEM id, such as `game:Mastermind-v0-easy`. Some games download their data when they are made.
        options: Arguments for `gem.make`.
        count: The number of tasks. A task is a seed, so in a small game several tasks can be alike.
        **kwargs: `split` is `test`, the default, or `train`. The two [share no task](suites.md#splits). `shard`,
            `max_steps` and `render_mode` work as in every `TaskEnv`.
    """

    package = extra = "gem"
    max_steps = 1000

    def __init__(
        self,
        *,
        game: str = "game:GuessTheNumber-v0-easy",
        options: Mapping[str, Any] | None = None,
        count: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, count, options, **kwargs)
        if game not in (known := self._suite.envs.registration.ENV_REGISTRY):
            raise unknown_name("game", game, sorted(known))
        if game.startswith(_PUZZLES):
            require_gradable_dataset(game.removeprefix(_PUZZLES))

        def make_game() -> None:
            self._game = self._suite.make(game, **self._options)

        try:
            self._random_state.call_seeded(0, make_game)
        except (TypeError, ValueError, AssertionError) as error:
            advice = "Correct its options" if self._options else "Give it options, or choose another"
            raise ConfigError(f"GEM refuses to make {game} with these options: {error}. {advice}.") from None
        except (ImportError, LookupError, OSError) as error:
            raise ConfigError(f"GEM cannot make {game} here ({error!s:.200}). Fix that, or choose another.") from None
        self._require_known_options()
        self._require_training_tasks()

    def _require_known_options(self) -> None:
        """Refuses an option that GEM would ignore."""
        makers = (vars(cls).get("__init__") for cls in type(self._game).__mro__[:-1])
        known = {name for maker in filter(None, makers) for name in inspect.signature(maker).parameters}
        if ignored := sorted(self._options.keys() - known):
            other_way = "Use the env reasoninggym for it" if self._name.startswith(_PUZZLES) else "Leave it out"
            raise ConfigError(f"GEM ignores the option {ignored[0]} of {self._name}. {other_way}.")

    def _open(self, seed: int) -> str:
        options = self._options
        if self._name.startswith(_PUZZLES) and is_for_training(seed):
            options = options | {"seed": seed, "size": 1}  # Every test task comes from one pool of 500.

        def open_game() -> Any:
            # These remember earlier episodes, so that one seed could give two tasks. Others are slow to make.
            if self._name.startswith(("game:", _PUZZLES)):
                self._game = self._suite.make(self._name, **options)
            return self._game.reset(seed=seed)

        self._earned = 0.0
        return _framed(*self._random_state.call_seeded(seed, open_game))

    def _contents(self, opening: str) -> object:
        # A game's opening has an example move that is drawn at random, and is no part of the task.
        return self._game if self._name.startswith("game:") else opening

    def fingerprint(self, task: int) -> str:
        is_own_pool = self._name.startswith(_PUZZLES) and is_for_training(task)
        return self._hash_of_task(self._seed_of(task)) if is_own_pool else super().fingerprint(task)

    def parse(self, action: str) -> str:
        reply = turn_of(action, CommandSyntax(asked=self._first_observation))
        if not self._wants_box or (_BOX in reply and _BOX in (labelled_action(reply) or _BOX)):
            return reply
        move = labelled_action(reply) or reply
        return f"{_BOX}{move}}}" if move and "\n" not in move else reply

    def understands(self, action: str, command: str) -> bool:
        return _BOX in command if self._wants_box else bool(command.strip())

    def act(self, command: str) -> Outcome:
        try:
            with self._random_state.during_step():
                observation, reward, terminated, truncated, info = self._game.step(command)
        except Exception:
            if not self._name.startswith(_PUZZLES):
                raise
            # Many scorers trip over an answer of the wrong form. One that also trips over the right answer is broken.
            self._game.reward_fn(answer=self._game.data["answer"], entry=self._game.data)
            return final_outcome("Your answer was submitted.", False, 0.0)
        self._earned += float(reward)
        if not (terminated or truncated):
            return Outcome(_framed(observation, info))
        # A game's rewards are spread over its steps, and a near miss can earn as much as a win.
        won = "Congratulations" in observation if self._name.startswith("game:") else reward >= 1
        return final_outcome(str(observation), bool(won), self._earned)

    @property
    def _wants_box(self) -> bool:
        return "boxed" in self._first_observation or self._name.startswith(("rg:", "math:", "eval:"))


def _framed(observation: str, info: Mapping[str, Any]) -> str:
    """GEM puts the board and the call to move into `info`."""
    return "\n".join(filter(None, [info.get("prefix"), observation, info.get("suffix")]))
