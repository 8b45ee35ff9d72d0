"""The `judge` evaluator: a model gives the verdict, without the answer."""

from __future__ import annotations

import re

from reflexion_gym.core.roles import Message
from reflexion_gym.core.templates import fill_template
from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial, Verdict
from reflexion_gym.models.model import ModelLike, as_model, complete_within_context
from reflexion_gym.replies.labels import usable_text

_PROMPT = """\
Judge whether an attempt solved its task. You do not have the reference answer.

<instructions_for_the_attempt>
{instructions}
</instructions_for_the_attempt>

<task>
{task}
</task>

<attempt>
{transcript}
</attempt>

Check the attempt's final answer or result: does it give what the task asks for, in the form asked for, and does \
the evidence bear it out? Trust observations, not the attempt's own claims. Give your reason in one or two sentences. \
End with the line `Verdict: PASS` or the line `Verdict: FAIL`."""
_ASK_AGAIN = "Reply with `Verdict: PASS` or `Verdict: FAIL`, and nothing else."
_WORD = r"(?:(pass(?:ed|es)?|correct)|fail(?:ed|s)?|incorrect)"
_STATED = rf"[*`]*verdict[ *`]{{0,4}}:[\s*`\"]{{0,6}}{_WORD}\b(?![`*]*\s?(?:or\b|/))[*`\".]*"
# The surest form first. Prose such as "the verdict is correct" may be about the attempt's own verdict.
_VERDICTS = [
    re.compile(form, re.IGNORECASE | re.MULTILINE)
    for form in (rf"^[ #>-]{{0,4}}(?:final )?{_STATED}", rf"^[ *`]{{0,4}}{_WORD}[ *`.]{{0,4}}$", rf"{_STATED}$")
]


class Judge:
    """A reply without a verdict is asked for once more, and then counts as no pass."""

    prompt = _PROMPT

    def __init__(self, model: ModelLike | None) -> None:
        self.model = as_model(model, "The judge evaluator")

    def __call__(self, trial: Trial) -> Verdict:
        if trial.end_reason != "finished":
            return Verdict(False, 0.0, format_feedback(trial))

        def question(omit: int) -> list[Message]:
            transcript = format_steps(trial, omit=omit)
            values = {"instructions": trial.instructions, "task": trial.observation, "transcript": transcript}
            return [{"role": "user", "content": fill_template(self.prompt, values)}]

        completion, omit = complete_within_context(self.model, question, len(trial.steps) - 1)
        passed, reason = _read(usable_text(completion))
        if passed is None:
            said = {"role": "assistant", "content": completion.text or "(no reply)"}
            passed, _ = _read(usable_text(self.model([*question(omit), said, {"role": "user", "content": _ASK_AGAIN}])))
        if passed is None:
            return Verdict(False, None, "The judge gave no verdict, so the attempt may be right or wrong.")
        return Verdict(passed, float(passed), reason)


def _read(reply: str) -> tuple[bool | None, str]:
    """The last verdict, and the rest of the reply."""
    found = next(filter(None, ([*form.finditer(reply)] for form in _VERDICTS)), [])
    if not found:
        return None, reply.strip()
    return bool(found[-1][1]), f"{reply[: found[-1].start()].strip()} {reply[found[-1].end() :].strip()}".strip()
