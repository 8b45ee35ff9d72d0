import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.plan_calibration import passes_the_gate
from reflexion_gym import evaluate
from reflexion_gym.evaluation.analysis.gate_text import _code
from tests.conftest import cli
from tests.toys import GuessEnv, note

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")


def run(out, solves, *, crashes=(), tasks=40, **options):
    def agent(observation, info):
        number = int(info["task_id"][1:])
        if number in crashes:
            raise ValueError("it | broke")
        return str((number + (number not in solves)) % 4)

    options = {"arms": ["retry"], "max_trials": 1, "progress": False} | options
    return evaluate(GuessEnv, env_args={"tasks": tasks}, agent=agent, reflector=note, out=out, **options)


def test_a_drop_fails_and_names_its_tasks():
    run("base", range(36)), run("new", range(10))
    output = cli("compare", "base", "new", "--markdown", "pr.md", status=1).stdout
    assert output.startswith("Worse. retry of new solved 10 of 40, and retry of base 36 of 40 (-65.0 points).")
    assert "Tasks that got worse: 26." in output and "  t35: 100% -> 0%" in output and "t36" not in output
    assert "| ` t35 ` | 100% | 0% |" in Path("pr.md").read_text()
    assert cli("compare", "new", "base").stdout.startswith("No worse, within 5 points.")


def test_crashes_and_dropped_tasks_count_against_the_new_run():
    run("base", range(36)), run("crashing", range(36), crashes=range(30)), run("short", range(36), limit=10)
    for new, cause in (("crashing", "ValueError: it | broke"), ("short", "It has no outcome.")):
        (gate,) = json.loads(cli("compare", "base", new, "--json", status=1).stdout)
        assert gate["new"]["unknown"] == 30 and gate["worse"][0]["error"] == cause


def test_equal_runs_pass_only_with_enough_tasks():
    run("base", range(36)), run("new", range(36), repeats=2)
    assert "about 73 tasks would show" in cli("compare", "base", "new", status=3).stdout
    cli("compare", "base", "new", "--margin", 10)
    assert "--margin must be above 0" in cli("compare", "base", "new", "--margin", 0, status=2).stderr


def test_errors_of_the_base_do_not_lower_the_bar():
    run("base", range(40), crashes=range(10, 40)), run("new", range(10))
    cli("compare", "base", "new", "--margin", 10, status=3)


def test_one_stream_cannot_pass_and_a_dropped_arm_is_refused():
    run("base", range(40), arms=["retry", "history"]), run("new", range(40), arms=["retry", "history"])
    assert "more repeats" in cli("compare", "base", "new", "--margin", 20, status=3).stdout
    cli("compare", "base", "new", "--margin", 20, "--arm", "retry")
    run("lacking", range(40))
    assert "lacks the arm 'history'" in cli("compare", "base", "lacking", status=2).stderr


def test_a_task_id_stays_text_in_markdown():
    assert _code("a`b|@team\n[x](y)") == "`` a`b\\|@team [x](y) ``"


@pytest.mark.parametrize(("tasks", "repeats", "noise"), [(40, 1, 0), (134, 1, 0.3), (80, 3, 0.1)])
def test_an_agent_that_is_worse_by_the_margin_rarely_passes(tasks, repeats, noise):
    draw = np.random.default_rng(0)
    assert sum(passes_the_gate(draw, tasks, repeats, noise, 0.1, 0.1) for _ in range(400)) <= 20


def test_why_counts_repeated_answers_fixed_and_broken_tasks():
    def agent(observation, info):
        return "1" if "note on" in observation else "2" if info["trial"] == 3 else "0"

    summary = evaluate(GuessEnv, agent=agent, reflector=note, max_trials=3, progress=False, out="run").summary()
    ours, theirs = summary["why"]["reflexion"], summary["why"]["retry"]
    assert (ours["repeated"], ours["retries"], theirs["repeated"], theirs["retries"]) == (2, 5, 3, 6)
    assert (ours["fixed"], ours["broke"]) == (["t1"], ["t2"])
    assert "reflexion did worse on these tasks than retry: t2." in str(summary)
    cli("report", "run")
    assert "2 of its 5 retries after a failure" in Path("run/report.html").read_text()


def test_why_counts_the_trials_that_each_item_was_recalled_in():
    played = run("run", range(4), tasks=8, arms=["retry", "examples"])
    items = played.summary()["why"]["examples"]["items"]
    for item in items:
        trials = [each for each in played.trials if item["text"] in each.memory]
        assert (item["trials"], item["solved"]) == (len(trials), sum(each.success for each in trials))
    assert items and items[0]["trials"] == max(item["trials"] for item in items)
