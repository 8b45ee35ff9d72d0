"""The paper's reflector: a language model reads the failed trial and writes a note."""

from __future__ import annotations

from reflexion_gym.core.roles import Message
from reflexion_gym.core.templates import check_template, fill_template
from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial
from reflexion_gym.models.fitting import complete_within_context
from reflexion_gym.models.model import ModelLike, as_model
from reflexion_gym.strategies.reflector_prompts import GENERAL_PROMPT

_VARIABLES = ("instructions", "task", "reflections", "transcript", "feedback", "trial")
_EARLIER_REFLECTIONS_SHOWN = 3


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
