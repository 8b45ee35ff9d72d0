"""Rows in the forms that GSM8K, MMLU, ARC and MATH have. Their words are our own."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym import ConfigError, DataError, FunctionEnv, load_run
from tests.conftest import cli


def verdicts(check, row, *answers, more=(), **arguments):
    env = FunctionEnv(data=[row, *more], check=check, **arguments)
    return [(env.reset(seed=0), env.step(answer)[4]["success"])[1] for answer in answers]


def test_exact_text_ignores_only_case_spacing_and_a_full_stop():
    assert verdicts("exact", {"input": "?", "target": "New  Oss"}, "new oss.", "Oss", "NewOss") == [True, False, False]
    assert verdicts("exact", {"question": "?", "mine": ["a", "b"]}, "b", "c", answer="mine") == [True, False]


def test_a_number_is_compared_as_a_number():
    row = {"question": "?", "answer": "12 * 100 = <<12*100=1200>>1200 crates.\n#### 1,200"}
    right = ["1200", "$1,200.00", "1200 crates", "12 * 100 = 1200", "\\boxed{1{,}200}", "1.2e3", "2400/2"]
    wrong = ["12000", "-1200", "1.200", "1200 or 1300", "", "many", "1/0"]
    assert verdicts("number", row, *right, *wrong) == [True] * len(right) + [False] * len(wrong)


@given(st.decimals(-(10**9), 10**9, places=3), st.sampled_from(["{}", "{:,}", "About {:,} m.", "x = {}"]))
def test_any_number_equals_itself_and_not_its_neighbour(number, form):
    row = {"question": "?", "answer": float(number)}
    assert verdicts("number", row, form.format(number), form.format(number + 1)) == [True, False]


OPTIONS = ["Vellmar", "Oss", "E. coli", "4"]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": OPTIONS, "answer": 1},
        {"choices": json.dumps(OPTIONS), "answer": "1"},
        {"options": OPTIONS, "answer": "B"},
        {"options": [f"({letter}) {text}" for letter, text in zip("abcd", OPTIONS, strict=True)], "answer": "Oss"},
        {"choices": {"text": OPTIONS, "label": list("1234")}, "answerKey": "2"},
        {"options": dict(zip("ABCD", OPTIONS, strict=True)), "answer": "B"},
        {**dict(zip("ABCD", OPTIONS, strict=True)), "Answer": "B"},
    ],
)
def test_a_choice_is_shown_and_picked_by_its_letter_or_its_text(row):
    row = {"question": "Which?", **row}
    assert FunctionEnv(data=[row], check="choice").reset()[0] == "Which?\n\nA. Vellmar\nB. Oss\nC. E. coli\nD. 4"
    right, wrong = (
        ["B", "(b)", "B) Oss", "oss", "Option B", "\\boxed{B}"],
        ["A", "E. coli", "B or C", "B. Oss, C. E. coli", "1", ""],
    )
    assert verdicts("choice", row, *right, *wrong) == [True] * len(right) + [False] * len(wrong)


def test_the_whole_file_tells_how_its_answers_count():
    def row(answer, options=("x", "y", "z")):
        return {"question": "?", "choices": list(options), "answer": answer}

    assert verdicts("choice", row(1), "A", "B", more=[row(3)]) == [True, False]
    assert verdicts("choice", row("2", "259"), "A", "C", more=[row("9", "259")]) == [True, False]


@pytest.mark.slow
def test_mathematics_is_compared_from_many_threads():
    pytest.importorskip("math_verify", reason='needs the extra "math"')
    row = {"problem": "?", "solution": "Halve it, which gives $\\boxed{\\frac{\\sqrt{2}}{2}}$."}
    answers = ["\\frac{1}{\\sqrt{2}}", "So it is $\\boxed{\\sqrt2/2}$.", "\\sqrt{2}", "no idea", ""]
    with ThreadPoolExecutor(5) as pool:
        assert [each for (each,) in pool.map(lambda answer: verdicts("math", row, answer), answers)] == [
            True,
            True,
            False,
            False,
            False,
        ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"check": "numbr"}, ConfigError, "Did you mean 'number'"),
        ({"check": "number"}, DataError, "row 1: its answer 'Oss' is not one number"),
        ({"check": "choice"}, DataError, "no options"),
        ({"check": "exact", "answer": "gold"}, DataError, "no column 'gold'"),
        ({"check": lambda row, answer: True, "answer": "answer"}, ConfigError, "goes with a ready check"),
    ],
)
def test_a_check_that_cannot_work_is_refused_on_loading(arguments, error, message):
    with pytest.raises(error, match=message):
        FunctionEnv(data=[{"question": "?", "answer": "Oss"}], **arguments)


@pytest.mark.slow
def test_a_file_needs_no_code(server):
    Path("sums.jsonl").write_text('{"question": "Six sevens?", "answer": "So.\\n#### 42"}\n')
    server.respond = lambda request: "Six times seven.\n\n**Answer: 42**"
    model = ["--model", "openai:m", "--base-url", server.url]
    for _ in range(2):
        done = cli(
            "run",
            "reflexion_gym:FunctionEnv",
            "--data",
            "sums.jsonl",
            "--env-arg",
            "check=number",
            *model,
            "--out",
            "run",
        )
    assert load_run("run").summary()["arms"]["retry"]["solved"] == 1
    assert "warning" not in done.stderr
