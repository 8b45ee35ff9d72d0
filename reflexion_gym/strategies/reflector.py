"""The paper's reflector, with its prompts: a language model reads the failed trial and writes a note."""

from __future__ import annotations

from reflexion_gym.core.roles import Message
from reflexion_gym.core.templates import check_template, fill_template
from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial
from reflexion_gym.models.model import ModelLike, as_model, complete_within_context

_VARIABLES = ("instructions", "task", "reflections", "transcript", "feedback", "trial")
_EARLIER_REFLECTIONS_SHOWN = 3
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

# A small model goes on in whatever form it read last, so the request ends on the note's own form. Asked for its mistake
# or for what it saw, it makes one up, so here it is asked only for what it was told.
GENERAL_PROMPT = f"""\
You attempted a task and did not pass. You will try the same task again from its start, and all that you will \
keep of this attempt is a note that you write now.

<instructions_you_had>
{{instructions}}
</instructions_you_had>

{FAILED_TRIAL}

The attempt is over, so take no action now. Write the note as one paragraph of three plain sentences. Begin the \
first with "I tried", and say exactly what you did or answered. Begin the second with "I was told", and repeat only \
what the replies and the result above say, without guessing at a cause. Begin the third with "Next time I will", and \
name one concrete thing that you will do differently. Reply with the note alone."""


class LLMReflector:
    """Writes a reflection with a language model.

    A prompt is a template with these variables:

    - `{instructions}`: the env's instructions
    - `{task}`: the opening observation
    - `{reflections}`: the last three earlier reflections on this task
    - `{transcript}`: the trial's steps, less the oldest if the prompt would not fit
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
        prompt = None if has_default_prompt(self) else self.prompt

        def request(omit: int) -> list[Message]:
            return [{"role": "user", "content": request_for_note(trial, prompt, omit)}]

        return complete_within_context(self.model, request, len(trial.steps) - 1)[0].text.strip()


def check_prompt(prompt: str) -> None:
    check_template(prompt, _VARIABLES)


def request_for_note(trial: Trial, prompt: str | None, omit: int = 0) -> str:
    """The filled prompt, without the oldest `omit` steps."""
    template: str = trial.context.get("reflection_prompt", GENERAL_PROMPT) if prompt is None else prompt
    check_prompt(template)
    values = {
        "instructions": trial.instructions,
        "task": trial.observation,
        "reflections": "\n".join(trial.reflections[-_EARLIER_REFLECTIONS_SHOWN:]) or "None.",
        "transcript": format_steps(trial, omit=omit),
        "feedback": format_feedback(trial),
        "trial": trial.number,
    }
    return fill_template(template, values)


def has_default_prompt(reflector: LLMReflector) -> bool:
    return reflector.prompt == GENERAL_PROMPT


def reflection_prompt(*, setting: str, advice: str) -> str:
    """Returns a domain's prompt. `setting` stands in for its instructions, which would cost more than the trial."""
    return (
        f"{setting} Your attempt did not pass. You will try again from the start, and will keep only the note that "
        f"you write now.\n\n{FAILED_TRIAL}\n\nWrite the note in at most three sentences. "
        f"{advice} Reply with the note alone."
    )
