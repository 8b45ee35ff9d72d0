"""Whatever a run has been through, its figures agree with each other wherever they are shown."""

import csv
import html
import io
import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import run_calibration
from reflexion_gym import Arm, FunctionEnv, Reply, Usage, evaluate, load_run
from reflexion_gym.evaluation.analysis.run import joint_summaries
from reflexion_gym.evaluation.analysis.table import table_text
from reflexion_gym.report.page import write_report

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")


class Unsteady:
    fingerprint = "unsteady"

    def __init__(self, seed, error_share):
        self.rng, self.error_share = random.Random(seed), error_share

    def __call__(self, observation, info):
        if self.rng.random() < self.error_share:
            raise self.rng.choice([ConnectionError, RuntimeError])
        return Reply(self.rng.choice(["right", "wrong"]), usage=Usage(self.rng.randint(5, 15), 0))


def questions(tasks):
    rows = [{"question": f"Question {number % 7}?"} for number in range(tasks)]
    return FunctionEnv(data=rows, check=lambda row, answer: answer == "right")


def note(trial):
    return Reply("A note.", usage=Usage(3, 0))


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    tasks=st.integers(1, 9),
    repeats=st.sampled_from([1, 2, 3, 7]),
    max_trials=st.integers(1, 3),
    strategy=st.sampled_from(["reflexion", "examples"]),
    error_share=st.sampled_from([0, 0.1, 0.4]),
    budgets=st.lists(st.one_of(st.none(), st.integers(1, 900)), min_size=1, max_size=3),
)
@pytest.mark.slow
def test_figures_agree(tmp_path_factory, seed, tasks, repeats, max_trials, strategy, error_share, budgets):
    out = tmp_path_factory.mktemp("run")
    arms = {"mine": Arm(strategy=strategy, agent=Unsteady(seed, error_share)), "retry": Arm()}
    options = {"agent": Unsteady(-seed - 1, 0), "reflector": note, "arms": arms, "progress": False}
    options |= {"env_args": {"tasks": tasks}, "repeats": repeats, "max_trials": max_trials}
    for budget in budgets:
        run = evaluate(questions, max_tokens_total=budget, out=out, **options)
        summary = run.summary()
        assert json.loads(json.dumps(summary)) == load_run(out).summary()
        assert_rates_are_their_counts(summary)
        assert_shown_alike(run, summary)


def assert_rates_are_their_counts(summary):
    for arm in summary["arms"].values():
        for figure in [arm, *arm["by_trial"], *arm["by_tokens"], *arm["by_position"], *arm["fixes"]]:
            count = figure.get("fixed", figure.get("solved"))
            assert figure["rate"] == (count / figure["of"] if figure["of"] else None)
            assert not figure["interval"] or figure["interval"][0] <= figure["rate"] <= figure["interval"][1]
    (compared,), (mine, retry) = summary["comparisons"], summary["arms"].values()
    assert (compared["solved_a"], compared["solved_b"], compared["pairs"]) == (
        mine["solved"],
        retry["solved"],
        mine["of"],
    )
    if compared["pairs"]:
        lead = mine["solved"] - retry["solved"]
        assert compared["difference_range"] == [lead / mine["of"], (lead + mine["unknown"]) / mine["of"]]
        assert lead or (compared["difference"], compared["different"]) == (0, False)


def assert_shown_alike(run, summary):
    write_report([run], run.path / "report.html")
    page, terminal = html.unescape((run.path / "report.html").read_text()), str(summary)
    rows = list(csv.DictReader(io.StringIO(table_text(joint_summaries([run]), "csv"))))
    table = table_text(joint_summaries([run]), "markdown")
    for arm, row in zip(summary["arms"].values(), rows, strict=True):
        assert (int(row["solved"]), int(row["of"]), row["rate"]) == (
            arm["solved"],
            arm["of"],
            str(arm["rate"]).replace("None", ""),
        )
        if arm["of"]:
            assert f"{arm['solved']}/{arm['of']} {arm['rate']:.1%}" in terminal
            assert re.search(rf"\| {arm['solved']}/{arm['of']}[^|]*\| {100 * arm['rate']:.1f} ", table)
            assert f">{arm['solved']} of {arm['of']}" in page
    (compared,) = summary["comparisons"]
    assert compared["sentence"] in page and compared["sentence"] in terminal
    assert ("It solves" in page) == compared["different"]
    if compared["interval"]:
        assert [float(rows[0]["difference_low"]), float(rows[0]["difference_high"])] == compared["interval"]
    if stated := re.search(
        r"(?:([\d.]+) (more|fewer)|as many) of (\d+).*? interval (\S+) to (\S+?)\)", compared["sentence"]
    ):
        figures = [float(stated[1] or 0) * (-1 if stated[2] == "fewer" else 1), float(stated[4]), float(stated[5])]
        shares = [compared["difference"], *compared["interval"]]
        assert figures == pytest.approx([share * int(stated[3]) for share in shares], abs=0.51)


@pytest.mark.slow
@pytest.mark.parametrize("study", run_calibration.STUDIES)
def test_equal_arms_seldom_give_a_winner_in_real_runs(study):
    assert sum(run_calibration.has_a_winner(study, seed) for seed in range(12)) <= 2
