"""The general reflection prompt, and the form of a domain's own."""

from __future__ import annotations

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

# A small model goes on in whatever form it read last, so the request ends on the note's own form. Asked for its mistake
# or for what it saw, it makes one up, so here it is asked only for what it was told.
GENERAL_PROMPT = f"""\
You attempted a task and did not pass. You will try the same task again from its start, and all that you will \
keep of this attempt is a note that you write now.

<instructions_you_had>
{{instructions}}
</instructions_you_had>

{_TRIAL}

The attempt is over, so take no action now. Write the note as one paragraph of three plain sentences. Begin the \
first with "I tried", and say exactly what you did or answered. Begin the second with "I was told", and repeat only \
what the replies and the result above say, without guessing at a cause. Begin the third with "Next time I will", and \
name one concrete thing that you will do differently. Reply with the note alone."""


def reflection_prompt(*, setting: str, advice: str) -> str:
    """Returns a domain's prompt. `setting` stands in for its instructions, which would cost more than the trial."""
    return (
        f"{setting} Your attempt did not pass. You will try again from the start, and will keep only the note that "
        f"you write now.\n\n{_TRIAL}\n\nWrite the note in at most three sentences. {advice} Reply with the note alone."
    )
