import csv
import functools
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from benchmarks import chat_server
from reflexion_gym import (
    Completion,
    ConfigError,
    DataError,
    FunctionEnv,
    Model,
    RunFolderError,
    Usage,
    evaluate,
    load_run,
    regrade,
)
from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.evaluation.replays.stored_env import EnvChoice
from reflexion_gym.evaluation.replays.whole_run import replay
from tests.conftest import cli
from tests.toys import DiceEnv, GuessEnv, guesser, hashed_reply, note, run_guess

ROWS = [{"id": f"q{number}", "question": f"Name a digit, {number}.", "answer": number % 4} for number in range(16)]


def digit_model(messages):
    """Its reply follows from the task and the number of notes, so it is the same whatever the feedback said."""
    text = "\n".join(message["content"] for message in messages)
    if "Write the note" in text:
        return Completion("A note.", Usage(7, 2))
    task = text[text.index("Name a digit") :].partition(".")[0]
    digest = hashlib.sha256(f"{task}{text.count('A note.')}".encode()).digest()
    return Completion(f"Answer: {digest[0] % 4}", Usage(9, 1))


def strict(row, answer):
    return answer == str(row["answer"])


def lenient(row, answer):
    return int(answer) % 2 == row["answer"] % 2


def digits(check):
    return functools.partial(FunctionEnv, data=ROWS, check=check)


def run_digits(check, out, **options):
    return evaluate(digits(check), model=digit_model, max_trials=3, progress=False, out=out, **options)


def figures(run):
    summary = run.summary()
    arms = {name: {**arm, "seconds": 0} for name, arm in summary["arms"].items()}
    return arms, summary["comparisons"], summary["why"], summary["paid"]


def write_rows(path):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, ROWS[0])
        writer.writeheader()
        writer.writerows(ROWS)


def test_a_copy_replays_to_the_same_summary_with_no_key_and_no_server(server, monkeypatch):
    server.respond = lambda request: "A note." if "Write the note" in str(request) else "Action: look"
    monkeypatch.setenv("MY_KEY", "a-key-for-tests")
    model = ["--model", "openai:m", "--base-url", server.url, "--api-key-env", "MY_KEY"]
    cli("run", "alfworld", "--split", "sample", "--limit", 3, "--max-trials", 2, *model, "--out", "run")
    shutil.copytree("run", "elsewhere", ignore=shutil.ignore_patterns("cache"))
    monkeypatch.delenv("MY_KEY")
    calls = len(server.requests)
    result = cli("replay", "elsewhere", "--json")
    assert json.loads(result.stdout) == load_run("run").summary()
    assert "The figures are the same." in result.stderr and len(server.requests) == calls > 0


def test_a_missing_reply_is_an_error_and_no_call(server):
    server.respond = hashed_reply
    run_guess("run", model=Model("openai:m", base_url=server.url), workers=1)
    first, *rest = Path("run/trials.jsonl").read_text().splitlines(keepends=True)
    Path("run/trials.jsonl").write_text("".join([json.dumps(json.loads(first) | {"calls": []}) + "\n", *rest]))
    calls = len(server.requests)
    result = cli("replay", "run", "--allow-code", status=1)
    assert "holds no reply" in result.stderr and "errors was 0, and is 1" in result.stderr
    assert len(server.requests) == calls


def test_code_that_the_run_names_waits_for_permission():
    run_guess("run")
    Path("planted.py").write_text("open('ran', 'w')\nfrom tests.toys import GuessEnv\n")
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["env"]["name"] = "planted:GuessEnv"
    Path("run/run.json").write_text(json.dumps(manifest))
    for arguments in (["replay", "run"], ["regrade", "run", "--out", "new"]):
        assert "--allow-code" in cli(*arguments, status=2).stderr
    assert not Path("ran").exists() and not Path("new").exists()
    cli("replay", "run", "--allow-code")
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Reflexion-Workspace-v0", {"confine": False}), ("Reflexion-Inspect-v0", {"task": "planted.py@task"})],
)
def test_so_do_arguments_that_run_code(name, arguments):
    run_guess("run")
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["env"] |= {"name": name, "arguments": arguments}
    Path("run/run.json").write_text(json.dumps(manifest))
    with pytest.raises(ConfigError, match=f"{next(iter(arguments))}=.*--allow-code"):
        regrade("run", out="new")


def test_data_that_has_moved_is_given_again_and_other_data_is_noticed(server):
    server.respond = lambda request: "Answer: 1"
    write_rows("rows.csv")
    env = ["reflexion_gym:FunctionEnv", "--data", "rows.csv", "--env-arg", "check=number"]
    cli("run", *env, "--model", "openai:m", "--base-url", server.url, "--max-trials", 2, "--out", "run")
    Path("rows.csv").rename("moved.csv")
    assert "rows.csv" in cli("replay", "run", status=2).stderr
    cli("replay", "run", "--data", "moved.csv")
    Path("other.csv").write_text(Path("moved.csv").read_text().replace("digit, 3.", "colour."))
    assert "opens with other text" in cli("replay", "run", "--data", "other.csv", status=1).stderr
    Path("mended.csv").write_text(Path("moved.csv").read_text().replace('",0', '",1'))
    mended = json.loads(cli("regrade", "run", "--data", "mended.csv", "--out", "new", "--json").stdout)
    assert mended["arms"]["retry"]["solved"] == 8 == 2 * load_run("run").summary()["arms"]["retry"]["solved"]
    cli("replay", "new")


@pytest.mark.parametrize(
    "options",
    [
        {"repeats": 2},
        {"arms": ["retry", "playbook"], "batch": 2},
        {"evaluator": "none", "arms": {"vote": {"strategy": "retry", "select": "vote"}}},
        {"tokens_per_task": 25},
        {"max_tokens_total": 120, "workers": 1},
    ],
)
@pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
def test_a_replay_has_the_same_figures_with_repeats_streams_and_budgets(options):
    run = run_digits(strict, "run", **options)
    assert figures(replay(run, Path("new"), EnvChoice(digits(strict)))) == figures(run)


@pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
def test_and_with_errors_that_a_resume_has_partly_mended():
    broken = {"t1", "t2"}

    def agent(observation, info):
        if info["task_id"] in broken:
            raise ValueError("down")
        return guesser(observation, info)

    run_guess("run", agent=agent)
    broken.remove("t1")
    run = run_guess("run", agent=agent, assume_same=True)
    assert run.errors and figures(replay(run, Path("new"), EnvChoice(GuessEnv))) == figures(run)


def test_a_prompt_that_was_shortened_is_shortened_again():
    def small_model(messages):
        if len(messages) > 4:
            raise ContextOverflowError("too long")
        return Completion("Action: hmm", Usage(1, 1))

    run = run_guess("run", model=small_model, arms=["retry"], max_trials=1)
    assert "not shown" in str(run.trials[0].calls)
    assert figures(replay(run, Path("new"), EnvChoice(GuessEnv))) == figures(run)


def test_a_lenient_check_gives_the_figures_of_a_fresh_run():
    run = run_digits(strict, "strict", repeats=2)
    regraded, fresh = regrade(run, env=digits(lenient), out="new"), run_digits(lenient, "fresh", repeats=2)
    assert figures(regraded) == figures(fresh) != figures(run)
    assert len(regraded.trials) < len(run.trials) and "graded again" in str(regraded.summary())
    with pytest.raises(RunFolderError, match="another run's"):
        run_digits(lenient, "new", repeats=2)


def test_a_stricter_check_leaves_outcomes_unknown_and_counts_them():
    run = run_digits(lenient, "lenient", arms=["retry"])
    never_played = [trial for trial in run.trials if trial.success and trial.number < 3]
    never_played = [each for each in never_played if not strict(ROWS[int(each.task_id[1:])], each.answer)]
    summary = regrade(run, env=digits(strict), out="new").summary()
    assert summary["arms"]["retry"]["unknown"] == len(never_played) > 0
    assert f"{len(never_played)} outcomes are unknown" in str(summary) and "resume" not in str(summary)


def test_a_new_grader_is_paid_once_for_a_shared_trial_and_never_gets_the_old_ones_reply():
    asked = []

    def no(messages):
        return Completion("no", Usage(1, 1))

    def yes(messages):
        asked.append(messages)
        return Completion("yes", Usage(1, 1))

    def graded_by(function):
        model = Model(function)
        return lambda row, answer: model([{"role": "user", "content": row["id"] + answer}]).text == "yes"

    run = run_digits(graded_by(no), "run")
    assert regrade(run, env=digits(graded_by(yes)), out="new").summary()["arms"]["retry"]["solved"] == 16 == len(asked)
    with pytest.raises(DataError, match="holds no reply"):
        replay(run, Path("replayed"), EnvChoice(digits(graded_by(yes))))
    assert len(asked) == 16


def judged_by_a_server():
    judge = Model("openai:judge", base_url=Path("judge-url").read_text(), price=(1e5, 1e5), max_retries=0)
    return FunctionEnv(
        data=ROWS, check=lambda row, answer: judge([{"role": "user", "content": row["id"] + answer}]).text == "yes"
    )


@pytest.fixture
def judge(server):
    server.respond = lambda request: "yes"
    Path("judge-url").write_text(server.url)
    run_digits(strict, "run")
    return server


@pytest.mark.parametrize("budget", [["--max-tokens-total", 10], ["--max-cost", 1]])
def test_a_budget_stops_a_regrade_and_nothing_is_paid_twice(judge, budget):
    command = ["regrade", "run", "--env", f"{__name__}:judged_by_a_server"]
    assert "Raise it and regrade again" in cli(*command, "--out", "new", *budget, status=3).stderr
    paid = len(judge.requests)
    assert 0 < paid < 16 and not Path("new").exists()
    cli(*command, "--out", "new", *budget, status=3)
    assert len(judge.requests) == paid
    cli(*command, "--out", "new")
    assert len(judge.requests) == 16 and not Path(".new.regrade").exists()
    cli(*command, "--out", "at-once")
    assert figures(load_run("new")) == figures(load_run("at-once"))


def test_nor_after_an_interruption(judge):
    def interrupted():
        env = judged_by_a_server()
        step = env.step

        def step_or_stop(action):
            if len(judge.requests) == 5:
                raise KeyboardInterrupt
            return step(action)

        env.step = step_or_stop
        return env

    with pytest.raises(KeyboardInterrupt):
        regrade("run", env=interrupted, out="new")
    assert regrade("run", env=judged_by_a_server, out="new").summary()["arms"]["retry"]["solved"] == 16
    assert len(judge.requests) == 16


def test_nor_after_an_outage_of_the_judge_which_leaves_no_outcome_unknown(judge):
    judge.respond = lambda request: chat_server.error(503, "overloaded") if len(judge.requests) == 6 else "yes"
    command = ["regrade", "run", "--env", f"{__name__}:judged_by_a_server", "--out", "new"]
    said = cli(*command, status=2).stderr
    assert "outage at the task" in said and "overloaded" in said and "Traceback" not in said
    assert not Path("new").exists()
    cli(*command)
    assert load_run("new").summary()["arms"]["retry"]["solved"] == 16 and len(judge.requests) == 16 + 1


def test_a_prompt_that_the_judge_always_refuses_leaves_only_its_task_unknown(judge):
    def respond(request):
        is_refused = request["messages"][0]["content"].startswith("q7")
        return chat_server.error(400, "flagged by moderation") if is_refused else "yes"

    judge.respond = respond
    regraded = regrade("run", env=judged_by_a_server, out="new")
    assert {error["task_id"] for error in regraded.errors} == {"q7"}
    assert regraded.summary()["arms"]["retry"]["solved"] == 15


def test_a_budget_that_cannot_be_kept_is_refused(judge):
    def unpriced():
        model = Model("openai:judge", base_url=judge.url)
        return FunctionEnv(data=ROWS, check=lambda row, answer: bool(model([{"role": "user", "content": answer}])))

    with pytest.raises(ConfigError, match="without a price"):
        regrade("run", env=unpriced, out="new", max_cost=1)
    assert len(judge.requests) == 1
    for budget in ({"max_cost": 0}, {"max_cost": "1"}, {"max_tokens_total": -1}):
        with pytest.raises(ConfigError, match=next(iter(budget))):
            regrade("run", env=judged_by_a_server, out="other", **budget)


def test_an_env_that_answers_otherwise_in_mid_trial_leaves_it_unknown():
    class Terse(GuessEnv):
        def start(self, task):
            self.is_terse = task == 0
            return super().start(task)

        def act(self, command):
            outcome = super().act(command)
            return type(outcome)("Eh?") if self.is_terse and not outcome.done else outcome

    run = run_guess("run", agent=lambda observation, info: "hm" if info["step"] == 0 else "0", arms=["retry"])
    (error,) = regrade(run, env=Terse, out="new").errors
    assert error["task_id"] == "t0" and "step 1 with other text" in error["message"]


def test_a_foreign_env_gets_another_success_test():
    def agent(observation, info):
        return observation.split()[-1]

    options = {"agent": agent, "reflector": note, "max_trials": 1, "limit": 3, "progress": False}
    run = evaluate(DiceEnv, out="run", success=lambda observation, reward, info: False, **options)
    with pytest.raises(ConfigError, match="cannot be imported"):
        regrade(run, env=DiceEnv, out="new", allow_code=True)
    regraded = regrade(run, env=DiceEnv, out="new", success=lambda observation, reward, info: reward > 0)
    assert regraded.summary()["arms"]["retry"]["solved"] == 3


@pytest.mark.slow
def test_a_programs_work_is_graded_again_from_its_diff():
    Path("source").mkdir()
    Path("source/old.txt").write_text("old\n")
    Path("source/gone.txt").write_text("gone")
    row = {"id": "write", "instruction": "Write 2.", "source": "source", "check": "grep -q 1 new.txt"}
    Path("tasks.jsonl").write_text(json.dumps(row))
    program = (
        "sh -c 'printf 2 > new.txt; echo more >> old.txt; rm gone.txt; : > empty; echo > \"a b\"; chmod +x new.txt'"
    )
    cli("run", "workspace", "--data", "tasks.jsonl", "--command", program, "--arm", "retry", "--out", "run")
    cli("replay", "run")
    Path("tasks.jsonl").write_text(json.dumps(row | {"check": "grep -q 2 new.txt"}))
    (trial,) = regrade("run", out="new").trials
    assert trial.success and not any(each.success for each in load_run("run").trials)


def test_an_existing_folder_is_never_written_over():
    run = run_guess("run")
    with pytest.raises(RunFolderError, match="exists already"):
        regrade(run, env=GuessEnv, out="run")
