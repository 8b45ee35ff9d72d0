"""A dry run as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.analysis.summary_text import dollars, text_table
from reflexion_gym.replies.chats import text_of

_TASKS_SHOWN = 5
_COLUMNS = ("name", "strategy", "agent", "model", "evaluator", "max_trials")


def plan_text(plan: Figures) -> str:
    repeats = f", {plan['repeats']} repeats" if plan["repeats"] > 1 else ""
    arms = [[str(arm[column] or "-") for column in _COLUMNS] for arm in plan["arms"]]
    notes = [*plan["projection"]["remarks"], *plan["cautions"]]
    notes += [f"{variable} is not set, and the real run needs it." for variable in plan["missing_keys"]]
    blocks = [
        "\n".join([f"{plan['env']}{repeats}", *(_tasks(name, ids) for name, ids in plan["tasks"].items())]),
        text_table(["arm", *_COLUMNS[1:]], [arms]),
        _prompt(plan["first_prompt"]),
        "\n".join([*_projection(plan["projection"]), *(f"Note: {note}" for note in notes)]),
    ]
    return "\n\n".join(filter(None, blocks))


def _tasks(name: str, task_ids: Sequence[str]) -> str:
    purpose = "" if name == "run" else f" for {name}"
    more = ", ..." if len(task_ids) > _TASKS_SHOWN else ""
    return f"{len(task_ids)} tasks{purpose}: {', '.join(task_ids[:_TASKS_SHOWN])}{more}"


def _prompt(prompt: Figures) -> str:
    if prompt["messages"] is None:
        return "The first prompt cannot be shown, as it takes a call of a model to open the task."
    messages = (f"[{message['role']}]\n{text_of(message)}" for message in prompt["messages"])
    return "\n".join([f"The first prompt, on the task {prompt['task_id']}:", *messages])


def _projection(projection: Figures) -> Iterator[str]:
    if projection["tokens"]:
        tokens = "{:,.0f} tokens ({:,.0f} to {:,.0f})".format(*projection["tokens"])
        cost = "{} ({} to {})".format(*map(dollars, projection["cost"])) if projection["cost"] else "an unknown cost"
        yield f"From a pilot of {projection['pilot_tasks']} tasks, expect {tokens} and {cost}."
    for each in projection["gains"]:
        pair, room = f"{each['a']} over {each['b']}", 1 - each["baseline_rate"]
        if each["gain"] is None:
            yield f"So few tasks cannot show a gain of {pair} four times in five."
            continue
        gain, left = f"{each['gain'] * 100:g} points", f"{room * 100:.0f} points"
        if each["about"] == "score":
            gain, left = f"{each['gain']:g} in mean score", f"{room:.2f}"
        lacking = f" But {each['b']} left only {left} to gain." if each["gain"] > room else ""
        yield f"A gain of {gain} of {pair} would be found four times in five.{lacking}"
