"""Programs that use only released names. `record.py` runs them at a released commit, and the tests at this one."""

import dataclasses
import functools
import hashlib
import json

import reflexion_gym as rg
from reflexion_gym.agents import ReActAgent
from tests.learning import world
from tests.toys import GuessEnv

STRATEGIES = ["retry", "last-attempt", "reflexion", "last-attempt+reflexion"]
ROTATION = "def is_rotation(first, second):\n    return len(first) == len(second) and second in first + first"
SAMPLE = {"split": "sample"}


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=dataclasses.asdict).encode()).hexdigest()[:16]


def scripted(*actions):
    """A model whose reply follows from its messages alone."""

    def reply(messages):
        mark, first = digest(list(messages)), messages[0]["content"]
        if "Write the note" in first:
            return f"Note {mark[:6]}."
        if "playbook of short lessons" in first:
            return f"ADD: Lesson {mark[:6]}." if mark < "c" else "REMOVE 1"
        if "unit tests" in first:
            return "assert is_rotation('ab', 'ba') == True"
        if "Verdict: PASS" in first:
            return f"Verdict: {'PASS' if mark < '4' else 'FAIL'}"
        return actions[int(mark, 16) % len(actions)]

    model = rg.ScriptedModel(reply)
    model.fingerprint = "scripted"  # That of its code would differ from one Python to the next.
    return model


def digits():
    return scripted("Action: 1", "Action: 2", "Thought: Wait.\nAction: hm", "Action: wait")


def is_two(row, answer):
    return answer == "2", "Not that."


def sums():
    return rg.FunctionEnv(data=[{"question": f"{n} + {2 - n}?"} for n in range(3)], check=is_two)


class Diary(rg.Strategy):
    """A user's own strategy, with memory across tasks."""

    scope = "run"
    fingerprint = "diary"

    def note(self, trial, past):
        return self.model([{"role": "user", "content": f"Write the note. {len(past)} {trial.transcript}"}]).text

    def recall(self, opening, past):
        return " ".join(trial.note for trial in past)


LATER_STRATEGIES = {name: name for name in ("placebo", "all-attempts", "examples", "playbook")}
LATER_STRATEGIES["diary"] = [Diary(), "reflexion"]

# For each: the env, its model, the other arguments, and the first run folder format that could hold it.
RUNS = {
    "guess": (GuessEnv, digits, {"arms": [*STRATEGIES, "warming"], "limit": 2}, 1),
    "alfworld": (
        "alfworld",
        lambda: scripted("Action: look", "Action: inventory"),
        {"env_args": SAMPLE | {"max_steps": 2}, "limit": 1},
        1,
    ),
    "humaneval": (
        "humaneval",
        lambda: scripted("```python\ndef is_rotation(first, second):\n    return False\n```"),
        {"env_args": SAMPLE, "task_ids": ["sample/is_rotation"]},
        1,
    ),
    "hotpotqa": (
        "hotpotqa",
        lambda: scripted("Action: Search[Vellmar]", "Action: Finish[no]"),
        {"env_args": SAMPLE | {"max_steps": 2}, "limit": 1, "evaluator": "judge"},
        2,
    ),
    "sums": (sums, lambda: scripted("Thought: Hm.\nAction: 1", "Action: 3", "Thought: So.\nAction: 2"), {}, 2),
    "streams": (
        GuessEnv,
        digits,
        {"arms": {name: rg.Arm(strategy=each) for name, each in LATER_STRATEGIES.items()}, "limit": 3},
        3,
    ),
    # Its records name our own classes, by the modules that they were in.
    "classes": (
        functools.partial(rg.FunctionEnv, data=[{"question": f"{n} + {2 - n}?"} for n in range(3)], check=is_two),
        lambda: scripted("Action: 1", "Action: 3"),
        lambda model: {"agent": ReActAgent(model), "reflector": rg.LLMReflector(model)},
        4,
    ),
}


def run(name, out, **options):
    """The run, and the model's calls."""
    env, make_model, arguments, _ = RUNS[name]
    model = make_model()
    arguments = arguments(model) if callable(arguments) else arguments
    options = {"max_trials": 2, "workers": 1, "progress": False, **arguments, **options}
    return rg.evaluate(env, model=model, out=out, **options), model.calls


def stored_wrapper(store, model):
    strategy = ["playbook", "reflexion"]
    return rg.ReflexionWrapper(GuessEnv(), model=model, strategy=strategy, max_trials=3, store=store)


def fill_store(store):
    """Leaves one task solved, and another with two failures whose notes are paid for."""
    env = stored_wrapper(store, digits())
    for action in "9099":
        env.reset()
        env.step(action)
    return env.reset()[0]


def learn(out, **options):
    """What was learnt, and the model's prompts."""
    model, arms = world.Spy(), {"both": rg.Arm(strategy="insights+examples")}
    options = {"arms": arms, "checkpoints": 2, "batch": 2, "workers": 1, "progress": False, **options}
    return rg.learn(world.env_of(20), model=model, out=out, **options), model.prompts


def memory_store(path, model=None, **options):
    return rg.MemoryStore(path, strategy=["playbook", "examples"], model=model, **options)


def fill_memory_store(path):
    """Leaves notes that are ready, due and waiting for review, a deleted trial, and one without feedback."""

    def serve(store, task, passed, namespace="default"):
        trial_id = store.record(store.recall(task, namespace=namespace), f"An answer on {task.split()[-1]}")
        if passed is not None:
            store.feedback(trial_id, passed, "" if passed else "Not so.")
        return trial_id

    with memory_store(path, digits(), holdout=0.25, review=False) as store:
        ids = [serve(store, f"Ask about parcel {number}", number % 2 == 0) for number in range(6)]
        serve(store, "Frage zur Größe 尺寸", True, "acme")
        store.write_notes()
        store.delete(ids[5])
        serve(store, "Ask about nothing", None)
    with memory_store(path, review=True) as store:
        serve(store, "Ask about review", True)


def contents_of(store):
    """All that the calls of a store show of it."""
    return {
        name: {
            "items": [list(item[1:]) for item in store.items(namespace=name)],
            "pending": [list(item[1:]) for item in store.items(namespace=name, state="pending")],
            "recall": store.recall("Ask about parcel 2", namespace=name).text,
            "summary": store.summary(namespace=name),
        }
        for name in store.namespaces()
    }
