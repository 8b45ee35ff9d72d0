import errno
import functools
import json
import random
import resource
import signal
import subprocess
import threading
import time

import pytest

from benchmarks.chat_server import error, serving
from reflexion_gym import (
    Arm,
    DataError,
    FatalModelError,
    Model,
    ReflexionError,
    ReflexionWarning,
    RunFolderError,
    ScriptedModel,
    evaluate,
    load_run,
)
from reflexion_gym.plumbing.files.journal import Journal
from tests.conftest import cli, cli_process, command
from tests.toys import GuessEnv, comparable, guesser, hashed_reply, run_guess

WORKERS = 3


def arguments(server, out, tasks=8):
    server.respond = hashed_reply
    model = ["--model", "openai:m", "--base-url", server.url]
    return ["run", "tests.toys:GuessEnv", *model, "--env-arg", f"tasks={tasks}", "--workers", WORKERS, "--out", out]


def undisturbed(server, tmp_path, tasks=8):
    cli(*arguments(server, tmp_path / "clean", tasks))
    calls = len(server.requests)
    server.requests.clear()
    return comparable(load_run(tmp_path / "clean")), calls


def start_and_wait(server, options, calls, delay=0.01):
    """Starts a run, and returns once the server has seen so many more calls."""
    goal, reached = len(server.requests) + calls, threading.Event()

    def respond(request):
        if len(server.requests) >= goal:
            reached.set()
        time.sleep(delay)
        return hashed_reply(request)

    server.respond = respond
    process = subprocess.Popen(command(*options), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert reached.wait(120)
    return process


@pytest.mark.slow
def test_twenty_kills_change_nothing_and_repeat_only_calls_in_flight(server, tmp_path):
    expected, calls = undisturbed(server, tmp_path, tasks=80)
    options, rng, out = arguments(server, tmp_path / "killed", tasks=80), random.Random(0), tmp_path / "killed"
    for kills in range(1, 21):
        process = start_and_wait(server, options, rng.randint(1, 20))
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        saved = sum(path.read_text().count('"seconds"') for path in out.glob("cache/*/*.jsonl"))
        assert len(server.requests) - saved <= kills * WORKERS
    server.requests.clear()
    cli(*options)
    assert comparable(load_run(out)) == expected
    assert len(server.requests) == calls - saved


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.slow
def test_a_signal_stops_cleanly_and_repeats_no_call(server, tmp_path, number, status):
    expected, calls = undisturbed(server, tmp_path)
    options = arguments(server, tmp_path / "stopped")
    process = start_and_wait(server, options, 10, delay=0.2)
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors, "to go on" in errors) == (status, False, True)
    assert len(server.requests) < calls
    with serving(hashed_reply) as elsewhere:
        cli(*arguments(elsewhere, tmp_path / "stopped"), "--workers", 1)
    assert (comparable(load_run(tmp_path / "stopped")), len(server.requests + elsewhere.requests)) == (expected, calls)


@pytest.mark.slow
def test_a_second_process_is_refused(server, tmp_path):
    options = arguments(server, tmp_path)
    process = start_and_wait(server, options, 1, delay=60)
    try:
        assert "Another process" in cli(*options, status=2).stderr
    finally:
        process.kill()
        process.communicate()


def test_a_second_writer_is_noticed_where_locks_fail(tmp_path):
    one, other = (Journal(tmp_path / "file", durable=False) for _ in range(2))
    one.append({})
    with pytest.raises(RunFolderError, match="Another process"):
        other.append({})


@pytest.mark.slow
def test_a_file_that_cannot_grow_stops_the_run_and_repeats_no_call(server, tmp_path):
    expected, calls = undisturbed(server, tmp_path)
    options = arguments(server, tmp_path / "full")
    full = cli_process(*options, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert "Free some space" in full.stderr
    assert (tmp_path / "full" / "trials.jsonl").read_text().endswith("}\n")
    cli(*options)
    assert (comparable(load_run(tmp_path / "full")), len(server.requests)) == (expected, calls)


def test_the_trial_that_meets_a_full_disk_is_saved_in_the_reserve(tmp_path, monkeypatch):
    played, append = [], Journal.append

    def append_until_full(self, row):
        if len(played) >= 3 and (tmp_path / ".reserve").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return append(self, row)

    monkeypatch.setattr(Journal, "append", append_until_full)
    with pytest.raises(RunFolderError, match="No space left"):
        run_guess(tmp_path, agent=lambda *_: played.append(1) or "9", arms=["retry"])
    assert len(load_run(tmp_path).trials) == len(played) == 3


def test_growing_a_run_equals_running_it_whole(server, tmp_path):
    server.respond = hashed_reply
    model = Model("openai:m", base_url=server.url)
    whole = {"arms": ["last-attempt", "reflexion", "retry"], "max_trials": 3, "repeats": 2, "env_args": {"tasks": 6}}
    expected, calls = comparable(run_guess(tmp_path / "whole", model=model, **whole)), len(server.requests)
    server.requests.clear()
    grown = {"arms": ["retry"], "max_trials": 1, "repeats": 1, "env_args": {"tasks": 3}}
    for key in ("arms", *whole):
        run_guess(tmp_path / "grown", model=model, **grown)
        grown[key] = whole[key]
    moved = (tmp_path / "grown").rename(tmp_path / "moved")
    elsewhere = Model("openai:m", base_url=server.url.replace("127.0.0.1", "localhost"))
    run = run_guess(moved, model=elsewhere, workers=2, max_tokens_total=10**9, cache_dir=tmp_path / "cache", **grown)
    assert (comparable(run), len(server.requests)) == (expected, calls)


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({"seed": 1}, "seed: 0 -> 1"),
        ({"window": 1}, "arms.reflexion.window: 3 -> 1"),
        ({"max_trials": 2}, "max_trials: 3 -> 2"),
        ({"arms": ["retry"]}, "arms.reflexion: present -> missing"),
        ({"limit": 3}, "task t3: present -> missing"),
        ({"env_args": {"max_steps": 9}}, "env.arguments.max_steps: unset -> 9"),
        ({"env_args": {"data": {"t0": 0, "t1": 7, "t2": 2, "t3": 3}}}, "task t1: data"),
        ({"model": Model(ScriptedModel("9"), temperature=1)}, "agent.model.temperature: unset -> 1"),
        ({"arms": {"reflexion": Arm(reflector_prompt="{task}"), "retry": Arm()}}, "reflector.arguments.prompt: unset"),
    ],
)
def test_any_other_change_is_refused_with_a_diff(tmp_path, change, line):
    run_guess(tmp_path, model=ScriptedModel("9"))
    before = [(tmp_path / name).read_bytes() for name in ("run.json", "trials.jsonl")]
    with pytest.raises(RunFolderError) as caught:
        run_guess(tmp_path, **{"model": ScriptedModel("9"), **change})
    assert line in str(caught.value)
    assert before == [(tmp_path / name).read_bytes() for name in ("run.json", "trials.jsonl")]


def test_changed_instructions_are_refused(tmp_path, monkeypatch):
    run_guess(tmp_path)
    monkeypatch.setattr("tests.toys.GuessEnv.instructions", "Say 0.")
    with pytest.raises(RunFolderError, match="instructions"):
        run_guess(tmp_path)


@pytest.mark.parametrize(
    ("prompt", "part", "arm", "env"),
    [
        ("strategies.reflector.GENERAL_PROMPT", "reflector's prompt", "reflexion", "tests.toys:GuessEnv"),
        ("strategies.playbook.Playbook.prompt", "strategy's prompt", "playbook", "tests.toys:GuessEnv"),
        ("envs.alfworld.env.AlfWorldEnv.instructions", "env's prompt", "retry", "alfworld"),
    ],
)
def test_a_changed_built_in_prompt_is_named_like_edited_code(tmp_path, monkeypatch, prompt, part, arm, env):
    def run(repeats):
        arguments = {"split": "sample", "max_steps": 1} if env == "alfworld" else {}
        settings = {"env_args": arguments, "arms": [arm], "limit": 1, "max_trials": 2, "out": tmp_path}
        return evaluate(env, model=ScriptedModel("KEEP"), repeats=repeats, **settings)

    before = list(run(1).trials)
    wording = property(lambda self: "New.", lambda self, text: None) if env == "alfworld" else "New. {transcript}"
    monkeypatch.setattr(f"reflexion_gym.{prompt}", wording)
    with pytest.warns(ReflexionWarning, match=f"The {part} changed after 2 trials"):
        after = run(2)
    assert list(after.trials)[:2] == before and len(after.trials) == 4
    assert f"The {part} changed after 2 trials" in str(after.summary())


def test_a_shared_cache_serves_another_run_but_no_other_repeat_or_trial(tmp_path):
    model = ScriptedModel("9")
    for out in ("a", "b"):
        run_guess(tmp_path / out, model=model, arms=["retry"], limit=1, repeats=2, cache_dir=tmp_path / "cache")
        assert len(model.calls) == 6
    assert not (tmp_path / "a" / "cache").exists()


@pytest.mark.parametrize("cut", [1, 2, 100])
def test_a_torn_last_line_is_dropped(tmp_path, cut):
    expected, path = comparable(run_guess(tmp_path)), tmp_path / "trials.jsonl"
    path.write_bytes(path.read_bytes()[:-cut])
    assert len(load_run(tmp_path).trials) == len(expected) - (cut > 1)
    assert comparable(run_guess(tmp_path)) == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [lines[0], "{oops\n", *lines[1:]], "line 2"),
        (lambda lines: [*lines, lines[0]], "out of sequence"),
    ],
)
def test_other_damage_is_named_and_left_alone(tmp_path, damage, message):
    run_guess(tmp_path)
    path = tmp_path / "trials.jsonl"
    damaged = "".join(damage(path.read_text().splitlines(keepends=True)))
    path.write_text(damaged)
    for action in (lambda: load_run(tmp_path).summary(), lambda: run_guess(tmp_path)):
        with pytest.raises(DataError, match=message):
            action()
    assert path.read_text() == damaged


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(DataError, match="Upgrade"):
        load_run(tmp_path)


def test_what_never_produced_a_trial_can_be_corrected_or_taken_back(server, tmp_path):
    server.respond = lambda request: "Action: 9" if request["model"] == "m" else error(404, "no such model")
    good, typo = (Model(f"openai:{name}", base_url=server.url) for name in ("m", "typo"))
    options = {"model": good, "max_trials": 2, "workers": 1}
    with pytest.raises(FatalModelError):
        run_guess(tmp_path, models={"reflector": typo}, **options)
    expected = comparable(run_guess(tmp_path, **options))
    grown = {"arms": {"new": Arm(model=typo), "reflexion": Arm(), "retry": Arm()}, "repeats": 1}
    with pytest.raises(FatalModelError):
        run_guess(tmp_path, **options, **grown)
    with pytest.warns(ReflexionWarning, match="Stopped early"):
        run_guess(tmp_path, **{**options, "max_trials": 50}, repeats=9, env_args={"tasks": 99}, max_tokens_total=1)
    run = run_guess(tmp_path, **options)
    assert (comparable(run), run.summary()["finished"]) == (expected, True)
    with pytest.raises(RunFolderError, match=r"reflector\.model"):
        run_guess(tmp_path, models={"reflector": typo}, **options)


def test_a_model_that_is_named_in_its_url_is_still_told_apart(server, tmp_path):
    def run(name):
        run_guess(tmp_path, model=Model(f"openai:{name}", base_url=f"{server.url}/{name}"), limit=1, max_trials=1)

    run("first-deployment")
    with pytest.raises(RunFolderError, match="first-deployment"):
        run("second-deployment")


def test_a_partials_arguments_are_part_of_the_run(tmp_path):
    options = {"agent": guesser, "arms": ["retry"], "out": tmp_path}
    evaluate(functools.partial(GuessEnv, max_steps=1), **options)
    with pytest.raises(RunFolderError, match=r"env\.name"):
        evaluate(functools.partial(GuessEnv, max_steps=2), **options)


@pytest.mark.parametrize("name", ["run.json", "errors.jsonl", "trials.jsonl"])
def test_someone_elses_files_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ReflexionError, match="another"):
        run_guess(tmp_path)
    assert (tmp_path / name).read_text() == "mine"
