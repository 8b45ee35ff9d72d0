"""The paper's reflector, with its prompts: a language model reads the failed trial and writes a note."""

from __future__ import annotations

import contextlib

from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.core.roles import Message
from reflexion_gym.core.templates import check_template, fill_template
from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial
from reflexion_gym.models.model import ModelLike, as_model, complete_within_context
from reflexion_gym.strategies.briefing import briefing

_VARIABLES = ("instructions", "task", "reflections", "transcript", "feedback", "trial")
_EARLIER_REFLECTIONS_SHOWN = 3
_LONGEST_TRANSCRIPT = 60_000
_HALVINGS = 4  # of a transcript that does not fit the model, before any step is left out
# The part of a prompt that shows the trial to the reflector.
FAILED_TRIAL = """\
<task>
{task}
</task>

<your_earlier_notes>
{reflections}
</your_earlier_notes>

<your_attempt>
{transcript}
</your_attempt>

Result: {feedback}"""

_FAILED_TRIAL_IN_FULL = f"""\
You attempted a task and did not pass. You will try the same task again from its start, and all that you will \
keep of this attempt is a note that you write now.

<instructions_you_had>
{{instructions}}
</instructions_you_had>

{FAILED_TRIAL}"""

GENERAL_PROMPT = f"""\
{_FAILED_TRIAL_IN_FULL}

The attempt is over, so take no action now. Work out why it failed. Write the note so that it answers these questions:

1. Which step went wrong first? That is often earlier than the step at which the failure showed.
2. Why was it wrong? Name the cause, such as a false assumption, a misread result or an instruction that you missed.
3. What is your evidence? Quote it from the task, the attempt or the result. If it leaves the cause open, give the \
likeliest one, and say how the next attempt can check it.
4. What will you do instead? Give a concrete plan, with any facts that you found and will need again.

If you followed an earlier note and still failed, say what that note got wrong. Reply with the note alone, as one \
short paragraph."""

# A small model goes on in whatever form it read last, so the request ends on the note's own form. Asked for its mistake
# or for what it saw, it makes one up, so here it is asked only for what it was told.
CAUTIOUS_PROMPT = f"""\
{_FAILED_TRIAL_IN_FULL}

The attempt is over, so take no action now. Write the note as one paragraph of three plain sentences. Begin the \
first with "I tried", and say exactly what you did or answered. Begin the second with "I was told", and repeat only \
what the replies and the result above say, without guessing at a cause. Begin the third with "Next time I will", and \
name one concrete thing that you will do differently. Reply with the note alone."""


class LLMReflector:
    """Asks a language model which step went wrong and why, on what evidence, and what to do instead.

    A prompt is a template with these variables:

    - `{instructions}`: the instructions without their worked examples, the tools, the step limit and any skill
    - `{task}`: the opening observation
    - `{reflections}`: the last three earlier reflections on this task
    - `{transcript}`: the trial's steps, in which long outputs lose their middle if the prompt would not fit
    - `{feedback}`: why the trial did not pass
    - `{trial}`: the trial's number

    Args:
        model: The model that writes, as a `Model`, a spec such as `"openai:NAME"`, or a function.
        prompt: The template. By default it is the env's `trial.context["reflection_prompt"]`, or else a general one.
    """

    prompt = GENERAL_PROMPT

    def __init__(self, model: ModelLike | None, *, prompt: str | None = None) -> None:
        self.prompt = GENERAL_PROMPT if prompt is None else prompt
        check_prompt(self.prompt)
        self.model = as_model(model, "The llm reflector")

    def __call__(self, trial: Trial) -> str:
        prompt = self._prompt_for(trial)
        length = min(len(format_steps(trial)), _LONGEST_TRANSCRIPT)

        def request(cuts: int) -> list[Message]:
            characters, omit = length >> min(cuts, _HALVINGS), max(0, cuts - _HALVINGS)
            return [{"role": "user", "content": request_for_note(trial, prompt, characters=characters, omit=omit)}]

        for cuts in range(_HALVINGS):
            if cuts and request(cuts) == request(cuts - 1):
                continue
            with contextlib.suppress(ContextOverflowError):
                return self.model(request(cuts)).text.strip()
        most_cuts = _HALVINGS + max(0, len(trial.steps) - 1)
        return complete_within_context(self.model, request, most_cuts, _HALVINGS)[0].text.strip()

    def _prompt_for(self, trial: Trial) -> str | None:
        return None if has_default_prompt(self) else self.prompt


class CautiousReflector(LLMReflector):
    """The reflector `cautious`, for small models. It asks what was tried and what the env said, and not for a cause.

    Args:
        model: The model that writes.
        prompt: A template of your own, as in `LLMReflector`.
    """

    prompt = CAUTIOUS_PROMPT

    def __init__(self, model: ModelLike | None, *, prompt: str | None = None) -> None:
        super().__init__(model, prompt=CAUTIOUS_PROMPT if prompt is None else prompt)

    def _prompt_for(self, trial: Trial) -> str:
        of_the_env = trial.context.get("reflection_prompt") or trial.context.get("cautious_prompt")
        return str(of_the_env) if of_the_env and self.prompt == CAUTIOUS_PROMPT else self.prompt


def check_prompt(prompt: str) -> None:
    check_template(prompt, _VARIABLES)


def request_for_note(trial: Trial, prompt: str | None, *, characters: int = _LONGEST_TRANSCRIPT, omit: int = 0) -> str:
    """Returns the filled prompt. The last two arguments shorten its transcript, as in `format_steps`."""
    template: str = trial.context.get("reflection_prompt", GENERAL_PROMPT) if prompt is None else prompt
    check_prompt(template)
    values = {
        "instructions": briefing(trial),
        "task": trial.observation,
        "reflections": "\n".join(trial.reflections[-_EARLIER_REFLECTIONS_SHOWN:]) or "None.",
        "transcript": format_steps(trial, omit=omit, characters=characters),
        "feedback": format_feedback(trial),
        "trial": trial.number,
    }
    return fill_template(template, values)


def has_default_prompt(reflector: LLMReflector) -> bool:
    return reflector.prompt == GENERAL_PROMPT


def cautious_prompt(*, setting: str, advice: str) -> str:
    """Returns a domain's prompt for the cautious reflector. `setting` stands in for its instructions."""
    return (
        f"{setting} Your attempt did not pass. You will try again from the start, and will keep only the note that "
        f"you write now.\n\n{FAILED_TRIAL}\n\nWrite the note in at most three sentences. "
        f"{advice} Reply with the note alone."
    )
