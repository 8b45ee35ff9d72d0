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

# A small model goes on with whatever form it read last, and names a mistake whether or not it saw one.
_ONLY_WHAT_IT_SHOWS = """\
The attempt is over, so take no action now. Write plain sentences in one paragraph, with no list and no labels. Say \
only what the attempt and its result show, and do not guess at a cause."""

_GENERAL_2 = f"""\
You attempted a task and did not pass. You will try the same task again from its start, and all that you will \
keep of this attempt is a note that you write now.

<instructions_you_had>
{{instructions}}
</instructions_you_had>

{_TRIAL}

{_ONLY_WHAT_IT_SHOWS}

Write the note in three sentences. Begin the first with "I tried", and say what you did. Begin the second with \
"I saw", and say what came of it. Begin the third with "Next time I will", and name one concrete thing that you \
will do differently. Reply with the note alone."""

GENERAL_PROMPT = VersionedPrompt({1: _GENERAL_1, 2: _GENERAL_2})


def reflection_prompt(*, setting: str, advice: str) -> VersionedPrompt:
    """Returns a domain's prompt. `setting` stands in for its instructions, which would cost more than the trial."""
    story = (
        f"{setting} Your attempt did not pass. You will try again from the start, and will keep only the note that "
        f"you write now.\n\n{_TRIAL}"
    )
    request = f"Write the note in at most three sentences. {advice} Reply with the note alone."
    return VersionedPrompt({1: f"{story}\n\n{request}", 2: f"{story}\n\n{_ONLY_WHAT_IT_SHOWS}\n\n{request}"})
