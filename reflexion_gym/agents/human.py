"""An agent that lets a person play at the keyboard."""

from __future__ import annotations

from reflexion_gym.core.roles import Info


class HumanAgent:
    """Lets you play at the keyboard. Type `?` for the instructions, and `??` for the possible commands."""

    uses_model = False
    interactive = True

    def __call__(self, observation: str, info: Info) -> str:
        """Prints the observation, and returns the action that you type.

        Args:
            observation: What the env just returned.
            info: The env's `info`, which holds the instructions and the possible commands.
        """
        print(observation)
        while (action := input("> ").strip()) in ("?", "??"):
            if action == "?":
                print(info.get("instructions") or "This env has no instructions.")
            else:
                print("\n".join(info.get("admissible_commands") or ["This env does not list its commands."]))
        return action


def build(model: object) -> HumanAgent:
    return HumanAgent()
