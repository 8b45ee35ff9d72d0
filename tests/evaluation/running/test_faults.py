import random

import openai
import pytest

from benchmarks.chat_server import completion, error
from reflexion_gym import (
    ConfigError,
    FatalModelError,
    FunctionEnv,
    Model,
    ReflexionWarning,
    Verdict,
    evaluate,
    load_run,
)
from tests.conftest import cli
from tests.models.test_openai import TRANSIENT
from tests.toys import comparable, guesser, hashed_reply, run_guess


def model_on(server, name="m", **settings):
    return Model(f"openai:{name}", base_url=server.url, **settings)


def test_a_fifth_of_calls_failing_changes_no_result(server, tmp_path):
    server.respond = hashed_reply
    options = {"model": model_on(server), "env_args": {"tasks": 40}}
    expected, rng, used = comparable(run_guess(tmp_path / "clean", **options)), random.Random(0), set()

    def flaky(request):
        if rng.random() >= 0.2:
            return hashed_reply(request)
        used.add(index := rng.randrange(len(TRANSIENT)))
        return TRANSIENT[index]

    server.respond = flaky
    run = run_guess(tmp_path / "flaky", **options)
    assert (comparable(run), run.errors) == (expected, [])
    assert len(used) == len(TRANSIENT)


def test_an_error_is_no_failure_and_a_resume_retries_it(server, tmp_path):
    server.respond = hashed_reply
    options = {"model": model_on(server, max_retries=1), "env_args": {"tasks": 8}}
    clean = run_guess(tmp_path / "clean", **options)
    victim = next(trial for trial in clean.trials if trial.number == 2)

    def reflector_down(request):
        text = request["messages"][0]["content"]
        return error(500, "down") if "Write the note" in text and victim.observation in text else hashed_reply(request)

    server.respond = reflector_down
    with pytest.warns(ReflexionWarning, match="ended in an error"):
        run = run_guess(tmp_path / "run", **options)
    assert [(each["arm"], each["task_id"], each["number"]) for each in run.errors] == [("reflexion", victim.task_id, 2)]
    summary = run.summary()
    assert [(arm["of"], arm["errors"]) for arm in summary["arms"].values()] == [(8, 1), (8, 0)]
    assert (summary["comparisons"][0]["tasks"], summary["finished"]) == (8, True)
    assert "The 1 that ended in an error could put the difference anywhere from" in summary["finding"]
    assert summary["arms"]["reflexion"]["by_trial"][0] == summary["arms"]["retry"]["by_trial"][0]

    server.respond = hashed_reply
    run = run_guess(tmp_path / "run", **options)
    assert (comparable(run), run.errors) == (comparable(clean), [])


@pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
def test_an_attempt_outlives_its_evaluators_outage(tmp_path):
    attempts, down = [], [True]

    def evaluator(trial):
        if down:
            raise OSError("down")
        return Verdict(True)

    options = {"agent": lambda *_: attempts.append(1) or "0", "evaluator": evaluator, "limit": 1}
    assert len(run_guess(tmp_path, **options).errors) == 2
    down.clear()
    assert (len(run_guess(tmp_path, **options).trials), len(attempts)) == (2, 1)


def broken_on_riddle_two(observation, info):
    return 1 / 0 if "Riddle 2" in observation else guesser(observation, info)


def test_the_exit_status_tells_of_errors(tmp_path):
    agent = "tests.evaluation.running.test_faults:broken_on_riddle_two"
    result = cli("run", "tests.toys:GuessEnv", "--agent", agent, "--arm", "retry", "--out", tmp_path, status=1)
    assert "ZeroDivisionError" in result.stderr
    assert "retry has errors on 1 of 4" in result.stdout


def test_a_fatal_error_stops_at_once_and_the_command_can_be_corrected(server, tmp_path):
    server.respond = lambda request: hashed_reply(request) if request["model"] == "m" else error(404, "no such model")
    with pytest.raises(FatalModelError):
        run_guess(tmp_path, model=model_on(server, "typo"), env_args={"tasks": 50}, workers=2)
    assert len(server.requests) <= 2
    assert run_guess(tmp_path, model=model_on(server)).summary()["finished"]


def test_a_bad_key_in_the_users_own_client_is_fatal_too(server, tmp_path):
    server.respond = lambda request: error(401, "bad key")
    client = openai.OpenAI(base_url=server.url, api_key="x")
    with pytest.raises(FatalModelError):
        run_guess(tmp_path, agent=lambda *_: client.chat.completions.create(model="m", messages=[]))
    assert len(server.requests) == 1


@pytest.mark.parametrize("budget", [{"max_tokens_total": 120}, {"max_cost": 0.00012 - 1e-9}])
def test_a_budget_stops_resumably_and_counts_earlier_spending(server, tmp_path, budget):
    server.respond = hashed_reply
    options = {"model": model_on(server, price=(1, 1)), "workers": 1}
    expected, calls = comparable(run_guess(tmp_path / "clean", **options)), len(server.requests)
    server.requests.clear()
    for _ in range(2):
        with pytest.warns(ReflexionWarning, match="Stopped early"):
            summary = run_guess(tmp_path / "run", **options, **budget).summary()
        assert (len(server.requests), summary["paid"]["tokens"], summary["finished"]) == (10, 120, False)
    assert (comparable(run_guess(tmp_path / "run", **options)), len(server.requests)) == (expected, calls)


def test_a_budget_that_cannot_be_kept_is_refused(server, tmp_path):
    with pytest.raises(ConfigError, match="needs a price"):
        run_guess(tmp_path, model=model_on(server), max_cost=1)
    assert not server.requests
    run_guess(tmp_path / "unpriced", model=model_on(server), limit=1)
    with pytest.raises(ConfigError, match="no known price"):
        run_guess(tmp_path / "unpriced", model=model_on(server, price=(1, 1)), max_cost=1)
    server.requests.clear()
    server.respond = lambda request: completion("9", usage=None)
    with pytest.raises(ConfigError, match="without usage"):
        run_guess(tmp_path, model=model_on(server), max_tokens_total=99, workers=1)
    assert len(server.requests) == 1


def test_no_key_reaches_the_folder_or_the_terminal(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush-variable")
    url = server.url.replace("://", "://me:hush-password@").replace("/v1", "/hush-long-segment/v1?code=hush-query")

    def echo(request):
        leak = f"{url} hush-variable {server.visits[-1:]}"
        return error(500, leak) if "Riddle 1" in str(request) else hashed_reply(request)

    server.respond = echo
    config = tmp_path / "config.toml"
    config.write_text('extra_body = { api_key = "hush-body" }\nmax_retries = 0')
    options = ["--model", "openai:m", "--base-url", url, "--config", config, "--out", tmp_path / "run"]
    result = cli("run", "tests.toys:GuessEnv", *options, status=1)
    stored = "".join(path.read_text() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert "[hidden]" in load_run(tmp_path / "run").errors[0]["message"]
    for secret in ("hush", server.visits[0][1].split()[1]):
        assert secret not in stored + result.stdout + result.stderr


def test_progress_never_shows_unknown_tokens_as_0(capsys):
    env_args = {"data": [{"question": "Why?", "answer": "So."}], "check": "exact"}
    evaluate(FunctionEnv, env_args=env_args, agent=lambda observation, info: "So.", arms=["retry"], progress=True)
    assert "retry: done 1/1, solved 1, errors 0, tokens unknown" in capsys.readouterr().err
