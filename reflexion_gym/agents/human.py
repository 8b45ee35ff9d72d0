"""You, at the keyboard."""

from __future__ import annotations

from reflexion_gym.core.roles import Info


class HumanAgent:
    """Prints each observation and reads the action. `?` shows the instructions and `??` the possible commands."""

    uses_model = False
    interactive = True

    def __call__(self, observation: str, info: Info) -> str:
        print(observation)
        while (action := input("> ").strip()) in ("?", "??"):
            if action == "?":
                print(info.get("instructions") or "This env has no instructions.")
            else:
                print("\n".join(info.get("admissible_commands") or ["This env does not list its commands."]))
        return action


def build(model: object) -> HumanAgent:
    return HumanAgent()
