"""`PolicyChat`: the chat that a built-in agent would have, for a policy that makes the model calls itself."""

from __future__ import annotations

from reflexion_gym.agents.chat import ChatAgent, step_messages, what_was_asked
from reflexion_gym.agents.code import CodeAgent
from reflexion_gym.agents.react import ReActAgent
from reflexion_gym.core.roles import Info, Message
from reflexion_gym.core.usage import Reply, marked_if


class PolicyChat:
    """Builds the messages that a built-in agent would send, and reads replies as that agent would.

    Args:
        agent: The factory of the agent to imitate. If it is not a built-in chat agent, `react` is imitated.
        opening: The trial's first observation.
        info: The `info` that came with it.
    """

    def __init__(self, agent: object, opening: str, info: Info) -> None:
        self._agent = agent if isinstance(agent, type) and issubclass(agent, ChatAgent | CodeAgent) else ReActAgent
        self.messages: list[Message] = self._agent._opening_messages(opening, info)
        self._info, self._asked, self._reply = info, what_was_asked(opening, info), ""

    def action_in(self, reply: str) -> str:
        self._reply, action = self._agent._read(reply, self._info, self._asked)
        if isinstance(reply, Reply) and reply.trace:  # Keep the trace that the policy gave.
            action = Reply(action, trace=reply.trace)
        return marked_if(getattr(reply, "cut_off", False), action)

    def observe(self, observation: str, info: Info) -> None:
        self.messages += step_messages(str(self._reply), observation, info)
        self._info = info
