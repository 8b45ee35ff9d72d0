"""Under any mix of seeds, options, copies, checkpoints and stores, no trial is lost and a restored wrapper is alike."""

import copy
import json
import pickle
import shutil
import tempfile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from reflexion_gym import MemoryStore, ReflexionWrapper, TaskOverError
from tests.strategies.test_own import CountingAcross
from tests.toys import DiceEnv, GuessEnv, note


class Noisy(GuessEnv):
    """Its steps draw on the env's random state."""

    replayable = True

    def act(self, command):
        outcome = super().act(command)
        return outcome._replace(observation=f"{outcome.observation} {self.np_random.integers(2)}")


def step_two(trial):
    return f"First wrong step: 2. {note(trial)}"


class CheckpointMachine(RuleBasedStateMachine):
    @initialize(
        kind=st.sampled_from([Noisy, Noisy, DiceEnv]),
        strategy=st.sampled_from(["reflexion", "rewind", ["examples", CountingAcross(), "reflexion"]]),
        has_store=st.sampled_from([False, False, True]),
    )
    def build(self, kind, strategy, has_store):
        self.kind, self.strategy = kind, "reflexion" if kind is DiceEnv and strategy == "rewind" else strategy
        self.folder = tempfile.mkdtemp() if has_store else None
        self.reported = []
        self.env = self.wrapper(self.folder and f"{self.folder}/memory.db", on_trial=self.reported.append)
        self.twin = self.wrapper(None)  # It is given the same calls, and is replaced by checkpoints and copies.
        self.running = False
        self.reset(0, {})

    def wrapper(self, store, **more):
        inner = Noisy(3) if self.kind is Noisy else DiceEnv()
        return ReflexionWrapper(inner, step_two, strategy=self.strategy, max_trials=3, store=store, **more)

    @rule(
        seed=st.sampled_from([None, None, 0, 1, 42]),
        options=st.sampled_from([{}] * 6 + [{"fresh": True}, {"reflections": ["Mine."]}, {"task": 1}, {"task": 2}]),
    )
    def reset(self, seed, options):
        if "task" in options:
            options = {"task_id": f"{'t' if self.kind is Noisy else 'seed/'}{options['task']}"}
        results, due = [], self.retry_due()
        for env in (self.env, self.twin):
            try:
                results.append(env.reset(seed=seed, options=options))
            except TaskOverError:
                results.append(None)
        assert results[0] == results[1]
        self.running = results[0] is not None or self.env._episode is not None
        if due and not options.keys() & {"task_id", "fresh"}:
            assert (results[0][1]["task_id"], results[0][1]["trial"]) == (due.task_id, due.number + 1)

    def retry_due(self):
        last = self.reported[-1] if self.reported and not self.running else None
        is_current = last and last.task_id == self.env._order.current
        return last if is_current and not last.passed and last.number < 3 else None

    @precondition(lambda self: self.running)
    @rule(actions=st.lists(st.sampled_from(["0", "1", "9", "wait"]), min_size=1, max_size=3))
    def play(self, actions):
        for action in actions:
            result = self.env.step(action)
            assert result == self.twin.step(action)
            if result[2] or result[3]:
                self.running = False
                return

    @precondition(lambda self: not self.running)
    @rule()
    def restore(self):
        self.twin = self.wrapper(None)
        self.twin.load_state_dict(json.loads(json.dumps(self.env.state_dict())))

    @rule(by_pickle=st.booleans())
    def replace_the_twin_by_its_copy(self, by_pickle):
        self.twin = pickle.loads(pickle.dumps(self.twin)) if by_pickle else copy.deepcopy(self.twin)

    @rule()
    def lose_in_a_copy(self):
        branch = copy.deepcopy(self.env)
        for _ in range(2):
            branch.reset(), branch.step("9")

    @invariant()
    def no_trial_is_lost_or_added(self):
        assert list(self.env.memory) == list(self.twin.memory) == self.reported

    def teardown(self):
        if getattr(self, "folder", None):
            self.env.close()
            with MemoryStore(f"{self.folder}/memory.db") as store, store._database.reading() as db:
                stored = [row.id for row in db.all("SELECT id FROM memory_trials ORDER BY number")]
            shutil.rmtree(self.folder)
            assert stored == [trial.id for trial in self.reported]


CheckpointMachine.TestCase.settings = settings(max_examples=60, stateful_step_count=40)
TestCheckpointMachine = CheckpointMachine.TestCase
