"""Inspect's tasks through our env and through Inspect's own `eval`: the verdicts, the tokens and the CPU time.

python -m benchmarks.inspect_tasks [--tasks 10]

It needs the extra `inspect` and the package inspect-evals. Both sides call one local server, which follows a script.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import re
import resource
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.chat_server import Response, serving, tool_calls

Verdicts = dict[str, bool]
DOMAINS = ("retail", "airline")
SUMS = f"{Path(__file__).parents[1] / 'tests' / 'envs' / 'inspect' / 'shapes.py'}@sums"
NOTE = "Make the calls."


class Job(NamedTuple):
    task: str
    arguments: dict[str, Any]
    sample_ids: list[str]
    agent: str
    url: str
    folder: str


class Script:
    """Plays tau2's user, a diligent agent, an idle one, and one that is diligent only after a note."""

    def __init__(self, domain: str) -> None:
        from inspect_evals.tau2 import tau2

        self.samples = {str(each.id): each for each in getattr(tau2, f"tau2_{domain}")(shuffle=False).dataset}

    def with_changes(self) -> list[str]:
        """Returns the tasks that expect a change of the database, which an idle agent must fail."""
        changing = ("book", "cancel", "exchange", "modify", "return", "update")
        return [name for name in self.samples if any(each["name"].startswith(changing) for each in self._calls(name))]

    def __call__(self, request: dict[str, Any]) -> Response | str:
        messages = request["messages"]
        if request["model"] == "user":
            if len(messages) > 2:
                return "###STOP###"
            scenario = messages[0]["content"]
            return next(f"Case {name}." for name, each in self.samples.items() if each.input[0].text == scenario)
        if "Write the note" in messages[0]["content"]:
            return NOTE
        if request["model"] == "idle" or (request["model"] == "learner" and NOTE not in messages[1]["content"]):
            return "I cannot help."
        name = re.findall(r"Case (\w+)\.", messages[1]["content"])[-1]
        left = self._calls(name)[sum(message["role"] == "tool" for message in messages) :]
        if not left:
            return " ".join(["Done.", *(self._criteria(name)["communicate_info"] or ())])
        offered = [tool["function"]["name"] for tool in request["tools"]]
        return tool_calls((next(each for each in offered if each.endswith(left[0]["name"])), left[0]["arguments"]))

    def _criteria(self, name: str) -> Any:
        return self.samples[name].metadata["task"]["evaluation_criteria"]

    def _calls(self, name: str) -> Any:
        return self._criteria(name)["actions"] or []


def through_our_env(job: Job) -> tuple[Verdicts, int]:
    from reflexion_gym import Model, evaluate
    from reflexion_gym.envs.inspect import client

    run = evaluate(
        "Reflexion-Inspect-v0",
        env_args={"task": job.task, "task_args": job.arguments},
        model=Model(f"openai:{job.agent}", base_url=job.url),
        models={"env": Model("openai:user", base_url=job.url)},
        task_ids=job.sample_ids,
        arms=["retry"],
        max_trials=1,
        out=Path(job.folder, "run"),
        progress=False,
    )
    client._close_all()  # so that the host's time is counted as a child's
    return {trial.task_id: bool(trial.success) for trial in run.trials}, run.summary()["paid"]["tokens"]


def through_inspect(job: Job) -> tuple[Verdicts, int]:
    import inspect_ai

    os.environ |= {"LOCAL_BASE_URL": job.url, "LOCAL_API_KEY": "unused"}
    (log,) = inspect_ai.eval(
        job.task,
        task_args=job.arguments,
        model=f"openai-api/local/{job.agent}",
        model_roles={"user": "openai-api/local/user"},
        sample_id=job.sample_ids,
        max_connections=8,
        log_dir=job.folder,
        display="none",
        ctl_server=False,
    )
    verdicts = {str(each.id): next(iter(each.scores.values())).value == "C" for each in log.samples}
    return verdicts, sum(usage.total_tokens for usage in log.stats.model_usage.values())


def _play(side: Callable[[Job], tuple[Verdicts, int]], job: Job) -> None:
    os.environ["INSPECT_CACHE_DIR"] = os.path.join(job.folder, "inspect-cache")
    Path(job.folder, "result.json").write_text(json.dumps(side(job)))


def measured(side: Callable[[Job], tuple[Verdicts, int]], job: Job) -> tuple[Verdicts, int, float]:
    """Returns the verdicts, the tokens, and the CPU seconds of a new process with its children, from its start."""
    with tempfile.TemporaryDirectory() as folder:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        process = multiprocessing.get_context("spawn").Process(target=_play, args=[side, job._replace(folder=folder)])
        process.start()
        process.join()
        verdicts, tokens = json.loads(Path(folder, "result.json").read_text())
        return verdicts, tokens, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare(name: str, respond: Callable[[dict[str, Any]], Response | str], job: Job) -> None:
    with serving(respond) as server:
        ours, tokens, our_seconds = measured(through_our_env, job._replace(url=server.url))
        served = 12 * len(server.requests)
        theirs, _, their_seconds = measured(through_inspect, job._replace(url=server.url))
    count = len(job.sample_ids)
    print(
        f"{name}: {sum(ours.get(each) == theirs[each] for each in theirs)} of {count} verdicts agree, "
        f"{sum(ours.values())} pass. Tokens: {tokens:,} counted, {served:,} served. CPU for a sample: "
        f"{our_seconds / count:.3f} s, Inspect {their_seconds / count:.3f} s, {our_seconds / their_seconds:.2f} times.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10, help="of each domain")
    count = parser.parse_args().tasks
    sums = Job(SUMS, {"count": 500}, [str(number + 1) for number in range(500)], "m", "", "")
    compare("sums", lambda request: str(int(re.findall(r"\d+", request["messages"][-1]["content"])[0]) + 100), sums)
    for domain in DOMAINS:
        script = Script(domain)
        for agent in ("diligent", "idle"):
            job = Job(f"inspect_evals/tau2_{domain}", {}, script.with_changes()[:count], agent, "", "")
            compare(f"{domain}, {agent}", script, job)


if __name__ == "__main__":
    main()
