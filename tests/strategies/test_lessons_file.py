"""Lessons files open as skills."""

import pytest

from reflexion_gym import Arm, DataError, ReflexionWarning, ReflexionWrapper, Skill
from tests.toys import GuessEnv, note, run_guess

FILE = """\
# Lessons (format 1)

- Heat “food” in the {microwave}.
  - from: t1 (fixed)

- Cool it
  first.
  - about: fridge
"""
HEAT, COOL = "- Heat “food” in the {microwave}.", "- Cool it first."


def load(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "lessons.md").write_bytes(text.encode(encoding))
    return Skill.load(path)


def lessons_of(skill):
    (pool,) = skill.pools
    return [(each.text, each.opening, [skill.sources[one] for one in each.origins]) for each in reversed(pool.examples)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FILE, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (FILE.replace("\n", "\r\n").replace("  ", "\t"), "utf-8"),
        (FILE.replace("# Lessons (format 1)", "My notes"), "utf-8"),
        (FILE.replace("- Heat", "1. Heat").replace("- Cool", "# Later\n* Cool").replace("- from", "From"), "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert lessons_of(load(tmp_path, text, encoding)) == [
        (HEAT, HEAT[2:], [("t1", "", True, None)]),
        (COOL, "Cool it first. fridge", []),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE + "Stray\n", "line 9, could be"),
        ("# Lessons (format 1)", "holds no lesson"),
        (FILE.replace("- Heat", "-Heat"), "line 3, could be"),
        (FILE.replace("t 1", "t 2"), "Upgrade"),
    ],
)
def test_unclear_files_are_named(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"lessons\.md.*{message}"):
        load(tmp_path, text)


def test_a_task_is_shown_as_many_of_the_closest_as_the_file_says(tmp_path):
    skill = load(tmp_path, f"<!-- count: 1 -->\n{FILE}")
    assert skill.text_for("Open the fridges") == f"Lessons from other tasks:\n\n{COOL}"
    assert skill.text_for("heating") == skill.text_for("unrelated") == f"Lessons from other tasks:\n\n{HEAT}"


def test_saving_it_as_a_skill_loses_nothing(tmp_path):
    skill = load(tmp_path, f"<!-- count: 1 -->\n{FILE}")
    skill.save(tmp_path / "skill")
    assert (saved := Skill.load(tmp_path / "skill")) == skill and lessons_of(saved) == lessons_of(skill)


def test_an_item_behind_a_hash_is_left_out_whole(tmp_path):
    text = FILE.replace("- Heat", "# - Heat").replace("  first.", "  # dubious\n  first.")
    assert lessons_of(load(tmp_path, text)) == [(COOL, "Cool it first. fridge", [])]


def test_any_other_list_is_shown_whole(tmp_path):
    text = "# Lessons learnt\n\n- One.\n- Two.\n- Three.\n- from: four"
    assert load(tmp_path, text).text_for("Task.") == text


def test_playing_a_lessons_own_task_is_flagged(tmp_path):
    skill = load(tmp_path, FILE)
    env = ReflexionWrapper(GuessEnv(), note, strategy=[skill, "reflexion"])
    assert "{microwave}" in env.reset()[0]
    with pytest.warns(ReflexionWarning, match="learnt on a task"):
        env.reset(options={"task_id": "t1"})
    with pytest.warns(ReflexionWarning):
        run = run_guess(tmp_path / "run", arms={"taught": Arm(skill=tmp_path / "lessons.md"), "retry": Arm()})
    assert "In the arm taught, the skill came from 1 of these very tasks" in str(run.summary())
