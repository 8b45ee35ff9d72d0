import random
import signal
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_gym import Arm, Model, ReflexionWarning, RunFolderError, ScriptedModel, load_run
from tests.conftest import cli
from tests.evaluation.records.test_resume import start_and_wait
from tests.evaluation.running import streaming
from tests.evaluation.running.streaming import Diary, whole
from tests.strategies.test_own import CountingAcross, wrong
from tests.toys import hashed_reply, run_guess

SETTINGS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 99),
        "batch": st.integers(1, 4),
        "limit": st.integers(2, 7),
        "max_trials": st.integers(1, 3),
    }
)
pytestmark = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")


def run_streams(out, **options):
    defaults = {"model": streaming.model, "arms": streaming.arms(), "env_args": {"tasks": 7}, "repeats": 2}
    return run_guess(out, **(defaults | options))


@settings(max_examples=6)
@given(SETTINGS)
def test_workers_and_repeats_that_are_added_later_change_nothing(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("streams")
    expected = whole(run_streams(folder / "one", workers=1, **options))
    assert whole(run_streams(folder / "eight", workers=8, **options)) == expected
    run_streams(folder / "grown", workers=3, repeats=1, arms={"examples": Arm(strategy="examples")}, **options)
    assert whole(run_streams(folder / "grown", workers=8, **options)) == expected


@settings(max_examples=8)
@given(SETTINGS)
def test_a_trial_reads_exactly_the_earlier_batches_of_its_own_stream_and_its_own_trials(tmp_path_factory, options):
    run, batch = run_streams(tmp_path_factory.mktemp("streams"), workers=8, **options), options["batch"]
    for arm, repeat in [("a", 0), ("a", 1), ("b", 0), ("b", 1)]:
        order = list(run._results.manifest.order(repeat))
        stream = [trial for trial in run.trials if (trial.arm, trial.repeat) == (arm, repeat)]
        stream.sort(key=lambda trial: (order.index(trial.task_id), trial.number))
        notes = {(trial.task_id, trial.number): trial.closing_notes.get("Diary") for trial in stream}
        notes |= {(trial.task_id, trial.number - 1): trial.recalls[0].note for trial in stream if trial.number > 1}
        for trial in stream:
            earlier = order[: order.index(trial.task_id) // batch * batch]
            visible = [(each.task_id, each.number) for each in stream if each.task_id in earlier]
            visible += [(trial.task_id, number) for number in range(1, trial.number)]
            read = trial.memory.split("\n")[0].split()
            assert read == [notes[each] for each in visible]
            assert [note.split("/")[:3] for note in read] == [[arm, task, str(number)] for task, number in visible]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.slow
def test_kills_at_random_points_change_nothing(server, tmp_path, batch):
    def arguments(out):
        model = ["--model", "openai:m", "--base-url", server.url, "--workers", 4, "--batch", batch, "--repeats", 2]
        arms = ["--arm", "tests.evaluation.running.streaming:Diary+reflexion", "--arm", "examples", "--arm", "retry"]
        return ["run", "tests.toys:GuessEnv", "--env-arg", "tasks=9", *model, *arms, "--out", tmp_path / out]

    server.respond, draw = hashed_reply, random.Random(batch)
    cli(*arguments("clean"))
    calls = len(server.requests)
    server.requests.clear()
    for _ in range(6):
        process = start_and_wait(server, arguments("killed"), draw.randint(1, calls // 7))
        time.sleep(draw.uniform(0, 0.02))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    cli(*arguments("killed"))
    assert whole(load_run(tmp_path / "killed")) == whole(load_run(tmp_path / "clean"))
    assert len(server.requests) <= calls + 6 * 4


def test_a_closing_note_is_charged_to_its_task_and_none_is_written_on_the_last(tmp_path, server):
    options = {"agent": wrong, "model": Model("openai:m", base_url=server.url), "max_trials": 1, "repeats": 1}
    run = run_streams(tmp_path, arms={"a": Diary()}, limit=3, **options)
    assert [bool(trial.closing_notes) for trial in run.trials] == [True, True, False]
    assert [trial.known_tokens for trial in run.trials] == [12, 12, 0]
    assert (run.summary()["arms"]["a"]["tokens"], len(server.requests)) == (24, 2)


def test_a_note_that_fails_is_one_tasks_error_and_the_stream_goes_on(tmp_path):
    class Faulty(CountingAcross):
        def note(self, trial, past):
            return None if len(past) == 1 else "fine"

    with pytest.warns(ReflexionWarning, match="Faulty returned NoneType"):
        run = run_guess(tmp_path, agent=wrong, arms=[Faulty()], max_trials=1, env_args={"tasks": 6})
    assert (len(run.errors), len(run.trials)) == (1, 5)


@pytest.mark.parametrize("change", [{"batch": 2}, {"limit": 5}, {"max_trials": 3}])
def test_a_resume_that_would_change_what_a_stream_saw_is_refused(tmp_path, change):
    options = {"arms": ["examples"], "limit": 3, "max_trials": 2, "model": ScriptedModel("1")}
    run_streams(tmp_path, **options)
    with pytest.raises(RunFolderError, match="tasks" if "limit" in change else next(iter(change))):
        run_streams(tmp_path, **options | change)


def learner(observation, info):
    return str(int(info["task_id"][1:]) % 4) if info["memory"].count("after") >= 10 else "9"


learner.uses_model = False


@pytest.mark.parametrize(("streams", "is_winner"), [(1, False), (5, False), (6, True)])
@pytest.mark.slow
def test_the_stream_is_the_unit(tmp_path, streams, is_winner):
    options = {"agent": learner, "env_args": {"tasks": 25}, "max_trials": 1, "repeats": streams}
    run = run_guess(tmp_path, arms={"mine": CountingAcross(), "retry": "retry"}, **options)
    compared, summary = run.compare("mine", "retry"), run.summary()
    assert (compared["difference"], compared["different"]) == (pytest.approx(0.6), is_winner)
    assert (compared["interval"] is None, summary["arms"]["mine"]["interval"] is None) == (streams == 1,) * 2
    assert ("--repeats" in str(summary)) != is_winner
    assert compared["sentence"] in " ".join(str(summary).split())
    curve = run.curve(by="position")["mine"]
    assert [(point["position"], point["rate"]) for point in curve] == [(5, 0), (10, 0), (15, 1), (20, 1), (25, 1)]
    cli("report", tmp_path)
    assert "position" in (tmp_path / "report.html").read_text()
