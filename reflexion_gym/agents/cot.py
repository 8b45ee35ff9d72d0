"""Chain of thought (Wei et al., 2022): reason first, then answer, in one reply."""

from __future__ import annotations

from reflexion_gym.agents.chat import ChatAgent, answer_alone, picks_out_commands
from reflexion_gym.core.roles import Info
from reflexion_gym.replies.labels import labelled_action, split_answer
from reflexion_gym.replies.statements import CommandSyntax


class CoTAgent(ChatAgent):
    """Reasons step by step and then answers, in one reply. Its name is `cot`, for chain of thought.

    It suits any env of one step. If the episode has more steps, the chat continues.

    Args:
        model: The model that it calls: a model's name, a `Model`, or a function of the messages.
    """

    _name = "cot"
    _default_instructions = "Solve the task."
    _first_turn = (
        "\n\nReason step by step after `Thought:`, briefly. Then write `Action:` and your final answer alone, "
        "in the form that the task asks for."
    )
    _one_step = True
    prompt = _default_instructions + _first_turn

    @classmethod
    def _action(cls, reply: str, info: Info, dialect: CommandSyntax) -> str:
        if not picks_out_commands(info):
            return answer_alone(reply, dialect)
        reasoning, answer = split_answer(reply)
        if answer is None or labelled_action(reply) is not None or "</" in answer:
            return reply
        return f"{reasoning}\nAction: {answer}".strip()  # Every env knows this label, and not all know `Answer:`.
