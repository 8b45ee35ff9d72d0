"""Has a released commit write the data that the tests in this folder read.

git worktree add ../released COMMIT && python -m tests.released.record ../released FORMAT
"""

import json
import shutil
import sys
import tempfile
import warnings
from pathlib import Path


def main(checkout, version):
    sys.path.insert(0, checkout)
    from tests.released import scenarios

    assert scenarios.rg.__file__.startswith(checkout)
    warnings.simplefilter("ignore")
    target = Path(__file__).with_name(f"format-{version}")
    for name, (*_, since) in scenarios.RUNS.items():
        if since <= version:
            finished, _ = scenarios.run(name, target / f"{name}-finished")
            # This budget ends the run between two calls of one trial.
            budget = int(finished.summary()["paid"]["tokens"] * 0.45)
            scenarios.run(name, target / f"{name}-unfinished", max_tokens_total=budget)
    if version > 3:
        record_learning_and_memory(scenarios, target)
        record_lessons(scenarios, target)
    if version > 1:
        with tempfile.TemporaryDirectory() as scratch:
            behaviour = scenarios.behaviour(Path(scratch), version)
            lines = (f" {json.dumps(name)}: {json.dumps(figures)}" for name, figures in behaviour.items())
            (target / "behaviour.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
            for name in ("guess", "sums"):
                run = scenarios.rg.load_run(target / f"{name}-finished")
                run.export(target / f"{name}-sft.jsonl", format="sft")
    if version > 2:
        (target / "store-opening.txt").write_text(scenarios.fill_store(target / "store.jsonl"))
        scenarios.rg.distill(target / "guess-finished", lambda messages: "When 0 fails, try 1.").save(
            target / "lessons.md"
        )
        shutil.copy(Path(checkout, "tests", "public_surface.txt"), target)
        shutil.copy(Path(checkout, "configs", "paper", "table-3.toml"), target / "config.toml")
    for lock in target.glob("**/*.lock"):
        lock.unlink()
    for manifest in target.glob("**/run.json"):  # A sample does not say where it was made.
        manifest.write_text(manifest.read_text().replace(str(target), "."))


def record_learning_and_memory(scenarios, target):
    learned, _ = scenarios.learn(target / "learn" / "finished")
    learned.skill.save(target / "skill")
    budget = int(learned.summary()["paid"]["learning"]["tokens"] * 0.7)
    scenarios.learn(target / "learn" / "unfinished", max_tokens_total=budget)
    scenarios.fill_memory_store(target / "memory.db")
    with scenarios.memory_store(target / "memory.db") as store:
        (target / "memory.json").write_text(json.dumps(scenarios.contents_of(store), indent=1) + "\n")


def record_lessons(scenarios, target):
    """A run with lessons that stopped halfway, and the config that began it."""
    rg, folder = scenarios.rg, target / "lessons"
    distilled = rg.distill(target / "guess-finished", lambda messages: "When 0 fails, try 1.")
    rg.Lessons([*distilled, "Riddle 1 is easy.", "Be calm."], count=2).save(folder / "lessons.md")
    config = 'format = 1\nenv = "tests.toys:GuessEnv"\nlessons = "lessons.md"\nprompt_version = 2\n'
    (folder / "config.toml").write_text(config + "limit = 2\nmax_trials = 2\n")
    scenarios.run("guess", folder / "run", arms=None, lessons=folder / "lessons.md", max_tokens_total=900)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
