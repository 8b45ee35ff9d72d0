import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from reflexion_gym import ConfigError, DataError, FunctionEnv, learn, load_run
from reflexion_gym.evaluation.analysis.importing.folders import import_runs
from tests.conftest import cli

TRAJECTORY = {
    "schema_version": "ATIF-v1.6",
    "session_id": "s",
    "agent": {"name": "a", "version": "1"},
    "steps": [
        {"step_id": 1, "source": "system", "message": "Be brief."},
        {"step_id": 2, "source": "user", "message": [{"type": "text", "text": "List the files."}]},
        {
            "step_id": 3,
            "source": "agent",
            "message": "Looking.",
            "tool_calls": [{"tool_call_id": "c", "function_name": "sh", "arguments": {"line": "ls"}}],
            "observation": {"results": [{"source_call_id": "c", "content": "a.txt"}]},
            "metrics": {"prompt_tokens": 30, "completion_tokens": 4},
        },
    ],
}

EVALUATION = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ModelOutput
from inspect_ai.scorer import includes, match
from inspect_ai.solver import solver

@solver
def answering():
    async def solve(state, generate):
        if (state.sample_id, state.epoch) == (4, 2):
            raise ValueError("it broke")
        state.output = ModelOutput.from_content("mockllm/model", "Rome, I think" if state.epoch == 2 else "Rome")
        state.messages.append(state.output.message)
        return state
    return solve

samples = [Sample("Which town? " * 30, target=town) for town in ("Rome", "Oslo", "Rome", "Rome")]
for format in ("json", "eval"):
    task = Task(samples, solver=answering(), scorer=[match(), includes()], epochs=2, name="towns")
    (log,) = eval(task, model="mockllm/model", log_dir=format, log_format=format, display="none", fail_on_error=False)
    scored = [each.scores for each in log.samples if each.scores]
    print(*(sum(each[name].value == "C" for each in scored) for name in ("match", "includes")))
"""


def imported(*paths, out="run", scorer=None):
    import_runs(list(map(Path, paths)), Path(out), None, None, "", scorer)
    return load_run(out)


def only_arm(run):
    (arm,) = run.summary()["arms"].values()
    return arm


def write_table(rows):
    with open("table.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return "table.csv"


def chat(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def test_tau_bench_keeps_its_repeats_and_conversations(shared_data):
    output = cli("import", shared_data / "logs" / "tau-bench-airline.json", "--out", "run").stdout
    run = load_run("run")
    assert "13 tasks, 4 repeats" in output and "26/52" in output
    assert [round(run.pass_hat("tau-bench-airline", k), 3) for k in (1, 2, 3, 4)] == [0.5, 0.436, 0.404, 0.385]
    assert all(trial.instructions and trial.observation and trial.steps for trial in run.trials)
    assert "get_user_details({" in cli("show", "run", "0").stdout
    assert "data-only-outcomes" not in Path("run/report.html").read_text()


def test_the_cases_of_other_harnesses(shared_data):
    for number, line in enumerate((shared_data / "cases" / "imports.jsonl").read_text().splitlines()):
        case = json.loads(line)
        Path("log.json").write_text(json.dumps(case["input"]))
        arm = only_arm(imported("log.json", out=f"run{number}"))
        assert f"{arm['solved']}/{arm['of']} solved" in case["expected"]


@pytest.mark.slow
def test_logs_of_the_real_inspect_have_its_own_scores():
    pytest.importorskip("inspect_ai")
    printed = subprocess.run([sys.executable, "-c", EVALUATION], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["3", "5", "3", "5"]
    for format in ("json", "eval"):
        for scorer, solved in ((None, 3), ("includes", 5)):
            run = imported(format, out=f"{format}-{scorer}", scorer=scorer)
            arm = only_arm(run)
            assert (arm["solved"], arm["unknown"], arm["of"], run.summary()["repeats"]) == (solved, 1, 8, 2)
            assert "it broke" in run.errors[0]["message"] and run.summary()["env"] == "towns"
            assert run.trials[0].observation == "Which town? " * 30 and run.trials[0].answer == "Rome"
    with pytest.raises(ConfigError, match="includes"):
        imported("json", out="other", scorer="include")


def test_samples_that_a_stopped_evaluation_never_reached_are_unknown():
    about = {"task": "t", "model": "m", "dataset": {"sample_ids": [1, 2, 3]}}
    log = {"status": "cancelled", "eval": about, "samples": [{"id": 1, "scores": {"match": {"value": "C"}}}]}
    for name in ("a.json", "b.json"):
        Path(name).write_text(json.dumps(log))
    arms = imported("a.json", "b.json").summary()["arms"]
    assert list(arms) == ["m", "b"] and (arms["m"]["solved"], arms["m"]["unknown"]) == (1, 2)
    Path("b.json").write_text(json.dumps(log | {"eval": about | {"task": "u"}}))
    with pytest.raises(DataError, match="tasks t and u"):
        imported("a.json", "b.json", out="mixed")


def test_atif_comes_with_a_table_of_outcomes():
    Path("t.json").write_text(json.dumps(TRAJECTORY))
    with pytest.raises(DataError, match="Import a table"):
        imported("t.json")
    header = ["arm", "task_id", "trial", "success", "transcript"]
    (trial,) = imported(write_table([header, ["a", "x", 1, 1, "t.json"]])).trials
    assert (trial.instructions, trial.observation, trial.known_tokens) == ("Be brief.", "List the files.", 34)
    assert [(step.action, step.observation) for step in trial.steps] == [('Looking.\nsh({"line": "ls"})', "a.txt")]
    with pytest.raises(DataError, match="outside the table's folder"):
        imported(write_table([header, ["a", "x", 1, 1, "../t.json"]]), out="other")


@pytest.mark.parametrize(("notes", "closing"), [(["", "Add."], {}), (["Add.", "Good."], {"reflection": "Good."})])
def test_a_table_keeps_its_transcripts_and_reflections(notes, closing):
    header = ["arm", "task_id", "trial", "success", "question", "transcript", "reflection"]
    rows = [["a", "x", 1, 0, "2+2?", "[5]", notes[0]], ["a", "x", 2, 1, "", json.dumps(chat("2+2?", "4")), notes[1]]]
    first, second = imported(write_table([header, *rows])).trials
    assert (first.observation, first.answer, first.reflections) == ("2+2?", "[5]", ())
    assert (second.observation, second.answer, second.reflections) == ("2+2?", "4", ("Add.",))
    assert second.closing_notes == closing


def test_chats_of_one_task_are_repeats_and_an_outcome_is_needed():
    rows = [
        {"messages": chat(question, "4"), "reward": reward} for question, reward in (("a", 1), ("a", 0.5), ("b", 0))
    ]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = imported("chats.jsonl")
    assert (run.summary()["tasks"], run.summary()["repeats"], only_arm(run)["solved"], only_arm(run)["of"]) == (
        2,
        2,
        1,
        3,
    )
    Path("chats.jsonl").write_text(json.dumps({"messages": chat("a", "4")}))
    with pytest.raises(DataError, match="a rating, a score or success"):
        imported("chats.jsonl", out="other")


def test_learn_trains_on_imported_chats():
    rows = [{"id": f"old{n}", "messages": chat(f"Greet {n}.", "Ahoy"), "success": True} for n in range(4)]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def env():
        tasks = [{"question": f"Greet {n}."} for n in range(10, 28)]
        return FunctionEnv(data=tasks, check=lambda row, answer: answer == "Ahoy")

    def agent(observation, info):
        return "Ahoy" if "Ahoy" in observation else "Hello"

    learned = learn(env, train=imported("chats.jsonl"), arms=["examples"], agent=agent, out="learn", progress=False)
    assert learned.summary()["helps"]
