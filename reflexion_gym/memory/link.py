"""`StoreLink`: a `MemoryStore` behind `store=`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.log import LoggedTrial, Note, TrialLog
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial, blinded
from reflexion_gym.memory.items import Recalled
from reflexion_gym.memory.rows import namespace_id
from reflexion_gym.memory.store import DEFAULT_NAMESPACE, MemoryStore
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Recollection, Strategy, spans_tasks


class StoreLink(Strategy):
    """To a loop it is both a strategy, which recalls from the store, and the store to which judged trials go."""

    name = "store"
    scope = "none"
    uses_model = False
    chains: Sequence[Sequence[LoggedTrial]] = ()

    def __init__(self, store: MemoryStore, namespace: str | None) -> None:
        self._store = store
        self._namespace = DEFAULT_NAMESPACE if namespace is None else namespace
        self._latest: dict[str, Recalled] = {}  # by task, while its chain goes on. The loop's copy of us shares it.
        self.stream = text_hash(f"{store._database.id}/{namespace_id(self._namespace)}")
        self.loaded = TrialLog().so_far()

    def with_own(self, strategies: Sequence[Strategy]) -> list[Strategy]:
        """Returns the loop's strategies. What reads across tasks is the store's to run."""
        across = [each.name for each in strategies if spans_tasks(each)]
        if others := set(across) - {each.name for each in self._store._strategies}:
            raise ConfigError(f"With a MemoryStore, give the strategy {others.pop()} to the store, as its strategy=.")
        return [self, *(each for each in strategies if not spans_tasks(each))]

    def recall(self, opening: Trial, past: Past) -> str:
        earlier = self._latest.get(opening.task_id) if opening.number > 1 else None
        recalled = self._store._recall(opening.observation, self._namespace, earlier.held_out if earlier else None)
        self._latest[opening.task_id] = recalled
        text = recalled.text.strip()
        return Recollection(text, items=[(item.text, item.origins) for item in recalled.items if item.text in text])

    def add_trial(self, trial: Trial) -> LoggedTrial:
        recalled = self._latest[trial.task_id]
        self._store._add(recalled, replace(blinded(trial), reflections=()))
        self._latest[trial.task_id] = replace(recalled, text="", items=(), recalls=())
        return LoggedTrial(trial)

    def write_note(self, subject: LoggedTrial, strategy: str, write: Callable[[], Note], *, is_shared: bool) -> Note:
        return write()
