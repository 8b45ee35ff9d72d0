"""`Reflexion-GEM-v0`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reflexion_gym.core.errors import ConfigError, unknown_name
from reflexion_gym.envs.suites.seeded import SeededSuite, ending
from reflexion_gym.tasks.task_env import Outcome
from reflexion_gym.text.replies import labelled_action
from reflexion_gym.text.statements import Dialect, turn_of

_BOX = "\\boxed{"


class GEMEnv(SeededSuite):
    """The games and question sets of GEM (Liu et al., 2025). It needs the extra `gem`.

    ## Actions
    An action is a move in `\\boxed{}`, as GEM wants it, or after `Action:`. Most games end at a move of the wrong form.

    ## Reward and end
    GEM ends the episode. A game is won if it says so, and any other env if its last reward is at least 1.
    A win gives 1. Otherwise the reward is the sum of GEM's rewards, held between 0 and 1, and paid at the end.

    ## Arguments
    - `game` is a GEM id, such as `game:Mastermind-v0-easy`. Some of them download their data when they are made.
    - `options` are arguments for `gem.make`.
    - `count` is the number of tasks. A task is a seed, so in a small game several tasks can be alike.
    - `split` is `test` or `train`, which have different seeds.
    - `shard`, `max_steps` and `render_mode` work as in every `TaskEnv`.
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
        super().__init__(count, options, **kwargs)
        if game not in (known := self._suite.envs.registration.ENV_REGISTRY):
            raise unknown_name("game", game, sorted(known))
        self._name = game
        try:
            self._game = self._make()
        except TypeError as error:
            raise ConfigError(f"GEM refuses the options of {game}: {error}. Correct them.") from None

    def _make(self) -> Any:
        return self._randomness.deal(0, lambda: self._suite.make(self._name, **self._options))

    def start(self, task: int) -> str:
        def open_game() -> Any:
            # These remember earlier episodes, so that one seed can deal two tasks. The others are slow to make.
            if self._name.startswith(("game:", "rg:")):
                self._game = self._suite.make(self._name, **self._options)
            return self._game.reset(seed=task)

        self._earned = 0.0
        return _framed(*self._randomness.deal(task, open_game))

    def parse(self, action: str) -> str:
        reply = turn_of(action, Dialect(asked=self._first_observation))
        if not self._wants_box or (_BOX in reply and _BOX in (labelled_action(reply) or _BOX)):
            return reply
        move = labelled_action(reply) or reply
        return f"{_BOX}{move}}}" if move and "\n" not in move else reply

    def understands(self, action: str, command: str) -> bool:
        return _BOX in command if self._wants_box else bool(command.strip())

    def act(self, command: str) -> Outcome:
        with self._randomness.playing():
            observation, reward, terminated, truncated, info = self._game.step(command)
        self._earned += float(reward)
        if not (terminated or truncated):
            return Outcome(_framed(observation, info))
        # A game's rewards are spread over its steps, and a near miss can earn as much as a win.
        won = "Congratulations" in observation if self._name.startswith("game:") else reward >= 1
        return ending(str(observation), bool(won), self._earned)

    @property
    def _wants_box(self) -> bool:
        return "boxed" in self._first_observation or self._name.startswith(("rg:", "math:", "eval:"))


def _framed(observation: str, info: Mapping[str, Any]) -> str:
    """GEM puts the board and the call to move into `info`."""
    return "\n".join(filter(None, [info.get("prefix"), observation, info.get("suffix")]))
