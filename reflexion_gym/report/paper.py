"""The Reflexion paper's curves, as counted in its authors' logs."""

from __future__ import annotations

from typing import NamedTuple

from reflexion_gym.evaluation.records.manifest import Manifest

SOURCE = "Shinn et al. (2023), from their logs at github.com/noahshinn/reflexion, commit 218cf0e"


class PaperCurves(NamedTuple):
    tasks: int
    solved: dict[str, list[int]]  # by trial, for the paper's baseline and for each strategy
    what: str

    @property
    def credit(self) -> str:
        return f"Grey curves are another model's, on the paper's {self.tasks} {self.what} (oracle). Source: {SOURCE}."


CURVES = {
    ("Reflexion-AlfWorld-v0", None): PaperCurves(
        134,
        {
            "baseline": [84, 94, 97, 98, 100, 101, 101],
            "reflexion": [84, 103, 111, 113, 117, 118, 123, 126, 128, 129, 130, 130, 131, 133, 134],
        },
        "unseen games, with ReAct",
    ),
    ("Reflexion-HotPotQA-v0", "search"): PaperCurves(
        100,
        {"baseline": [34, 34, 34, 34, 34], "reflexion": [32, 42, 48, 50, 51, 53, 53]},
        "questions, with ReAct on the live Wikipedia",
    ),
    ("Reflexion-HotPotQA-v0", "gold"): PaperCurves(
        100,
        {
            "reflexion": [61, 69, 69, 70, 72, 74, 75, 75],
            "last-attempt": [62, 66, 66, 66, 66],
            "last-attempt+reflexion": [63, 70, 72, 74, 74],
        },
        "questions, with chain of thought and the gold paragraphs",
    ),
    ("Reflexion-HotPotQA-v0", "none"): PaperCurves(
        100,
        {
            "baseline": [32, 33, 33, 33, 33],
            "reflexion": [32, 37, 40, 40, 40],
            "last-attempt": [32, 34, 35, 36, 37, 38],
            "last-attempt+reflexion": [31, 33, 34, 35, 35, 35],
        },
        "questions, with chain of thought and no paragraphs",
    ),
    ("Reflexion-WebShop-v0", None): PaperCurves(
        100,
        {"baseline": [33, 34, 34, 34], "reflexion": [33, 33, 34, 35]},
        "goals in the full catalogue, with ReAct",
    ),
}


def paper_curves(manifest: Manifest) -> PaperCurves | None:
    """The baseline, Reflexion, and any other strategy that the run has too."""
    env = manifest.env
    context = env.arguments.get("context", "search") if env.name == "Reflexion-HotPotQA-v0" else None
    found = CURVES.get((env.name, context))
    wanted = {"baseline", "reflexion", *(arm.strategy for arm in manifest.arms.values())}
    return found and found._replace(solved={name: each for name, each in found.solved.items() if name in wanted})
