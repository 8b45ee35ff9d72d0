"""What a model that reflects or learns is told of the agent's circumstances and its attempts."""

from __future__ import annotations

import re

from reflexion_gym.core.transcript import format_steps, shortened, step_limit
from reflexion_gym.core.trial import Trial

SKILL_TEXT = "agents_skill"  # the key of `trial.context` under which a note's writer finds the trial's skill
_LONGEST_SKILL = 12_000
_LONGEST_FOR_A_LEARNER = 12_000
_TOOL_CALL = re.compile(r'"name"\s*:|<(?:tool_call|function)')


def briefing(trial: Trial) -> str:
    """Returns the agent's instructions without their worked examples, its tools, its limit on steps and its skill."""
    instructions = trial.instructions[: trial.context.get("examples_start")].strip()
    has_called_a_tool = any(_TOOL_CALL.search(step.action) for step in trial.steps)
    tools = trial.context.get("tools") or (trial.context.get("optional_tools") if has_called_a_tool else "")
    limit = trial.context.get("max_steps")
    skill = shortened(trial.context.get(SKILL_TEXT, ""), _LONGEST_SKILL)
    parts = [
        instructions,
        f"The tools:\n{tools}" if tools else "",
        step_limit(limit, instructions),
        f"The advice that came with the task:\n{skill}" if skill else "",
    ]
    return "\n\n".join(filter(None, parts))


def briefing_for_a_learner(trial: Trial) -> str:
    """Returns the briefing as a part of a prompt, which ends in a blank line, or "" if there is none."""
    text = shortened(briefing(trial), _LONGEST_FOR_A_LEARNER)
    return f"<agents_instructions>\n{text}\n</agents_instructions>\n\n" if text else ""


def attempt_for_a_learner(trial: Trial, characters: int) -> str:
    """Returns the steps with their results. Of a plain answer the work is enough, without the reasoning before it."""
    if len(trial.steps) == 1 and trial.work == f"> {trial.answer.strip()}":
        return shortened(trial.work, characters)
    return format_steps(trial, characters=characters)
