"""Tree search with `attempt.branch()`: look into each place in a branch, and really go only where the thing is."""

import re

from reflexion_gym import Attempt, evaluate


class Scout:
    """Solves ALFWorld's `put` tasks without a model. A real agent would have its model propose and rate the moves."""

    uses_model = False

    def play(self, attempt: Attempt) -> None:
        paths: list[tuple[Attempt, list[str]]] = [(attempt.branch(), [])]
        thing, place = re.findall(r"put (?:a|some) (\w+) (?:in|on) (\w+)", attempt.observation)[-1]
        stages = ["go to ", "open ", f"take {thing} ", f"go to {place} ", "open ", f"move {thing} .* {place}"]
        for stage in stages:
            paths = [longer for path in paths for longer in extended(*path, stage)]
        for command in min((commands for _, commands in paths), key=len, default=[]):
            attempt.act(command)


def extended(branch: Attempt, commands: list[str], stage: str) -> list[tuple[Attempt, list[str]]]:
    """Returns a new branch for each possible command of this stage, or the branch itself if none is needed."""
    paths = []
    for command in branch.info["admissible_commands"]:
        if re.match(stage, command):
            (twig := branch.branch()).act(command)
            paths.append((twig, [*commands, command]))
    return paths or ([(branch, commands)] if stage.startswith(("open", "go")) else [])


if __name__ == "__main__":
    games = {"split": "generated", "task_types": "put", "num_tasks": 60}
    print(evaluate("alfworld", env_args=games, agent=Scout(), arms=["retry"], max_trials=1, limit=5).summary())
