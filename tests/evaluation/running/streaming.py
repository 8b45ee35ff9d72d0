"""A run in which every memory shows where it came from, for the tests of streams."""

import hashlib
import json
import random
import time

from reflexion_gym import Arm, Strategy
from tests.toys import comparable


class Diary(Strategy):
    """A note names its trial, and holds a reply that depends on all that came before."""

    scope = "run"

    def __init__(self, mark="diary"):
        self.mark = mark

    def note(self, trial, past):
        reply = self.model([{"role": "user", "content": trial.transcript + self.recall(trial, past)}]).text
        return f"{self.mark}/{trial.task_id}/{trial.number}/{reply[-6:]}"

    def recall(self, opening, past):
        return " ".join(trial.note for trial in past)


def reply(request):
    """It follows from the request alone, and takes a random time, so that workers overtake each other."""
    time.sleep(random.random() / 500)
    digest = hashlib.sha256(json.dumps(request["messages"]).encode()).digest()
    return f"Action: {digest[0] % 4}" if request["messages"][0]["role"] == "system" else digest.hex()


def model(messages, **sampling):
    return reply({"messages": messages})


def arms():
    return {
        "a": Arm(strategy=Diary("a")),
        "b": Arm(strategy=[Diary("b"), "reflexion"]),
        "examples": Arm(strategy="examples"),
        "retry": Arm(),
    }


def whole(run):
    return [(trial, dict(trial.closing_notes)) for trial in comparable(run)]
