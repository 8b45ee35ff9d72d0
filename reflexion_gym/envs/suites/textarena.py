"""`Reflexion-TextArena-v0`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reflexion_gym.core.errors import ConfigError, unknown_name
from reflexion_gym.envs.suites.seeded import SeededSuite, final_outcome, require_gradable_game
from reflexion_gym.envs.task_env import Outcome
from reflexion_gym.replies.labels import labelled_action
from reflexion_gym.replies.statements import CommandSyntax, turn_of


class TextArenaEnv(SeededSuite):
    """The single-player games of TextArena (Guertler et al., 2025). It needs the extra `textarena`.

    ## Actions
    An action is a move in square brackets, as TextArena wants it, or after `Action:`.

    ## Observations
    An observation is what the game has said since the last move. Its closing remark is left out, because it can name
    the solution.

    ## Reward and end
    The game ends the episode, which most do at a second invalid move in a row. The reward is the game's own, held
    between 0 and 1. Only 1 is a success.

    Args:
        game: A TextArena id, such as `TowerOfHanoi-v0`. The word games download word lists when they are made.
        options: Arguments for `textarena.make`.
        count: The number of tasks. A task is a seed, so in a small game several tasks can be alike.
        **kwargs: `split` is `test`, the default, or `train`. The two [share no task](suites.md#splits). `shard`,
            `max_steps` and `render_mode` work as in every `TaskEnv`.
    """

    package = extra = "textarena"
    max_steps = 1000

    def __init__(
        self,
        *,
        game: str = "GuessTheNumber-v0",
        options: Mapping[str, Any] | None = None,
        count: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, count, options, **kwargs)
        if game not in (known := self._suite.envs.registration.ENV_REGISTRY):
            raise unknown_name("game", game, sorted(known))
        require_gradable_game(game)
        # Its wrappers repeat the whole history in each observation, and a chat already holds that.
        raw = f"{game.removesuffix('-train')}-raw"
        self._name = raw if raw in known else game
        try:
            self._open(0)
        except (TypeError, ValueError, AssertionError) as error:
            raise ConfigError(f"TextArena cannot start {game} for one player: {error}. Choose another.") from None
        except (SyntaxError, ImportError, LookupError) as error:
            raise ConfigError(
                f"TextArena cannot make {game} here ({error!s:.200}). Fix that, or choose another."
            ) from None
        self._require_training_tasks()

    def _contents(self, opening: str) -> object:
        return opening, self._game

    def _open(self, seed: int) -> str:
        def open_game() -> str:
            self._game = self._suite.make(self._name, **self._options)
            self._game.reset(num_players=1, seed=seed)
            return self._new_messages()

        return self._random_state.call_seeded(seed, open_game)

    def parse(self, action: str) -> str:
        reply = turn_of(action, CommandSyntax(asked=self._first_observation))
        move = labelled_action(reply) or reply
        return move if "[" in move or "\n" in move or "[" not in self._first_observation else f"[{move}]"

    def act(self, command: str) -> Outcome:
        with self._random_state.during_step():
            done, _ = self._game.step(action=command)
        if not done:
            return Outcome(self._new_messages())
        rewards, players = self._game.close()
        reward, how = rewards[0], players[0]
        if isinstance(reward, str):  # Some games give the reason for an invalid move in the place of its reward.
            return final_outcome("The game ended at an invalid move.", False, 0.0, f"Invalid Move: {reward}")
        if how.get("invalid_move"):
            return final_outcome("The game ended at an invalid move.", False, reward, str(how["reason"]))
        if self._name.startswith("Bandit-") and "Congratulations" not in str(how["reason"]):
            reward = 0.0  # It pays the regret, which is larger for a worse choice.
        return final_outcome("You won." if reward >= 1 else "The game is over.", reward >= 1, reward)

    def _new_messages(self) -> str:
        _, messages = self._game.get_observation()
        if isinstance(messages, str):
            return messages
        return "\n".join(text for sender, text, _ in messages if sender == self._suite.GAME_ID)
