"""Ways in which a figure could flatter an arm."""

import json
import random
import threading
import time

import pytest

from reflexion_gym import (
    Arm,
    ConfigError,
    FunctionEnv,
    ReflexionWarning,
    Reply,
    RunFolderError,
    Skill,
    Usage,
    Verdict,
    compare_runs,
    evaluate,
    load_run,
)
from reflexion_gym.report.page import write_report
from tests.toys import note, run_guess

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")


def answer(info, right):
    return str(int(info["task_id"][1:]) % 4) if right else "9"


def lucky(observation, info):
    """Wins 30% of trials, or 45% with a note, at 100 tokens each."""
    wins = random.Random(info["seed"]).random() < (0.45 if "note" in info["memory"] else 0.3)
    return Reply(answer(info, wins), usage=Usage(90, 10))


def dear_note(trial):
    return Reply("A note.", usage=Usage(390, 10))


def run_lucky(out, tasks=300, **options):
    return run_guess(out, agent=lucky, reflector=dear_note, env_args={"tasks": tasks}, **options)


def test_no_arm_has_a_figure_at_tokens_that_it_could_not_spend(tmp_path):
    run = run_lucky(tmp_path, tasks=40)
    reach = {arm: curve[-1]["tokens"] for arm, curve in run.curve(by="tokens").items()}
    assert reach == {"reflexion": 1100, "retry": 300}
    (row,) = (line for line in str(run.summary()).splitlines() if "within 1,100 tokens" in line)
    assert row.endswith(" -")


def test_at_equal_tokens_retry_is_ahead(tmp_path):
    run = run_lucky(tmp_path, tokens_per_task=1100, max_trials=None)
    summary = run.summary()
    assert [len(arm["by_trial"]) for arm in summary["arms"].values()] == [3, 11]
    assert [arm["by_tokens"][-1]["tokens"] for arm in summary["arms"].values()] == [1100, 1100]
    assert summary["comparisons"][0]["interval"][1] < 0
    assert summary["finding"].startswith("Within 1,100 tokens a task (oracle), reflexion solved")
    assert "fewer of 300 than retry" in summary["finding"]
    assert "also differ" not in summary["finding"]


def test_a_trial_that_ends_past_the_tokens_does_not_count_until_they_are_raised(tmp_path):
    def second_time(observation, info):
        return Reply(answer(info, info["trial"] == 2), usage=Usage(100, 0))

    def solved(tokens):
        run = run_guess(tmp_path, agent=second_time, arms=["retry"], tokens_per_task=tokens, max_trials=None)
        return run.summary()["arms"]["retry"]["solved"], len(run.trials)

    assert solved(50) == (0, 4)
    assert "4 of retry's first trials cost more than tokens_per_task" in str(load_run(tmp_path).summary())
    assert [solved(100), solved(150), solved(200)] == [(0, 4), (0, 8), (4, 8)]
    with pytest.raises(RunFolderError, match="tokens_per_task: 200 -> 150"):
        solved(150)


@pytest.mark.parametrize(
    ("reply", "message"), [("9", "usage of the agent .* is unknown"), (Reply("9", usage=Usage(0, 0)), "Set max_trials")]
)
def test_tokens_that_cannot_be_counted_stop_the_run(reply, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        run_guess(tmp_path, agent=lambda *_: reply, tokens_per_task=100, max_trials=None)


def weak(messages):
    return "Action: 9"


def strong(messages):
    return f"Action: {int(messages[1]['content'].rpartition('Riddle ')[2].partition('.')[0]) % 4}"


def test_an_arms_baseline_has_its_model(tmp_path):
    arms = {
        "retry": Arm(),
        "reflexion": Arm(),
        "big": Arm(strategy="reflexion", model=strong),
        "big-retry": Arm(strategy="retry", model=strong),
        "named": Arm(strategy="last-attempt", baseline="reflexion"),
    }
    summary = run_guess(tmp_path, model=weak, arms=arms, env_args={"tasks": 12}).summary()
    assert [(each["a"], each["b"], each["different"], each["also_differs"]) for each in summary["comparisons"]] == [
        ("reflexion", "retry", False, []),
        ("big", "big-retry", False, []),
        ("named", "reflexion", False, []),
    ]


def test_where_no_baseline_fits_the_finding_says_what_else_differs(tmp_path):
    arms = {"retry": Arm(), "big": Arm(strategy="reflexion", model=strong, max_trials=2)}
    finding = run_guess(tmp_path, model=weak, arms=arms).summary()["finding"]
    assert f"also differ in the agent's model ({__name__}:strong against {__name__}:weak), max_trials (2 a" in finding


def test_a_retry_arm_with_a_baseline_is_still_a_control_and_one_with_a_skill_is_none(tmp_path):
    arms = {
        "tips": Arm(strategy="retry", skill=Skill("A tip.")),
        "plain": Arm(strategy="retry"),
        "big-retry": Arm(strategy="retry", model=strong, baseline="plain"),
        "big": Arm(model=strong),
        "reflexion": Arm(),
    }
    chosen = [arm["baseline"] for arm in run_guess(tmp_path, model=weak, arms=arms).summary()["arms"].values()]
    assert chosen == ["plain", None, "plain", "big-retry", "plain"]


def test_two_agents_of_one_name_are_told_apart(tmp_path):
    arms = {"retry": Arm(agent=lambda *_: "0"), "reflexion": Arm(agent=lambda *_: "1")}
    assert run_guess(tmp_path, arms=arms).summary()["comparisons"][0]["also_differs"] == ["the agent"]


def test_an_oracle_is_not_compared_with_pass_at_1(tmp_path):
    arms = {"reflexion": Arm(), "retry": Arm(evaluator="none")}
    run = run_guess(tmp_path / "run", arms=arms, env_args={"tasks": 60}, max_trials=6)
    (compared,) = run.summary()["comparisons"]
    assert compared["solved_a"] > compared["solved_b"] + 20
    assert (compared["different"], compared["p_value"], compared["difference"]) == (False, None, None)
    write_report([run], tmp_path / "page.html")
    for text in (
        str(run.summary()),
        (tmp_path / "page.html").read_text(),
        run.compare("retry", "reflexion")["sentence"],
    ):
        assert "They are not compared, as the truth tells reflexion when to stop" in text


def test_a_reflector_that_raises_lifts_no_figure(tmp_path):
    def third(observation, info):
        return Reply(answer(info, int(info["task_id"][1:]) % 3 == 0), usage=Usage(100, 0))

    def broken(trial):
        raise OSError

    summary = run_guess(tmp_path, agent=third, reflector=broken, env_args={"tasks": 30}).summary()
    arm, (compared,) = summary["arms"]["reflexion"], summary["comparisons"]
    assert [(each["solved"], each["of"], each["unknown"]) for each in arm["by_trial"]] == [
        (10, 30, n) for n in (0, 20, 20)
    ]
    assert {each["rate"] for each in [arm, *arm["by_tokens"]]} == {1 / 3}
    assert (compared["difference_range"], compared["different"]) == (pytest.approx([0, 2 / 3]), False)
    assert "errors on 20 of 30. They count as unsolved, so its rate could be anywhere from 33.3% to 100.0%" in str(
        summary
    )
    assert "The 20 that ended in errors could put the difference anywhere from 0 to 20." in summary["finding"]


def test_errors_in_the_baseline_make_no_winner(tmp_path):
    def agent(observation, info):
        return answer(info, info["memory"]) if "note" in info["memory"] or info["trial"] == 1 else 1 / 0

    (compared,) = run_guess(tmp_path, agent=agent, env_args={"tasks": 30}).summary()["comparisons"]
    assert (compared["solved_a"], compared["difference"], compared["different"]) == (30, 0, False)
    assert (
        "errors leave it open which arm is better: reflexion solved 30 of 30, and retry solved 0"
        in compared["sentence"]
    )


def test_a_lead_that_one_of_many_arms_may_have_by_chance_is_no_winner(tmp_path):
    def agent(observation, info):
        return answer(info, "note on" in info["memory"] and int(info["task_id"][1:]) < 6)

    def run(name, arms):
        return run_guess(tmp_path / name, agent=agent, arms=arms, env_args={"tasks": 10})

    assert run("two", ["reflexion", "retry"]).summary()["comparisons"][0]["different"]
    many = run("many", ["reflexion", "retry", "last-attempt"])
    compared = many.summary()["comparisons"][0]
    assert compared == many.compare("reflexion", "retry")
    assert (compared["p_value"], compared["p_corrected"], compared["different"]) == (1 / 32, 1 / 16, False)
    assert many.compare("reflexion", "last-attempt")["p_corrected"] == 3 / 32
    assert "The 2 comparisons are corrected for their number" in str(many.summary())


def test_an_unfinished_run_shows_all_arms_on_the_same_tasks(tmp_path):
    run_guess(tmp_path, env_args={"tasks": 10})
    rows = (tmp_path / "trials.jsonl").read_text().splitlines(keepends=True)
    kept = [row for row in rows if (each := json.loads(row))["arm"] != "retry" or each["task_id"] < "t4"]
    (tmp_path / "trials.jsonl").write_text("".join(kept))
    summary = load_run(tmp_path).summary()
    assert {each["of"] for arm in summary["arms"].values() for each in [arm, *arm["by_trial"]]} == {4}
    assert "on the 4 of 10 that every arm has finished" in str(summary)


def run_answers(out, answers, **arm):
    def make_env():
        return FunctionEnv(data=[{"question": "?"}], check=lambda row, said: said.lower().strip(" .") == "b")

    def agent(observation, info):
        return answers[info["trial"] - 1]

    arms = {"retry": Arm(max_trials=len(answers), **arm)}
    return evaluate(make_env, agent=agent, arms=arms, out=out, progress=False)


def test_a_vote_takes_the_most_frequent_answer(tmp_path):
    run = run_answers(tmp_path, ["a", "B", "b.", "", "", "", "a", "a"], evaluator="none", select="vote")
    assert [each["solved"] for each in run.curve()["retry"]] == [0, 0, 1, 1, 1, 1, 0, 0]


def test_best_takes_the_highest_score(tmp_path):
    def scorer(trial):
        return Verdict(False, "cabd".index(trial.answer))

    run = run_answers(tmp_path, "abcd", evaluator=scorer, select="best")
    assert [each["solved"] for each in run.curve()["retry"]] == [0, 1, 1, 0]


@pytest.mark.parametrize("score", [-0.1, None])
def test_best_never_takes_a_trial_that_gave_no_answer(score, tmp_path):
    answers = ["b", Reply("", cut_off=True)]
    run = run_answers(tmp_path, answers, evaluator=lambda trial: Verdict(False, score), select="best")
    assert run.summary()["arms"]["retry"]["solved"] == 1


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        (Arm(select="best"), "and an oracle"),
        (Arm(select="vote", evaluator="none"), "needs an env of one step"),
        (Arm(select="best", evaluator="none"), "no evaluator to score it"),
        (Arm(select="vot"), "Did you mean 'vote'"),
        (Arm(baseline="rety"), "Did you mean 'retry'"),
    ],
)
def test_an_arm_that_cannot_be_counted_is_refused_at_once(arm, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        run_guess(tmp_path / "run", arms={"mine": arm, "retry": Arm()})
    assert not (tmp_path / "run").exists()


def test_a_resume_may_raise_an_arms_own_limit(tmp_path):
    def run(limit):
        return run_guess(tmp_path, agent=lambda *_: "9", arms={"retry": Arm(max_trials=limit), "reflexion": Arm()})

    assert [[arm["trials"] for arm in run(limit).summary()["arms"].values()] for limit in (1, 5)] == [[4, 12], [20, 12]]
    with pytest.raises(RunFolderError, match=r"arms.retry.max_trials: 5 -> 2"):
        run(2)


def test_shuffle_takes_a_sample_that_a_resume_extends(tmp_path):
    def tasks(name, **options):
        return list(run_guess(tmp_path / name, env_args={"tasks": 1000}, shuffle=True, **options).config["tasks"])

    few, more = tasks("a", limit=10), tasks("a", limit=40)
    assert few == more[:10] != tasks("b", limit=10, seed=1)
    assert 350 < sum(int(task[1:]) for task in more) / 40 < 650


def test_a_trial_that_hangs_is_an_error_and_the_run_goes_on(tmp_path):
    hanging, released, late = {"t1"}, threading.Event(), []

    def agent(observation, info):
        if info["task_id"] in hanging:
            late.append(info["step"])
            released.wait(30)
            return "hmm"
        return answer(info, True)

    options = {"agent": agent, "arms": ["retry"], "trial_timeout": 1, "assume_same": True}
    run = run_guess(tmp_path, **options)
    assert (len(run.trials), [error["message"][:29] for error in run.errors]) == (3, ["The trial took more than 1 s."])
    released.set()
    time.sleep(0.1)
    hanging.clear()
    assert (run_guess(tmp_path, **options).summary()["arms"]["retry"]["solved"], late) == (4, [0])


def test_on_trial_sees_each_saved_trial_once_and_cannot_end_the_run(tmp_path):
    seen = []
    run = run_guess(tmp_path / "a", on_trial=seen.append, workers=4)
    run_guess(tmp_path / "a", on_trial=seen.append)
    assert len(seen) == len(run.trials)
    assert set(seen) == set(run.trials)
    with pytest.warns(ReflexionWarning, match="on_trial raised"):
        assert run_guess(tmp_path / "b", on_trial=lambda trial: 1 / 0).summary()["finished"]


def test_two_runs_are_paired_by_task(tmp_path):
    good = run_guess(tmp_path / "good", model=strong, env_args={"tasks": 20})
    run_guess(tmp_path / "poor", model=weak, env_args={"tasks": 20}, task_ids=[f"t{n}" for n in range(19, 7, -1)])
    compared = compare_runs(good, tmp_path / "poor")
    assert [(arm, each["tasks"], each["different"]) for arm, each in compared.items()] == [
        ("reflexion", 12, True),
        ("retry", 12, True),
    ]
    assert "retry of good solved 12 more of 12 than retry of poor" in compared["retry"]["sentence"]
    other = run_guess(tmp_path / "other", model=weak, env_args={"data": {"t0": 7}})
    assert "the data or prompt of 1 tasks" in compare_runs(good, other)["retry"]["also_differs"]
    with pytest.raises(ConfigError, match="share no task"):
        compare_runs(other, tmp_path / "poor")


def test_a_run_is_a_data_frame_in_which_text_stays_text(tmp_path):
    run = run_guess(tmp_path, agent=lambda *_: "007", reflector=note, env_args={"data": {"1e3": 0, "NA": 1}})
    frame = run.to_pandas()
    assert len(frame) == len(run.trials) == 12
    assert (set(frame.task_id), set(frame.answer), bool(frame.tokens.isna().all())) == ({"1e3", "NA"}, {"007"}, True)
