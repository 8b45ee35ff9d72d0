"""The general reflection prompt, and the form of a domain's own."""

from __future__ import annotations

from reflexion_gym.core.prompt_versions import VersionedPrompt

_TRIAL = """\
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

_GENERAL_1 = f"""\
You attempted a task and did not pass. You will try the same task again from its start, and all that you will \
keep of this attempt is a note that you write now.

<instructions_you_had>
{{instructions}}
</instructions_you_had>

{_TRIAL}

Write the note in at most four sentences. First name your own mistake; do not blame the task or plan to give \
up. Then state the useful facts that you really observed; a step that had no effect showed \
nothing. End with the concrete actions that you will take first next time. Reply with the note alone."""

GENERAL_PROMPT = VersionedPrompt({1: _GENERAL_1})


def reflection_prompt(*, setting: str, advice: str) -> str:
    """`setting` stands in for the env's instructions, whose worked examples would cost more than the trial."""
    return (
        f"{setting} Your attempt did not pass. You will try again from the start, and will keep only the note that "
        f"you write now.\n\n{_TRIAL}\n\nWrite the note in at most three sentences. {advice} Reply with the note alone."
    )
