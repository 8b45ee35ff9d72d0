"""Figures that were wrong, or misled by their silence."""

import csv
import io
import json
import random
import re
import threading
import time

import pytest

from reflexion_gym import (
    Arm,
    ConfigError,
    FunctionEnv,
    Model,
    ReflexionWarning,
    Reply,
    ScriptedModel,
    Strategy,
    Usage,
    evaluate,
    load_run,
)
from tests.conftest import cli
from tests.toys import DiceEnv, run_guess

pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")


def is_right(row, answer):
    return answer == "right"


def questions(tasks=20, distinct=None, ids=True):
    rows = [{"question": f"Question {number % (distinct or tasks)}?"} for number in range(tasks)]
    return FunctionEnv(data=[{"id": f"q{n}", **row} if ids else row for n, row in enumerate(rows)], check=is_right)


def says(wins):
    return Reply("right" if wins else "wrong", usage=Usage(10, 0))


def two_agents(out, a, b, env_args=None, **options):
    arms = {"a": Arm(strategy="retry", agent=a, baseline="b"), "b": Arm(strategy="retry", agent=b)}
    return evaluate(questions, env_args=env_args, arms=arms, out=out, progress=False, **{"max_trials": 1} | options)


def number_in(observation):
    return int(re.search(r"Question (\d+)", observation)[1])


def test_a_stopped_run_with_repeats_ties_arms_with_equal_counts(tmp_path):
    early, late = (lambda text, _: says(number_in(text) < 2)), (lambda text, _: says(number_in(text) >= 6))
    summary = two_agents(tmp_path, early, late, {"tasks": 10}, repeats=2, max_tokens_total=300).summary()
    assert [(arm["solved"], arm["of"], arm["rate"]) for arm in summary["arms"].values()] == [(4, 15, 4 / 15)] * 2
    assert "a solved as many of 15 as b" in summary["finding"]


class Chancy:
    fingerprint = "chancy"

    def __init__(self, seed, error=None):
        self.rng, self.error = random.Random(seed), error

    def __call__(self, observation, info):
        wins = self.rng.random() < 0.3
        if self.error and not wins and self.rng.random() < 0.6:
            raise self.error
        return says(wins)


def resumed(run):
    while (result := run()).errors:
        pass
    return result.summary()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_resuming_the_attempts_that_an_agent_lost_makes_no_winner(seed, tmp_path):
    a, b = Chancy(seed, RuntimeError("Too many turns.")), Chancy(f"b{seed}")
    summary = resumed(lambda: two_agents(tmp_path, a, b, {"tasks": 200}))
    arm = summary["arms"]["a"]
    assert not summary["comparisons"][0]["different"]
    assert 0.22 < arm["rate"] < 0.38 and arm["unknown"] > 20
    assert arm["thrown_away"] == len((tmp_path / "errors.jsonl").read_text().splitlines())
    assert f"{arm['thrown_away']} of a's attempts broke off" in str(summary)


def test_an_arm_that_shares_a_lost_first_attempt_gets_no_second_one(tmp_path):
    agent = Chancy(0, RuntimeError("Too many turns."))
    summary = resumed(lambda: two_agents(tmp_path, agent, agent, {"tasks": 100}))
    a, b = ((arm["solved"], arm["unknown"]) for arm in summary["arms"].values())
    assert a == b and a[0] < 40


def test_an_outage_that_a_resume_mends_is_counted_and_leaves_nothing_unknown(tmp_path):
    a, b = Chancy(0, ConnectionResetError()), Chancy(1)
    arm = resumed(lambda: two_agents(tmp_path, a, b))["arms"]["a"]
    assert (arm["unknown"], arm["thrown_away"]) == (0, 0) and arm["errors_mended"] > 0


def test_an_attempt_that_goes_on_from_the_cache_is_not_thrown_away_unless_the_cache_is(tmp_path):
    def run(out, broken):
        def agent(observation, info):
            said = model([{"role": "user", "content": observation}]).text
            return 1 / 0 if broken and number_in(observation) % 2 else said

        return evaluate(questions, agent=agent, arms=["retry"], max_trials=1, out=out, assume_same=True)

    model = Model(ScriptedModel("right"))
    for name, unknown in (("kept", 0), ("deleted", 10)):
        run(tmp_path / name, broken=True)
        for file in (tmp_path / "deleted").glob("cache/*/*"):
            file.unlink()
        arm = run(tmp_path / name, broken=False).summary()["arms"]["retry"]
        assert (arm["solved"], arm["unknown"], arm["thrown_away"]) == (20 - unknown, unknown, unknown)


def test_mending_an_agent_that_raised_on_every_task_throws_nothing_away(tmp_path):
    run_guess(tmp_path, agent=lambda *_: 1 / 0)
    summary = run_guess(tmp_path, agent=lambda *_: "0").summary()
    assert [(arm["solved"], arm["unknown"], arm["thrown_away"]) for arm in summary["arms"].values()] == [(1, 0, 0)] * 2


def test_a_lost_attempt_uses_up_one_of_the_tasks_trials(tmp_path):
    losing = {"t1"}

    def agent(observation, info):
        return 1 / 0 if info["task_id"] in losing else str(int(info["task_id"][1:]) % 4)

    run_guess(tmp_path, agent=agent, arms=["retry"])
    losing.clear()
    curve = run_guess(tmp_path, agent=agent, arms=["retry"]).curve()["retry"]
    assert [(point["solved"], point["unknown"]) for point in curve] == [(3, 1), (4, 0), (4, 0)]


def test_an_edited_check_is_named_although_nothing_is_left_to_play(tmp_path):
    def run(check):
        return evaluate(
            lambda: FunctionEnv(data=[{"question": "?"}], check=check),
            agent=lambda *_: "a",
            arms=["retry"],
            out=tmp_path,
        )

    run(lambda row, answer: False)
    with pytest.warns(ReflexionWarning, match="The check changed .* all of its earlier version"):
        assert "all of its earlier version" in str(run(lambda row, answer: True).summary())


def test_a_note_for_later_tasks_takes_back_no_success(tmp_path):
    model = Model(lambda messages: Reply("ADD: A lesson.", usage=Usage(200, 0)))
    options = {"agent": lambda *_: says(True), "arms": ["playbook"], "tokens_per_task": 100}
    summary = evaluate(questions, model=model, out=tmp_path, **options).summary()
    arm = summary["arms"]["playbook"]
    assert (arm["solved"], {point["rate"] for point in arm["by_position"]}, arm["tokens"]) == (20, {1}, 4000)
    assert "3,800 tokens on notes for later tasks" in str(summary)


def wins_six_with_a_note(observation, info):
    return says(info["memory"] and "This is attempt" not in info["memory"] and number_in(observation) < 6)


def a_note(trial):
    return Reply("A note.", usage=Usage(0, 0))


def sweep_config(folder, extra=""):
    (folder / "sweep.toml").write_text(
        f'env = "{__name__}:questions"\nagent = "{__name__}:wins_six_with_a_note"\nreflector = "{__name__}:a_note"\n'
        f'out = "{folder / "out"}"\n{extra}[sweep]\nwindow = [1, 2, 3]\n'
    )
    return folder / "sweep.toml"


@pytest.mark.slow
def test_a_sweep_names_no_winner_that_its_table_denies(tmp_path):
    summaries = json.loads(cli("run", "--config", sweep_config(tmp_path), "--json").stdout)
    compared = [summary["comparisons"][0] for summary in summaries.values()]
    assert [(each["p_corrected"], each["different"]) for each in compared] == [(3 / 32, False)] * 3
    page = (tmp_path / "out" / "report.html").read_text()
    assert "It solves more" not in page and page.count("there is no detectable difference") == 3


@pytest.mark.slow
def test_a_sweep_shows_the_runs_that_its_budget_never_started(tmp_path):
    table = cli("run", "--config", sweep_config(tmp_path, "max_tokens_total = 100\n"), status=3).stdout
    assert "window=3" in (tmp_path / "out" / "report.html").read_text()
    assert re.search(r"window=3 .* not run", table)


@pytest.mark.slow
def test_a_sweep_takes_long_keys(tmp_path):
    config = sweep_config(tmp_path, "limit = 1\n")
    config.write_text(config.read_text() + "".join(f"extra_body.{name * 90} = [1]\n" for name in "abc"))
    config.write_text(
        'model = "openai:m"\nbase_url = "http://127.0.0.1:1/v1"\n' + config.read_text().replace("[1, 2, 3]", "[1]")
    )
    assert "reflexion" in cli("run", "--config", config).stdout


@pytest.mark.parametrize("ids", [True, False])
def test_copies_of_a_task_count_as_one(ids, tmp_path):
    a, b = (lambda text, _: says(number_in(text) < 3)), (lambda *_: says(False))
    summary = two_agents(tmp_path, a, b, {"tasks": 96, "distinct": 12, "ids": ids}).summary()
    assert (summary["comparisons"][0]["p_value"], summary["comparisons"][0]["different"]) == (0.25, False)
    assert summary["arms"]["a"]["interval"][1] > 0.5
    assert "only 12 groups" in str(summary)


def test_two_seeds_share_no_task_and_a_released_run_keeps_its_own(tmp_path):
    def tasks(name, seed, limit=20):
        options = {"agent": lambda *_: "0", "arms": ["retry"], "max_trials": 1, "limit": limit, "seed": seed}
        return list(evaluate(DiceEnv, out=tmp_path / name, **options).config["tasks"])

    assert not set(tasks("a", 0)) & set(tasks("b", 1))
    for file in (tmp_path / "b").glob("*.json*"):
        file.write_text(re.sub(r"seed/1000(\d{3})", lambda found: f"seed/{int(found[1]) + 1}", file.read_text()))
    (manifest := tmp_path / "b" / "run.json").write_text(manifest.read_text().replace('format": 5', 'format": 3'))
    assert tasks("b", 1, limit=21) == [f"seed/{number}" for number in range(1, 22)]
    assert tasks("b", 1, limit=21) == [f"seed/{number}" for number in range(1, 22)]


class OutsideMemory(Strategy):
    """Keeps what it sees in a service, as Mem0 does."""

    scope = "run"
    uses_model = False
    fingerprint = "outside"

    def __init__(self, by_stream):
        self.service, self.by_stream = {}, by_stream

    def note(self, trial, past):
        self.service.setdefault(self.by_stream and past.stream, []).append(trial.observation)
        return ""

    def recall(self, opening, past):
        return " ".join(self.service.get(self.by_stream and past.stream, []))


def knows_what_it_has_seen(observation, info):
    return says(observation.removeprefix(info["memory"]) in info["memory"])


@pytest.mark.parametrize("workers", [1, 8])
def test_memory_that_leaks_between_repeats_wins_nothing(workers, tmp_path):
    together = threading.Barrier(workers)

    def agent(observation, info):
        if not info["memory"] and not together.broken:
            together.wait(20), time.sleep(0.01), together.abort()
        return knows_what_it_has_seen(observation, info)

    options = {"arms": [OutsideMemory(False), "retry"], "max_trials": 1, "repeats": 8, "workers": workers}
    with pytest.warns(ReflexionWarning, match="keeps memory outside"):
        evaluate(questions, agent=agent if workers > 1 else knows_what_it_has_seen, out=tmp_path, **options)
    (compared,) = load_run(tmp_path).summary()["comparisons"]
    assert not compared["different"] and "leaks" in compared["sentence"]


def test_outside_memory_under_the_streams_id_is_fair_and_survives_a_resume(tmp_path):
    strategy = OutsideMemory(True)
    options = {"agent": knows_what_it_has_seen, "arms": [strategy, "retry"], "max_trials": 1, "repeats": 2}
    evaluate(questions, out=tmp_path / "a", max_tokens_total=100, **options)
    summary = evaluate(questions, out=tmp_path / "a", **options).summary()
    assert (summary["arms"]["OutsideMemory"]["solved"], len(strategy.service)) == (0, 2)
    assert "past.stream" not in str(summary)
    evaluate(questions, out=tmp_path / "b", **options)
    assert len(strategy.service) == 4


@pytest.mark.parametrize(("secret", "reply"), [("7{}", "The answer is {}."), ("town number {}", "{}")])
def test_feedback_that_states_the_answer_is_named_in_the_finding(secret, reply, tmp_path):
    def env():
        rows = [{"question": f"Question {number}?", "answer": secret.format(number)} for number in range(30)]
        return FunctionEnv(data=rows, check=lambda row, said: (row["answer"] in said, f"It is {row['answer']}."))

    def copier(observation, info):
        told = re.search(r"It is (.*)\.", info["memory"])
        return reply.format(told[1]) if told else "no idea"

    summary = evaluate(env, agent=copier, arms=["last-attempt", "retry"], max_trials=2, out=tmp_path).summary()
    assert "30 more of 30" in summary["finding"]
    assert "In 30 of the wins, the feedback had stated the answer" in summary["finding"]


def test_an_answer_that_the_task_itself_lists_is_not_given_away(tmp_path):
    def env():
        return FunctionEnv(
            data=[{"question": "right or wrong?"}], check=lambda *given: (is_right(*given), "Say right.")
        )

    run = evaluate(env, agent=lambda _, info: says(info["memory"]), arms=["last-attempt"], out=tmp_path)
    assert (run.summary()["arms"]["last-attempt"]["solved"], "memory" in str(run.summary())) == (1, False)


@pytest.mark.parametrize(
    ("more", "said"), [({"limit": 4}, "from 2 to 4 tasks"), ({"repeats": 3}, "from 1 to 3 repeats")]
)
def test_a_run_that_grew_after_its_finding_says_so(more, said, tmp_path):
    for _ in range(2):
        assert "grew" not in str(run_guess(tmp_path, limit=2).summary())
    assert f"The run grew {said} after it had shown a finding" in str(
        run_guess(tmp_path, **{"limit": 2} | more).summary()
    )


def with_examples(out, repeats):
    def agent(observation, info):
        return says(info["memory"] or number_in(observation.removeprefix(info["memory"])) < 8)

    return evaluate(questions, agent=agent, arms=["examples", "retry"], max_trials=1, repeats=repeats, out=out)


@pytest.mark.slow
def test_too_few_streams_is_the_headline(tmp_path):
    finding = with_examples(tmp_path, 3).summary()["finding"]
    assert "That is 3 streams, too few to test whether they differ. A test takes at least 6." in finding
    assert "no detectable" not in finding and "interval" not in finding
    assert "(too few streams)" in cli("table", tmp_path).stdout


def test_a_winner_among_streams_says_what_they_cannot_see(tmp_path):
    assert "that strikes fewer than 39% of streams" in with_examples(tmp_path, 6).summary()["finding"]


def test_one_attempt_is_pass_at_1(tmp_path):
    summary = run_guess(tmp_path / "one", max_trials=1).summary()
    assert {arm["measure"] for arm in summary["arms"].values()} == {"pass@1"}
    assert "oracle" not in str(summary)
    assert run_guess(tmp_path / "three").compare("reflexion", "retry", trials=1)["measure"] == "pass@1"


def test_no_evaluator_makes_no_false_fails(tmp_path):
    arm = run_guess(tmp_path, agent=lambda *_: "0", evaluator="none", arms=["retry"]).summary()["arms"]["retry"]
    assert (arm["solved"], arm["false_fails"]) == (1, 0)


@pytest.mark.slow
def test_a_sentence_and_its_table_give_an_interval_the_same_sign(tmp_path):
    run = two_agents(tmp_path, lambda *_: says(False), lambda text, _: says(number_in(text) < 40), {"tasks": 100})
    row = next(csv.DictReader(io.StringIO(cli("table", tmp_path, "--format", "csv").stdout)))
    low, high = (round(100 * float(row[f"difference_{end}"])) for end in ("low", "high"))
    assert high < 0 and f"40 fewer of 100 than b (95% interval {low} to {high})" in run.summary()["finding"]


def test_an_agent_that_raises_is_not_free(tmp_path):
    summary = two_agents(tmp_path, lambda text, _: says(1 / number_in(text)), lambda *_: says(True)).summary()
    arm = summary["arms"]["a"]
    assert (arm["tokens"], arm["known_tokens"], summary["paid"]["cost"]) == (None, 190, None)
    assert "The whole run took at least 390 tokens" in str(summary)


def test_a_far_limit_on_trials_costs_nothing(tmp_path):
    run = run_guess(tmp_path, agent=lambda *_: "0", limit=1, max_trials=100_000)
    assert [len(curve) for curve in run.curve().values()] == [1, 1]
    assert run.summary()["finding"].startswith("Within 100000 trials")


def test_too_many_repeats_are_refused_at_once(tmp_path):
    with pytest.raises(ConfigError, match=r"at most 1,000,000\. Lower repeats"):
        run_guess(tmp_path / "run", repeats=100_000_000)
    with pytest.raises(ConfigError, match="at most 1,000,000"):
        evaluate(DiceEnv, agent=lambda *_: "0", arms=["retry"], limit=10**12, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_an_import_with_a_seed_for_each_task_invents_no_errors(tmp_path):
    rows = [f"{arm},t{task},{1000 + task},1,{task % 2}" for arm in ("base", "mine") for task in range(30)]
    rows += ["base,t0,7,1,1", "mine,t0,7,1,1"]
    (tmp_path / "theirs.csv").write_text("\n".join(["arm,task_id,repeat,trial,success", *rows]))
    cli("import", tmp_path / "theirs.csv", "--out", tmp_path / "run")
    summary = load_run(tmp_path / "run").summary()
    assert (summary["errors"], summary["finished"], summary["arms"]["mine"]["of"]) == (0, True, 31)
    assert "29 tasks have fewer than 2 repeats" in str(summary)
