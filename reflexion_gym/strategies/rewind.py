"""A retry that keeps the steps before the first wrong one, and so does not pay for them again."""

from __future__ import annotations

import re
from dataclasses import replace

from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.reflector import FAILED_TRIAL
from reflexion_gym.strategies.reflexion import listed_notes
from reflexion_gym.strategies.strategy import Recollection, Strategy

_PROMPT = f"""\
You attempted a task and did not pass. You may go back to any step of the attempt, and go on from there. The steps \
before it stay as they are, and count towards any limit on steps. Of the steps from there on, you will keep only a \
note that you write now.

<instructions_you_had>
{{instructions}}
</instructions_you_had>

{FAILED_TRIAL}

Find the first step that went wrong: the earliest one that you would not take again, now that you know how the attempt \
ended. If going back has already failed once, consider an earlier step. Reply in this form, and with nothing else:

First wrong step: its number
Then, in a few sentences, what was wrong with it, what the later steps showed that you will need, and what to do \
instead."""
_NAMED_STEPS = [
    re.compile(form, re.IGNORECASE)
    for form in (r"first\s+wrong\s+step\W{0,8}(?:(?:is|was)\W+)?(?:step\W{0,3})?(\d{1,6})", r"\bstep\W{0,3}(\d{1,6})")
]


class Rewind(Strategy):
    """Has the reflector name the first step that went wrong, and goes on from there with the last `window` notes.

    The reflector reads the steps with their numbers, from 1. If its note names none of them, the retry starts from the
    beginning.
    """

    name = "rewind"
    requires = "reflector"
    keeps_steps = True
    prompt = _PROMPT

    def note(self, trial: Trial, past: Past) -> str:
        steps = [
            replace(step, trace=f"Step {number}:\n{step.trace}".strip()) for number, step in enumerate(trial.steps, 1)
        ]
        context = {**trial.context, "reflection_prompt": self.prompt}
        return self.reflector(replace(trial, steps=tuple(steps), context=context))

    def recall(self, opening: Trial, past: Past) -> str:
        keep = _steps_before_the_wrong_one(past[-1]) if past else 0
        return Recollection(listed_notes(opening.reflections[-self.window :]), keep_steps=keep)


def _steps_before_the_wrong_one(trial: Trial) -> int:
    named = next(filter(None, (form.search(trial.note) for form in _NAMED_STEPS)), None)
    return int(named[1]) - 1 if named and 1 <= int(named[1]) <= len(trial.steps) else 0
