"""ReAct (Yao et al., 2023): think, act, observe, repeat."""

from __future__ import annotations

from reflexion_gym.agents.chat import ChatAgent, answer_alone, picks_out_commands
from reflexion_gym.core.roles import Info
from reflexion_gym.core.usage import Reply
from reflexion_gym.replies.labels import labelled_action
from reflexion_gym.replies.statements import CommandSyntax, restated_command


class ReActAgent(ChatAgent):
    """Writes a thought and an action on each step. Its name is `react`.

    It can play any env, by following `info["instructions"]`. It keeps one chat for each episode. If that outgrows the
    model's context, the oldest steps are left out.

    Args:
        model: The model that it calls: a model's name, a `Model`, or a function of the messages.
    """

    _name = "react"
    _default_instructions = """\
You are solving a task step by step. Each turn, reply with exactly two lines and then stop:
Thought: one short sentence
Action: one command"""
    # Worked examples show whole episodes, and without this a model may write one too, inventing its observations.
    _first_turn = "\n\nReply with your first Thought and Action only, then stop and wait for the observation."
    prompt = _default_instructions + _first_turn

    @classmethod
    def _action(cls, reply: str, info: Info, dialect: CommandSyntax) -> str:
        if info.get("unparsed"):
            return answer_alone(reply, dialect)
        command = None if picks_out_commands(info) else restated_command(reply, dialect) or labelled_action(reply)
        return reply if command is None else Reply(command, trace=reply)
