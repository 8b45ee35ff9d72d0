import json

import pytest
from scipy import stats

from benchmarks.statistics_calibration import TASK_MIXES, simulate
from reflexion_gym import Arm, Reply, Usage, Verdict, load_run
from reflexion_gym.analysis import statistics
from tests.toys import run_guess


@pytest.mark.parametrize(("solved", "tasks"), [(0, 5), (3, 20), (97, 134), (20, 20), (1, 1)])
def test_without_repeats_the_interval_is_scipys_wilson(solved, tasks):
    estimate = statistics.rate([(task < solved, 1) for task in range(tasks)])
    assert estimate[1:] == pytest.approx(tuple(stats.binomtest(solved, tasks).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("wins", "losses"), [(9, 0), (12, 3), (2, 7), (4, 4), (300, 250), (3000, 2900)])
def test_without_repeats_the_p_value_is_scipys_exact_test(wins, losses):
    p_value = statistics.sign_flip_p_value([1] * wins + [-1] * losses + [0] * 9)
    assert p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue, rel=0.03 if wins > 999 else 1e-9)


def test_with_repeats_the_p_value_is_scipys_permutation_test():
    differences = [3, 1, -2, 0, 2, 3, 1, -1, 2]
    theirs = stats.permutation_test(
        [differences], lambda sample: sample.sum(), permutation_type="samples", vectorized=False
    )
    assert statistics.sign_flip_p_value(differences) == pytest.approx(theirs.pvalue)


def test_repeats_that_only_copy_a_task_add_no_certainty():
    gains = [1] * 4 + [0] * 16
    once, copied = (statistics.paired_difference([(gain * count, count) for gain in gains]) for count in (1, 10))
    assert copied[1] == once[1]
    assert copied[0].high - copied[0].low >= once[0].high - once[0].low
    assert statistics.rate([(gain * 10, 10) for gain in gains]) == statistics.rate([(gain, 1) for gain in gains])


@pytest.mark.parametrize("mix", TASK_MIXES)
@pytest.mark.parametrize(("tasks", "repeats"), [(20, 1), (20, 3), (134, 1)])
def test_false_alarms_are_rare_and_intervals_cover(tasks, repeats, mix):
    false_alarms, *covered = simulate(tasks, repeats, mix, runs=600)
    assert false_alarms <= 0.06
    assert min(covered) >= 0.925


def learner(observation, info):
    """Solves tasks 0 to 4 at once and 5 to 13 with a note. Each attempt costs 100 tokens, or 200 with a note."""
    task = int(info["task_id"][1:])
    solves = task < 5 or (task < 14 and info["memory"])
    return Reply(str(task % 4) if solves else f"9{info['trial']}", usage=Usage(190 if info["memory"] else 90, 10, 0.01))


def test_every_figure_of_a_known_run(tmp_path):
    run = run_guess(tmp_path, agent=learner, env_args={"tasks": 20}, max_trials=2)
    summary = json.loads(json.dumps(run.summary()))
    arm = summary["arms"]["reflexion"]
    assert [(point["solved"], point["measure"]) for point in arm["by_trial"]] == [(5, "oracle"), (14, "oracle")]
    assert [(point["tokens"], point["solved"]) for point in arm["by_tokens"]] == [(100, 5), (200, 5), (300, 14)]
    assert [(fix["trial"], fix["fixed"], fix["of"]) for fix in arm["fixes"]] == [(2, 9, 15)]
    assert (arm["failures"], arm["tokens"], arm["cost"]) == ({"finished": 21}, 5000, pytest.approx(0.35))
    assert summary["comparisons"][0]["p_value"] == pytest.approx(2 / 2**9)
    assert str(run.summary()).endswith(
        "Within 2 trials (oracle), reflexion solved 9 more of 20 than retry (95% interval 3 to 13) "
        "with 1.4 times the tokens."
    )
    assert (
        "retry solved 9 fewer of 20 than reflexion (95% interval 3 to 13)"
        in run.compare("retry", "reflexion")["sentence"]
    )


def test_the_share_of_failures_fixed_counts_failures_and_not_tasks(tmp_path):
    first_tries = iter("9000")  # t0 fails in one repeat of four, and t1 in all

    def agent(observation, info):
        return next(first_tries) if (info["task_id"], info["trial"]) == ("t0", 1) else "0"

    run = run_guess(tmp_path, agent=agent, arms=["retry"], limit=2, repeats=4, max_trials=2)
    (fixes,) = run.summary()["arms"]["retry"]["fixes"]
    assert (fixes["fixed"], fixes["of"], fixes["rate"]) == (1, 5, pytest.approx(0.2))


def test_a_small_lead_is_no_finding(tmp_path):
    finding = run_guess(tmp_path, agent=learner, env_args={"tasks": 10}, max_trials=2).summary()["finding"]
    assert "no detectable difference" in finding


def test_pass_at_1_scores_the_last_attempt_and_not_the_best(tmp_path):
    arms = {"doubter": Arm(strategy="retry", evaluator=lambda trial: Verdict(False))}
    run = run_guess(
        tmp_path, agent=lambda _, info: "0" if info["trial"] == 1 else "9", arms=arms, limit=1, max_trials=2
    )
    assert [(point["solved"], point["measure"]) for point in run.curve()["doubter"]] == [(1, "pass@1"), (0, "pass@1")]
    assert run.summary()["arms"]["doubter"]["false_fails"] == 1


def test_an_unfinished_run_does_not_count_only_its_easy_tasks(tmp_path):
    run_guess(tmp_path, agent=learner, task_ids=[f"t{task}" for task in (0, 19, 1, 2, 18)], env_args={"tasks": 20})
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps({**manifest, "max_trials": 5}))  # as if extended, then killed
    summary = load_run(tmp_path).summary()
    assert (summary["arms"]["retry"]["of"], summary["arms"]["retry"]["unfinished"]) == (1, 2)
    assert summary["finding"].startswith("This run is unfinished.")
