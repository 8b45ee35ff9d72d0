import csv
import gzip
import io
import json

import pytest

from reflexion_gym import DataError, RunFolderError, load_run
from reflexion_gym.evaluation.analysis.importing.folders import import_runs
from reflexion_gym.evaluation.analysis.run import load_runs
from reflexion_gym.report.page import write_report
from tests.conftest import cli
from tests.toys import run_guess

CLEAN = """\
arm,task_id,trial,success,tokens
mine,007,1,false,1200
mine,007,2,true,30
base,007,1,false,9
base,007,2,false,9
"""


def imported(tmp_path, content, measure=None):
    (tmp_path / "theirs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    import_runs([tmp_path / "theirs.csv"], tmp_path / "run", measure, None, "")
    return load_run(tmp_path / "run")


@pytest.mark.slow
def test_the_papers_logs_give_the_papers_figures(shared_data, tmp_path):
    cli("import", shared_data / "paper_logs", "--out", tmp_path / "paper")
    rows = {
        (row["run"], row["arm"]): row
        for row in csv.DictReader(io.StringIO(cli("table", tmp_path / "paper", "--format", "csv").stdout))
    }
    for run, arm, *expected, p_value in [
        ("alfworld", "reflexion_run_logs", 123, 101, 134, 23, 1, 3.0e-6),
        ("hotpotqa-react", "reflexion", 51, 34, 100, 18, 1, 7.6e-5),
        ("hotpotqa-cot", "reflexion", 40, 33, 100, 8, 1, 0.039),
        ("webshop", "reflexion_run_logs_2", 35, 34, 100, 1, 0, 1),
    ]:
        row = rows[run, arm]
        figures = row["solved"], rows[run, row["baseline"]]["solved"], row["of"], row["only_arm"], row["only_baseline"]
        assert list(map(int, figures)) == expected
        assert (float(row["p_value"]), row["tokens"]) == (pytest.approx(p_value, rel=0.01), "")
    assert load_run(tmp_path / "paper" / "alfworld").curve()["reflexion_run_logs"][-1]["solved"] == 134


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("false", "FALSCH").replace("true", "WAHR").replace("1200", "1 200"),
        ("Results, May\n\n" + CLEAN.replace("task_id", "Task ID").replace("\n", "\r\n")).encode("utf-16"),
        CLEAN.replace("false", "0.0").replace("true", "1.0").replace("1200", '"1,200"').replace(",30", ",30.0"),
        CLEAN.replace("1200", "1.2E+03"),
        CLEAN.replace(",1,", ",0,").replace(",2,", ",1,"),
        "\n".join([CLEAN.splitlines()[0], *CLEAN.splitlines()[:0:-1]]),
    ],
)
def test_a_table_gives_the_same_however_it_was_saved(content, tmp_path):
    summary = (run := imported(tmp_path, content)).summary()
    arms = {name: (arm["solved"], arm["trials"], arm["tokens"]) for name, arm in summary["arms"].items()}
    assert (arms, list(run.config["tasks"])) == ({"mine": (1, 2, 1230), "base": (0, 2, 18)}, ["007"])
    assert summary["comparisons"][0]["b"] == "base"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("mine,8,1,maybe,1", "line 6: the success 'maybe'"),
        ("mine,8,1,0.5,1", "line 6: the success '0.5'"),
        ("mine,8,1,,1", "line 6: the success is empty"),
        ("mine,8,first,1,1", "line 6: the trial 'first'"),
        ("mine,8,1,1,-5", "line 6: the tokens '-5'"),
        ("mine,8,1,1,1.200", "line 6: the tokens '1.200' may be a fraction"),
        ("mine,007,2,true,1", "line 6 has trial 2 of '007' in the arm 'mine', and so has .*line 3"),
        ("mine,8,3,true,1", "line 6 has trial 3 .* no row has its trial 1"),
        ("mine,007,3,false,1", "line 6 has a failure after a success.*--measure"),
    ],
)
def test_a_row_that_cannot_be_read_is_refused_and_nothing_is_written(row, message, tmp_path):
    with pytest.raises(DataError, match=message):
        imported(tmp_path, f"{CLEAN}{row}\n")
    assert [path.name for path in tmp_path.iterdir()] == ["theirs.csv"]


def test_what_the_source_did_not_record_is_unknown(tmp_path):
    run = imported(tmp_path, CLEAN.replace(",9\n", ",\n") + "mine,8,1,false,1\nbase,8,1,true,\nmine,9,1,true,1\n")
    summary = json.loads(json.dumps(run.summary()))
    mine, base = summary["arms"].values()
    assert (mine["solved"], mine["of"], mine["unknown"], base["unknown"], base["by_tokens"]) == (2, 3, 1, 1, [])
    assert {base[name] for name in ("tokens", "cost", "seconds", "false_passes")} == {summary["paid"]["tokens"], None}
    assert bool(run.to_pandas().seconds.isna().all())
    write_report([run], tmp_path / "page.html")
    for text in (str(run.summary()), (tmp_path / "page.html").read_text()):
        assert not any(zero in text for zero in ("0.0 s", "$0.00", "False pass<"))
    with pytest.raises(DataError, match="own calls to train on"):
        run.export(tmp_path / "sft.jsonl", format="sft")
    with pytest.raises(RunFolderError, match="imported"):
        run_guess(run.path)
    with pytest.raises(RunFolderError, match="exists already"):
        imported(tmp_path, CLEAN)


def test_a_tool_that_logs_no_failures_does_not_win_by_it(tmp_path):
    rows = [f"no_retry_mine,{n},1,1" for n in range(20)] + [f"retry,{n},1,{n % 2}" for n in range(40)]
    (compared,) = imported(tmp_path, "\n".join(["arm,task_id,trial,success", *rows])).summary()["comparisons"]
    assert (compared["b"], compared["difference_range"], compared["different"]) == ("retry", [0, 0.5], False)


def test_an_accent_is_one_letter_however_it_was_typed(tmp_path):
    run = imported(tmp_path, CLEAN.replace("mine", "mine\u0301", 1).replace("mine,", "min\u00e9,"))
    assert list(run.config["arms"]) == ["min\u00e9", "base"]


def test_arms_that_share_no_task_are_refused(tmp_path):
    with pytest.raises(DataError, match="share no task_id"):
        imported(tmp_path, CLEAN.replace("base,007", "base,7"))


def test_a_folder_gives_a_run_for_each_table(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (folder / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (folder / "b.json").write_text(json.dumps(list(csv.DictReader(io.StringIO(CLEAN)))))
    (folder / "settings.json").write_text('[{"seed": 1}]')
    import_runs([folder], tmp_path / "out", None, None, "")
    assert [run.path.name for run in load_runs([tmp_path / "out"])] == ["a", "b"]


def test_with_pass_at_1_the_last_trial_counts(tmp_path):
    run = imported(tmp_path, f"{CLEAN}mine,007,3,false,1\n", "pass@1")
    assert [run.summary()["arms"]["mine"][key] for key in ("solved", "max_trials", "tokens")] == [1, 2, 1230]
    assert [point["solved"] for point in run.curve()["mine"]] == [0, 1, 0]


def test_our_own_export_comes_back_with_the_same_finding(tmp_path):
    run = run_guess(tmp_path / "ours", env_args={"tasks": 12}, repeats=2)
    run.export(tmp_path / "trials.csv", format="csv")
    import_runs([tmp_path / "trials.csv"], tmp_path / "back", None, None, "")
    (back,) = load_runs([tmp_path / "back"])
    assert (back.curve(), back.summary()["finding"]) == (run.curve(), run.summary()["finding"])
