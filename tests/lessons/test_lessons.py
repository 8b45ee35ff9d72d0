import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym import (
    Arm,
    DataError,
    FunctionEnv,
    Lessons,
    ReflexionWarning,
    ReflexionWrapper,
    ScriptedModel,
    Verdict,
    distill,
    evaluate,
)
from reflexion_gym.strategies.lessons.items import Lesson, Origin
from tests.conftest import cli
from tests.toys import GuessEnv, note, run_guess

FILE = """\
# Lessons (format 1)

- Heat “food” in the {microwave}.
  - from: t1 (fixed)

- Cool it
  first.
  - about: fridge
"""


def load(tmp_path, text, encoding="utf-8", **options):
    (path := tmp_path / "lessons.md").write_bytes(text.encode(encoding))
    return Lessons.load(path, **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FILE, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (FILE.replace("\n", "\r\n").replace("  ", "\t"), "utf-8"),
        (
            "My notes\n"
            + FILE.replace("- Heat", "1. Heat").replace("- Cool", "# Later\n* Cool").replace("- from", "From"),
            "utf-8",
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert list(load(tmp_path, text, encoding)) == [
        Lesson("Heat “food” in the {microwave}.", (Origin("t1", "", True),)),
        Lesson("Cool it first.", (), "fridge"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE + "Stray\n", "line 9, could be"),
        ("Just a title", "holds no lesson"),
        (FILE.replace("- Heat", "-Heat"), "line 3, could be"),
        (FILE.replace("t 1", "t 2"), "Upgrade"),
    ],
)
def test_unclear_files_are_named(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"lessons\.md.*{message}"):
        load(tmp_path, text)


def test_any_lessons_survive_saving(tmp_path):
    line = (
        st.text(st.characters(codec="utf-8", exclude_characters="\ufeff"))
        .map(lambda text: " ".join(text.split()))
        .filter(bool)
    )
    origins = st.lists(st.builds(Origin, line, st.sampled_from(["", "0123abcd"]), st.booleans()), max_size=2).map(tuple)

    @given(st.lists(st.builds(Lesson, line | st.just("From: here"), origins, line), min_size=1, max_size=3))
    def check(items):
        Lessons(items).save(tmp_path / "saved.md")
        assert list(Lessons.load(tmp_path / "saved.md")) == items

    check()


def test_the_most_relevant_are_recalled(tmp_path):
    lessons = load(tmp_path, FILE, count=1)
    assert lessons.recall("Open the fridges") == ["Cool it first."]
    assert lessons.recall("heating") == lessons.recall("unrelated") == [lessons.items[0].text]


def test_distill_puts_what_worked_first_and_merges_repeats(tmp_path):
    def agent(observation, info):
        return info["task_id"][1] if info["trial"] == 2 and info["task_id"] > "t1" else "9"

    replies = [
        "When stuck, try the next digit.",
        "Lesson: when stuck, try next digits!",
        "NONE",
        "Here:\n- When stuck, do not try the next digit.",
    ]
    run, model = run_guess(tmp_path, agent=agent), ScriptedModel(replies)
    lessons = distill(run, model)
    assert [(lesson.text, [(origin.task_id, origin.fixed) for origin in lesson.origins]) for lesson in lessons] == [
        (replies[0], [("t2", True), ("t3", True)]),
        ("When stuck, do not try the next digit.", [("t1", False)]),
    ]
    assert "note on t2 trial 1" in model.calls[0]["messages"][0]["content"]


@pytest.mark.parametrize(("same", "count"), [("Yes.", 1), ("No.", 2)])
def test_the_model_says_whether_near_lessons_are_one(tmp_path, same, count):
    run = run_guess(tmp_path, agent=lambda observation, info: "9", limit=2)
    near = ["When asked for the highest price, sort descending.", "When asked for the lowest price, sort ascending."]
    assert len(distill(run, ScriptedModel([*near, same]))) == count


def test_a_lesson_is_about_topics_and_not_about_function_words(tmp_path):
    questions = ["Which of her films had won?", "Which films had she seen, after her own?", "Name a city.", "Add 2."]
    run = evaluate(
        lambda: FunctionEnv(data=[{"q": each} for each in questions], prompt="{q}", check=lambda row, answer: False),
        agent=lambda observation, info: "x",
        reflector=note,
        out=tmp_path,
    )
    assert [lesson.about for lesson in distill(run, ScriptedModel("When in doubt, think."))] == ["films"]


def test_an_item_behind_a_hash_is_left_out_whole(tmp_path):
    text = FILE.replace("- Heat", "# - Heat").replace("  first.", "  # dubious\n  first.")
    assert list(load(tmp_path, text)) == [Lesson("Cool it first.", (), "fridge")]


def test_a_reflection_on_a_right_attempt_is_no_lesson(tmp_path):
    run = run_guess(
        tmp_path, agent=lambda observation, info: info["task_id"][1], evaluator=lambda trial: Verdict(False)
    )
    with pytest.raises(DataError, match="no reflection on a failure"):
        distill(run, ScriptedModel([]))


def test_playing_a_lessons_own_task_is_flagged(tmp_path):
    lessons = load(tmp_path, FILE)
    env = ReflexionWrapper(GuessEnv(), note, lessons=tmp_path / "lessons.md")
    assert "{microwave}" in env.reset()[0]
    with pytest.warns(ReflexionWarning, match="came from a task"):
        env.reset(options={"task_id": "t1"})
    with pytest.warns(ReflexionWarning):
        run = run_guess(tmp_path / "run", arms={"taught": Arm(lessons=lessons), "retry": Arm()})
    assert "The lessons of taught came from 1 of these very tasks" in str(run.summary())
    assert {(trial.arm, len(trial.lessons)) for trial in run.trials} == {("taught", 2), ("retry", 0)}


def test_a_row_is_known_by_its_content_and_not_by_its_id(tmp_path):
    def env(*questions, prompt="{question}"):
        rows = [{"id": f"q{number}", "question": each} for number, each in enumerate(questions)]
        return FunctionEnv(data=rows, prompt=prompt, check=lambda row, answer: False)

    run = evaluate(lambda: env("a", "b"), agent=lambda observation, info: "x", reflector=note, out=tmp_path)
    lessons = distill(run, ScriptedModel("When in doubt, think."))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ReflexionWrapper(env("c"), note, lessons=lessons).reset()
    with pytest.warns(ReflexionWarning):
        ReflexionWrapper(env("b", prompt="Say: {question}"), note, lessons=lessons).reset()


@pytest.mark.slow
def test_the_commands(tmp_path, server):
    run_guess(tmp_path / "run")
    server.respond = lambda request: "When asked, say 1."
    command = ["distill", tmp_path / "run", "--model", "openai:m", "--base-url", server.url, "--out", "lessons.md"]
    assert "- When asked, say 1.\n  - from: t" in cli(*command).stdout
    assert "--force" in cli(*command, status=2).stderr
    paid = len(server.requests)
    cli(*command, "--force")
    assert len(server.requests) == paid
    result = cli(
        "run", "tests.toys:GuessEnv", "--agent", "tests.toys:guesser", "--arm", "retry", "--lessons", "lessons.md"
    )
    assert "retry+lessons solved as many of 4 as retry" in result.stdout
    assert "warning: The lessons of retry+lessons came from" in result.stderr
