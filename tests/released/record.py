"""Has a released commit write the data that the tests in this folder read.

git worktree add ../released COMMIT && python -m tests.released.record ../released FORMAT
"""

import json
import shutil
import sys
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
    for name in ("guess", "sums"):
        scenarios.rg.load_run(target / f"{name}-finished").export(target / f"{name}-sft.jsonl", format="sft")
    record_learning_and_memory(scenarios, target)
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


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
