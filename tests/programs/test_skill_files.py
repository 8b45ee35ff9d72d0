"""In a workspace, a program gets a skill as the file that it reads by itself, and a control has no such file."""

import os
import stat
import warnings
from pathlib import Path

import gymnasium as gym
import pytest

from reflexion_gym import (
    Arm,
    ConfigError,
    ReflexionWarning,
    ReflexionWrapper,
    RunFolderError,
    ScriptedModel,
    Skill,
    Strategy,
    evaluate,
    learn,
    load_run,
    play,
)
from reflexion_gym.agents import CommandAgent
from reflexion_gym.agents.programs.skill_files import skill_in_place
from reflexion_gym.core.trial_skill import TrialSkill
from reflexion_gym.strategies.skills.pool import ExamplePool
from tests.programs.helpers import FIX, WORKSPACE, calc_row, git, program, write

ADVICE = "To double a number, multiply it by two."
OLD = "An older line of the repository's own advice."
# It looks for the advice wherever a program could come across it, and shows what it was given.
SEARCHER = f"""
    cat; echo; echo FILE: "$(cat AGENTS.md 2>/dev/null)"; echo STATUS: "$(git status --short 2>/dev/null)"
    echo FOUND: $( (grep -Rh . . --exclude-dir=.git; git cat-file --batch-all-objects --batch) 2>/dev/null \
        | grep -ac -e "multiply it" -e "An older line")
    if grep -qs "multiply it" AGENTS.md; then {FIX}; fi
    echo "The agent's own notes." >> AGENTS.md
"""
needs_programs = pytest.mark.usefixtures("bubblewrap")
quietly = pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")


class WithFiles(Strategy):
    scope, uses_model = "none", False

    def __init__(self, files):
        self.files = files

    def recall(self, opening, past):
        return "Run scripts/fix.sh."


def repository_task():
    row = calc_row()
    folder = write("calc", {"AGENTS.md": f"{OLD}\n", "CLAUDE.md": "@AGENTS.md\n", "docs/guide.md": f"{ADVICE}\n"})
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Start")
    return row | {"commit": "HEAD"}


def run_searcher(row, **settings):
    defaults = {"agent": CommandAgent(["sh", "-c", SEARCHER]), "max_trials": 1, "out": "run", "progress": False}
    return evaluate(WORKSPACE, env_args={"data": [row]}, **defaults | settings)


def shown(trial):
    return trial.attachments["program"]


def snapshot(folder):
    def entry(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and (path.read_text(), path.stat().st_mode)

    return {path.relative_to(folder).as_posix(): entry(path) for path in folder.rglob("*")}


def placed(folder, text, skill_file="AGENTS.md", files=None):
    return skill_in_place(folder, TrialSkill(text, files or {}, "", (ADVICE,)), skill_file)


def files_in(folder):
    return {name for name, entry in snapshot(folder).items() if entry}


@needs_programs
@quietly
@pytest.mark.slow
def test_the_skill_is_the_file_and_the_control_can_find_it_nowhere():
    with_it, control = run_searcher(repository_task(), skill=Skill(ADVICE)).trials
    assert (with_it.arm, with_it.success, control.success) == ("skill", True, False)
    assert shown(with_it).startswith(f"Fix double.\nFILE: {ADVICE}\nSTATUS: \n") and ADVICE in with_it.memory
    assert shown(control) == "Fix double.\nFILE: \nSTATUS: \nFOUND: 0"
    assert control.steps[-1].diff == "" and with_it.steps[-1].diff.count("diff --git") == 1


@needs_programs
@quietly
@pytest.mark.slow
def test_an_agent_with_the_envs_shell_finds_the_same_files():
    def agent(observation, info):
        return "submit" if info["step"] else SEARCHER.replace("cat; echo;", "")

    with_it, control = run_searcher(repository_task(), skill=Skill(ADVICE), agent=agent).trials
    assert with_it.success and with_it.steps[-1].diff.count("diff --git") == 1
    assert control.steps[0].observation == "FILE: \nSTATUS: \nFOUND: 0" and control.steps[-1].diff == ""


@needs_programs
@quietly
@pytest.mark.slow
def test_a_run_without_a_skill_keeps_the_repositorys_file_and_cannot_become_a_control():
    row = repository_task()
    (trial,) = run_searcher(row, arms=["retry"]).trials
    assert f"FILE: {OLD}" in shown(trial)
    with pytest.raises(RunFolderError, match=r"could read the AGENTS\.md of calc"):
        run_searcher(row, arms=["retry"], skill=Skill(ADVICE))


@needs_programs
@quietly
@pytest.mark.slow
def test_a_learner_trains_without_the_repositorys_file_just_as_it_is_tested():
    row = repository_task()
    rows = [row | {"id": name, "instruction": f"Do {name}.", "split": name} for name in ("train", "validation", "test")]
    agent, env_args = CommandAgent(["sh", "-c", SEARCHER]), {"data": rows, "task_checks": 0}
    learn(WORKSPACE, env_args=env_args, agent=agent, arms=["history"], max_trials=1, out="learned", progress=False)
    (trial,) = load_run("learned/training-1/learner-history/stretch-1").trials
    assert shown(trial).startswith("Do train.\nFILE: \n")


@needs_programs
@quietly
@pytest.mark.slow
def test_reflections_and_the_attempts_number_stay_in_the_prompt():
    settings = {"arms": ["reflexion", "retry"], "reflector": lambda trial: "Look again.", "max_trials": 2}
    run = run_searcher(calc_row(), skill=Skill("Be brief."), **settings)
    retries = {trial.arm: shown(trial).partition("\nFILE: ") for trial in run.trials if trial.number == 2}
    assert {arm: rest.splitlines()[0] for arm, (_, _, rest) in retries.items()} == {
        "reflexion": "",
        "retry": "",
        "reflexion+skill": "Be brief.",
        "retry+skill": "Be brief.",
    }
    assert "Look again." in retries["reflexion+skill"][0] and "attempt 2" in retries["retry+skill"][0]
    assert not any("Be brief." in prompt for prompt, _, _ in retries.values())
    assert len(run_searcher(calc_row(), skill=Skill("Be brief."), **settings).trials) == 8


@needs_programs
@quietly
@pytest.mark.slow
def test_scripts_come_with_it_and_arms_that_differ_only_in_them_share_no_attempt():
    scripts = {"good": f"#!/bin/sh\n{FIX}", "idle": "#!/bin/sh\n"}
    arms = {name: Arm(strategy=WithFiles({"scripts/fix.sh": text.encode()})) for name, text in scripts.items()}
    good, idle = run_searcher(calc_row(), arms=arms, agent=CommandAgent(["sh", "-c", "scripts/fix.sh"])).trials
    assert (good.success, idle.success) == (True, False) and "fix.sh" not in good.steps[-1].diff


@needs_programs
@quietly
@pytest.mark.parametrize(
    ("skill_file", "expected"),
    [
        ("CLAUDE.md", "Fix double.|CLAUDE.md"),
        (".x/y.md", "Fix double.|.x/y.md"),
        (None, "Hi.\n\nFix double.|AGENTS.md"),
    ],
)
@pytest.mark.slow
def test_another_file_or_the_prompt_may_be_named(skill_file, expected):
    agent = CommandAgent(["sh", "-c", "cat; printf '|'; grep -rlx Hi. --exclude-dir=.git"], skill_file=skill_file)
    env = ReflexionWrapper(gym.make(WORKSPACE, data=[calc_row()]), strategy=Skill("Hi."))
    assert play(env, agent).steps[0].trace == expected


@needs_programs
@quietly
@pytest.mark.slow
def test_examples_arrive_as_they_are_saved_and_not_picked_for_the_task():
    skill = Skill(ADVICE, pools=[ExamplePool([("Fix double.", "An example.", [])], count=1)])
    agent = CommandAgent(["sh", "-c", "cat AGENTS.md; grep -c 'An example' skill.json"])
    trial = play(ReflexionWrapper(gym.make(WORKSPACE, data=[calc_row()]), strategy=skill), agent)
    text, _, count = trial.steps[0].trace.rpartition("\n")
    assert (skill.save("saved") / "SKILL.md").read_text().endswith(f"---\n\n{text}\n")
    assert text.startswith(ADVICE) and "An example" not in text and count == "1" and not trial.steps[0].diff


@needs_programs
@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "warns"), [("open('AGENTS.md').read()", False), ("'x'", True), ("'First line.'", True)]
)
def test_a_program_that_does_not_read_the_whole_file_is_noticed(sent, warns):
    agent = CommandAgent(program(f"ask(json.dumps({sent}))"), model=ScriptedModel("Done."))
    env = ReflexionWrapper(gym.make(WORKSPACE, data=[calc_row()]), strategy=Skill('First line.\nSay "né" last.'))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        play(env, agent)
    assert any("skill_file=None" in str(each.message) for each in caught) == warns


@pytest.mark.parametrize("name", ["/etc/x.md", "../x.md", "", ".git/config", 3])
def test_a_skill_file_must_lie_within_the_workspace(name):
    with pytest.raises(ConfigError, match="skill_file must be a path within"):
        CommandAgent("cat", skill_file=name)


@pytest.mark.parametrize(
    ("files", "links", "left_with_the_skill"),
    [
        ({"AGENTS.md": OLD, "CLAUDE.md": "@AGENTS.md\n"}, {}, {"CLAUDE.md"}),
        ({"AGENTS.md": OLD}, {"CLAUDE.md": "AGENTS.md", "docs/ai.txt": "../AGENTS.md"}, {"CLAUDE.md", "docs/ai.txt"}),
        ({"docs/ai.md": OLD}, {"AGENTS.md": "docs/ai.md", "GEMINI.md": "docs/ai.md"}, set()),
        ({"AGENTS.md": "@./docs/ai.md", "docs/ai.md": OLD}, {}, set()),
        ({"AGENTS.md": OLD, "AGENTS.override.md": "Other.", "CLAUDE.md": "@AGENTS.md\nMore."}, {}, set()),
        (
            {"AGENTS.md": OLD, ".cursor/rules/all.mdc": f"---\nalwaysApply: true\n---\n{OLD}\nIt has drifted."},
            {},
            set(),
        ),
        ({".agents/skills/double/SKILL.md": f"---\nname: double\ndescription: Doubling.\n---\n{ADVICE}"}, {}, set()),
        ({}, {"AGENTS.md": "AGENTS.md", "CLAUDE.md": "../outside.md"}, set()),
    ],
)
def test_all_that_leads_to_the_file_is_taken_out_and_comes_back(files, links, left_with_the_skill):
    others = {"README.md": f"{OLD}\n" + "It is a calculator.\n" * 9, "docs/AGENTS.md": "Only for the docs' pages."}
    folder = write("w", files | others)
    Path("outside.md").write_text(OLD)
    for name, target in links.items():
        (folder / name).symlink_to(target)
    before = snapshot(folder)
    with placed(folder, ""):
        assert files_in(folder) == set(others)
    with placed(folder, ADVICE):
        assert files_in(folder) == {*others, "AGENTS.md", *left_with_the_skill}
        assert (folder / "AGENTS.md").read_text() == f"{ADVICE}\n"
    assert snapshot(folder) == before and Path("outside.md").read_text() == OLD


def test_a_claude_file_that_imports_another_leaves_no_control_that_one():
    folder = write("w", {"CLAUDE.md": "@rules.md", "rules.md": OLD})
    with placed(folder, "", "CLAUDE.md"):
        assert not files_in(folder)


def test_a_tasks_own_file_is_never_replaced_by_a_skills():
    folder = write("w", {"scripts/a.py": "broken"})
    files = {"scripts/a.py": b"the solution", "scripts/b.py": b"#!/bin/sh", "references/c.md": b""}
    with pytest.warns(ReflexionWarning, match="scripts/a.py of its own"), placed(folder, ADVICE, files=files):
        assert (folder / "scripts/a.py").read_text() == "broken" and (
            folder / "scripts/b.py"
        ).stat().st_mode & stat.S_IXUSR
        (folder / "scripts/a.py").write_text("mended")
    assert set(snapshot(folder)) == {"scripts", "scripts/a.py"} and (folder / "scripts/a.py").read_text() == "mended"


def test_taking_the_files_back_follows_no_link_that_the_program_has_left():
    folder = write("w", {"AGENTS.md": OLD, "CLAUDE.md": OLD, ".github/copilot-instructions.md": OLD})
    outside = write("outside", {"fix.sh": "the user's", "copilot-instructions.md": "the user's", "file": "the user's"})
    before = snapshot(outside)
    with placed(folder, ADVICE, files={"scripts/fix.sh": b""}):
        for name, target in {"scripts": outside, ".github": outside, "AGENTS.md": outside / "file"}.items():
            (folder / name).rename(folder.parent / f"moved-{name}")
            (folder / name).symlink_to(target)
        write(folder, {"CLAUDE.md/inner": ""})
        folder.chmod(0)
    assert snapshot(outside) == before
    assert [(folder / name).read_text() for name in ("AGENTS.md", "CLAUDE.md")] == [OLD, OLD]


def test_the_history_of_a_users_own_folder_is_left_alone():
    folder = Path(repository_task()["source"]).resolve()
    head = git(folder, "rev-parse", "HEAD")
    with placed(folder, ADVICE):
        assert git(folder, "rev-parse", "HEAD") == head
    assert git(folder, "status", "--short") == ""
