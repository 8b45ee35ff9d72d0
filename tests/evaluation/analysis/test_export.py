import csv
import json

import pytest

from reflexion_gym import DataError, RunFolderError, ScriptedModel, Skill, Verdict
from reflexion_gym.agents import CoTAgent
from tests.conftest import cli
from tests.toys import note, run_guess


@pytest.fixture
def played(tmp_path):
    """t0 is solved at once, t1 after a reflection, and t2 never."""
    openings = {}

    def agent(observation, info):
        if info["step"] == 0:
            openings[info["task_id"], info["trial"], "notes" in observation, "calm" in observation] = observation
            return "=wait"
        return "1" if (info["task_id"], "Your notes" in info["memory"]) == ("t1", True) else "0"

    arms = ["last-attempt+reflexion", "retry"]
    return run_guess(tmp_path / "run", agent=agent, arms=arms, skill=Skill("Be calm."), limit=3), openings


def exported(run, path, **options):
    count = run.export(path, **options)
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(rows) == count
    return rows


def test_sft_has_each_success_once_with_the_memory_that_it_saw(played, tmp_path):
    run, openings = played
    kept = exported(run, tmp_path / "sft.jsonl", format="sft")
    assert [row["messages"][1]["content"] for row in kept] == [
        openings[key]
        for key in [("t0", 1, False, False), ("t0", 1, False, True), ("t1", 2, True, False), ("t1", 2, True, True)]
    ]
    _, stripped = exported(run, tmp_path / "sft.jsonl", format="sft", memory="strip")
    assert [tuple(message.values()) for message in stripped["messages"]] == [
        ("system", "Say a digit."),
        ("user", "Riddle 1."),
        ("assistant", "=wait"),
        ("user", "Observation: Go on."),
        ("assistant", "1"),
    ]


def test_dpo_pairs_a_failure_and_a_success_under_one_prompt(played, tmp_path):
    (pair,) = exported(played[0], tmp_path / "dpo.jsonl", format="dpo", memory="strip")
    assert [pair[part][-1]["content"] for part in ("prompt", "chosen", "rejected")] == ["Riddle 1.", "1", "0"]
    with pytest.raises(DataError, match="no task with both"):
        played[0].export(tmp_path / "dpo.jsonl", format="dpo", arm="retry")
    assert json.loads((tmp_path / "dpo.jsonl").read_text()) == pair


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2", "@SUM(A1)", " =1", "\t=1"])
def test_csv_text_that_begins_like_a_formula_stays_text(tmp_path, text):
    run = run_guess(
        tmp_path, reflector=lambda trial: text, evaluator=lambda trial: Verdict(False, feedback=text), limit=1
    )
    run.export(tmp_path / "trials.csv", format="csv")
    with open(tmp_path / "trials.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["feedback"] for row in csv.DictReader(file)] == [f"'{text}"] * 6


@pytest.mark.slow
def test_the_command_and_the_runs_own_files(played):
    run, _ = played
    assert "dpo.jsonl" in cli("export", run.path, "--format", "dpo").stdout
    assert "Did you mean 'sft'" in cli("export", run.path, "--format", "sftt", status=2).stderr
    with pytest.raises(RunFolderError, match="would be lost"):
        run.export(run.path / "trials.jsonl", format="sft")


def test_a_built_in_agents_chat_is_exported_as_the_model_had_it(tmp_path):
    model = ScriptedModel(["Action: 9", "A note.", "Thought: wait.\nAction: go", "Action: 0"])
    run = run_guess(tmp_path, model=model, limit=1, arms=["reflexion"])
    (row,) = exported(run, tmp_path / "sft.jsonl", format="sft")
    assert row["messages"] == [*model.calls[-1]["messages"], {"role": "assistant", "content": "Action: 0"}]


@pytest.mark.parametrize("format", ["sft", "dpo"])
@pytest.mark.parametrize("memory", ["keep", "strip"])
def test_an_agent_exports_the_same_by_name_as_a_class_and_as_an_instance(tmp_path, format, memory):
    def reply(messages):
        return "A note." if len(messages) == 1 else f"Thought: Hm.\nAction: {int('A note.' in str(messages))}"

    model, rows = ScriptedModel(reply), []
    for number, agent in enumerate(["cot", CoTAgent, CoTAgent(model)]):
        run = run_guess(tmp_path / str(number), agent=agent, model=model, limit=2)
        rows.append(exported(run, tmp_path / "out.jsonl", format=format, memory=memory))
    assert rows[0] == rows[1] == rows[2]
    assert ("Reason step by step" in str(rows[0]), "A note." in str(rows[0])) == (True, memory == "keep")


def test_each_chat_of_an_own_agent_is_a_row_and_a_memory_in_other_words_is_never_left_in(tmp_path):
    def shouter(model):
        return lambda observation, info: model([{"role": "user", "content": observation.upper()}]).text

    model = ScriptedModel(["9", "hm", "0"])
    run = run_guess(tmp_path, agent_factory=shouter, model=model, reflector=note, arms=["reflexion"], limit=1)
    kept = exported(run, tmp_path / "sft.jsonl", format="sft")
    assert [row["messages"][:-1] for row in kept] == [call["messages"] for call in model.calls[1:]]
    (stripped,) = exported(run, tmp_path / "sft.jsonl", format="sft", memory="strip")
    assert "note" not in str(stripped).lower()
