"""`Conversation`: the chat that a built-in agent would have, for a policy that makes the model calls itself."""

from __future__ import annotations

from reflexion_gym.agents.chat import ChatAgent, step_messages, what_was_asked
from reflexion_gym.agents.code import CodeAgent
from reflexion_gym.agents.react import ReActAgent
from reflexion_gym.core.roles import Info, Message
from reflexion_gym.core.usage import Reply, marked_if


class Conversation:
    """`agent` is an agent's factory. One that is no chat agent of ours speaks as `react` does."""

    def __init__(self, agent: object, opening: str, info: Info) -> None:
        self._agent = agent if isinstance(agent, type) and issubclass(agent, ChatAgent | CodeAgent) else ReActAgent
        self.messages: list[Message] = self._agent._opening_messages(opening, info)
        self._info, self._asked, self._reply = info, what_was_asked(opening, info), ""

    def action_in(self, reply: str) -> str:
        self._reply, action = self._agent._read(reply, self._info, self._asked)
        if isinstance(reply, Reply) and reply.trace:  # The policy's own word on how it came to act.
            action = Reply(action, trace=reply.trace)
        return marked_if(getattr(reply, "cut_off", False), action)

    def observe(self, observation: str, info: Info) -> None:
        self.messages += step_messages(str(self._reply), observation, info)
        self._info = info
