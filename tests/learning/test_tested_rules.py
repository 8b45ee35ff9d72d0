import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import rule_races
from reflexion_gym import (
    Completion,
    ContextOverflowError,
    FunctionEnv,
    ReflexionWarning,
    RunFolderError,
    Skill,
    Usage,
    learn,
)
from reflexion_gym.evaluation.setting_types import validated
from reflexion_gym.learning.dry_run import plan_of_learning
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.strategies import TestedRules
from reflexion_gym.strategies.rules.parts import parts_of, text_without
from reflexion_gym.strategies.rules.writer import rules_in
from tests.learning.world import CODES, Spy, env_of, learn_codes, rows

FILE = """\
---
owner: tools
---

# House rules

Read this before you start.

## Style

- Keep lines short.
- Always answer in riddles.
- Sign with a flourish.

## History

The project began in a shed.
It has since moved twice.

```sh
# no heading
make tea
```

## Thanks

Say thank you.
"""


class Reader:
    """Solves even tasks if it is told to sign. Riddles spoil two tasks in three, and shouting solves the odd ones."""

    uses_model = False

    def __call__(self, observation, info):
        number, memory = int(info["task_id"]), info["memory"]
        if "riddles" in memory and number % 3:
            return "wrong"
        return "right" if ("flourish" if number % 2 == 0 else "Shout") in memory else "wrong"


def plain_env(count=100):
    data = [{"id": str(number), "question": f"Water the fern number {number}."} for number in range(count)]
    return FunctionEnv(data=data, check=lambda row, answer: answer == "right", instructions="Tend the garden. Be kind.")


def learn_from(folder, text=FILE, env=plain_env, **settings):
    (folder / "AGENTS.md").write_text(text, encoding="utf-8")
    settings = {"agent": Reader(), "progress": False, "workers": 1} | settings
    return learn(env, skill=folder / "AGENTS.md", out=folder / "out", **settings)


@pytest.mark.slow
def test_races_keep_the_helpful_rules_with_a_third_of_the_tries():
    mean = rule_races.mean_of_runs(tasks=200, noise=0.3, runs=40)
    assert mean.both_helpful >= 0.8 and mean.any_harmful <= 0.05 and mean.idle <= 1 and mean.share_of_tries <= 1 / 3


@pytest.mark.slow
def test_only_rules_that_work_are_kept_and_each_has_its_counts_and_origins(tmp_path):
    model = Spy()
    learned = learn_codes(tmp_path, model, env=env_of(120), arms=["tested-rules"])
    assert learned.helps and {item.text for item in learned.skill.items} == {f"{a} > {c}" for a, c in CODES.items()}
    assert "is all text" in learned.summary()["finding"]
    trained = {row["id"] for row in rows(120) if row["split"] == "train"}
    for item in Skill.load(tmp_path / "skill").items:
        assert item.fixed > item.broke and item.fixed < item.tried < len(trained)
        assert {learned.skill.sources[origin].task_id for origin in item.origins} <= trained
        assert f"fixed {item.fixed} and broke {item.broke} of {item.tried}): {item.text}" in str(learned.summary())

    requests = [prompt for prompt in model.prompts if "propose rules" in prompt]
    assert any(prompt.count("<failure>") > 1 for prompt in requests)
    assert all("Think of pen" in prompt.partition("<rejected>")[2] for prompt in requests if "<known>" in prompt)
    assert any("<known>" in prompt for prompt in requests)
    for prompt in model.prompts:  # A rule never meets the task that it came from.
        if "Reason step" in prompt and "propose rules" not in prompt:
            *of_rules, of_task = re.findall(r"P\d+P", prompt)
            assert of_task not in of_rules


@pytest.mark.slow
def test_a_rule_is_not_judged_on_its_own_group_and_a_group_counts_once(tmp_path):
    data = [{"id": str(n), "question": f"Page {n} of book B{n // 4}B.", "book": n // 4} for n in range(100)]

    def writer(messages):
        return "\n".join(f"Rule: Trust {book}." for book in re.findall(r"book (B\d+B)", messages[0]["content"]))

    def agent(observation, info):
        return "right" if observation.split()[-1] in info["memory"] else "wrong"

    learned = learn(
        lambda: FunctionEnv(data=data, check=lambda row, answer: answer == "right", group="book"),
        agent=agent,
        model=writer,
        arms=[TestedRules(rounds=1)],
        out=tmp_path,
        progress=False,
    )
    assert learned.skill.is_empty
    assert any("tested-rules learnt nothing, because no rule clearly" in note for note in learned.summary()["notes"])


@pytest.mark.slow
def test_scores_decide_and_a_rule_that_breaks_more_than_it_fixes_or_crashes_the_agent_loses(tmp_path):
    def agent(observation, info):
        memory, number = info["memory"], int(info["task_id"])
        if "Panic" in memory:
            raise RuntimeError("Oh no")
        score = 0.2 if number % 4 == 0 else 1.0
        if "Gamble" in memory:
            score = 1.0 if number % 4 == 0 else 0.5
        return str(min(1.0, score + 0.3 * ("Polish" in memory)))

    data = [{"id": str(number), "question": f"Task {number}."} for number in range(100)]
    prompts = {"agent": [], "writer": []}

    def strong(messages):
        prompts["writer"].append(messages[0]["content"])
        return "Rule: Gamble.\nRule: Panic.\nRule: Polish."

    learned = learn(
        lambda: FunctionEnv(data=data, check=lambda row, answer: float(answer)),
        agent=agent,
        model=lambda messages: prompts["agent"].append(messages),
        models={"reflector": strong},
        arms=["tested-rules"],
        out=tmp_path,
        progress=False,
    )
    assert [item.text for item in learned.skill.items] == ["Polish."] and not prompts["agent"]
    assert any("<success>" in prompt for prompt in prompts["writer"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "reply", "reason"),
    [("right", "Rule: Hum.", "failed on no training task"), ("wrong", "I cannot say.", "no rule that could be read")],
)
def test_a_learner_that_learnt_nothing_says_why(answer, reply, reason, tmp_path):
    settings = {"agent": lambda observation, info: answer, "model": lambda messages: reply, "progress": False}
    notes = learn(lambda: plain_env(15), checkpoints=1, out=tmp_path, **settings).summary()["notes"]
    reasons = dict(note.split(" learnt nothing, because ") for note in notes if "learnt nothing, because" in note)
    assert reason in reasons["tested-rules"]
    assert ("failed on no" if answer == "right" else "none has a solution") in reasons["insights"]


@pytest.mark.slow
def test_a_request_that_is_too_long_for_the_writer_is_shortened(tmp_path):
    def writer(messages):
        if len(messages[0]["content"]) > 5000:
            raise ContextOverflowError("Too long.")
        return Completion("Rule: Shout.", Usage(1, 1))

    def agent(observation, info):
        return "right" if "Shout" in info["memory"] else "wrong " * 3000

    settings = {"agent": agent, "model": writer, "arms": ["tested-rules"], "progress": False}
    assert learn(lambda: plain_env(30), out=tmp_path, **settings).helps


@pytest.mark.slow
def test_a_harmful_line_goes_a_helpful_one_stays_and_a_rule_is_added(tmp_path):
    learned = learn_from(tmp_path, model=lambda messages: "Rule: Shout.\nRule: Whisper.")
    better = "# House rules\n\n## Style\n\n- Keep lines short.\n- Sign with a flourish.\n\n## Further rules\n\n- Shout."
    assert learned.helps and learned.skill.text == better and learned.summary()["learners"] == ["tested-rules"]
    assert set(learned.run.summary()["arms"]) == {"skill", "original", "placebo"}
    assert learned.summary()["finding"].startswith("Yes: the skill of tested-rules is better than your AGENTS.md.")
    harmful, *idle = learned.skill.dropped
    assert harmful[:2] == ("- Always answer in riddles.", "harmful") and harmful.fixed > 0 == harmful.broke
    assert {each.reason for each in idle} == {"idle"} and any(
        "shed" in each.text and "tea" in each.text for each in idle
    )

    saved = learned.skill.save(tmp_path / "better")
    assert (tmp_path / "AGENTS.md").read_text() == FILE and Skill.load(saved).evidence["helps"]
    assert (saved / "AGENTS.md").read_text() == f"---\nowner: tools\n---\n\n{better}\n"
    subprocess.run(["git", "apply", saved / "changes.diff"], cwd=tmp_path, check=True)
    assert (tmp_path / "AGENTS.md").read_text() == (saved / "AGENTS.md").read_text()
    with pytest.raises(RunFolderError, match="skill: a text with the hash"):
        learn_from(tmp_path, "Another text.", model=lambda messages: "Rule: Shout.\nRule: Whisper.")


@pytest.mark.slow
def test_a_harmful_line_is_found_in_a_long_file(tmp_path):
    lines = [f"- Remark number {number}." for number in range(70)]
    lines[40:42] = ["- Always answer in riddles.", "- Sign with a flourish."]
    lines[10] = "- Shout."
    learned = learn_from(tmp_path, "\n".join(lines), env=lambda: plain_env(60))
    assert learned.helps and learned.skill.dropped[0][:2] == ("- Always answer in riddles.", "harmful")
    assert "Shout" in learned.skill.text and "flourish" in learned.skill.text


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "is_shown"), [(250, True), (40, False)])
def test_as_good_and_shorter_is_a_finding_only_if_the_test_can_show_it(tasks, is_shown, tmp_path):
    learned = learn_from(tmp_path, FILE.replace("- Always answer in riddles.\n", ""), env=lambda: plain_env(tasks))
    assert "flourish" in learned.skill.text and "shed" not in learned.skill.text
    assert not learned.helps and learned.as_good_and_shorter == is_shown
    assert learned.summary()["finding"].startswith(
        "As good, and 70% shorter" if is_shown else "No: the test does not show"
    )


@pytest.mark.slow
def test_a_file_stays_whole_where_nothing_is_solved_and_may_go_whole_where_it_only_harms(tmp_path):
    kept = learn_from(tmp_path, env=lambda: plain_env(20), agent=lambda observation, info: "wrong")
    assert not kept.skill.diff and "so it stays as it is" in kept.summary()["finding"]
    (other := tmp_path / "other").mkdir()
    emptied = learn_from(other, "Doze.", agent=lambda observation, info: "wrong" if info["memory"] else "right")
    assert emptied.helps and emptied.skill.is_empty and "-Doze." in emptied.skill.diff


@pytest.mark.slow
def test_other_learners_begin_with_the_file_and_its_placebo_keeps_it(tmp_path):
    (tmp_path / "AGENTS.md").write_text("otter > amber")
    learned = learn_codes(tmp_path / "out", skill=tmp_path / "AGENTS.md")
    assert learned.helps and learned.skill.text.startswith("otter > amber\n\nRules that you learnt")
    told = {trial.arm: trial.memory for trial in learned.run.trials}
    assert told["placebo"].startswith(told["original"]) and abs(len(told["placebo"]) - len(told["skill"])) < 15


@pytest.mark.slow
def test_the_command_saves_the_better_file_under_a_name_from_the_tasks(tmp_path):
    (tmp_path / "AGENTS.md").write_text(FILE)
    here = "tests.learning.test_tested_rules"
    arguments = ["learn", f"{here}:plain_env", "--agent", f"{here}:Reader", "--skill", tmp_path / "AGENTS.md"]
    arguments += ["--out", tmp_path / "out", "--save", tmp_path / "{name}"]
    done = subprocess.run([sys.executable, "-m", "reflexion_gym", *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "Dropped as harmful (fixed" in done.stdout, done.stderr
    assert "riddles" not in (tmp_path / "water-fern-number" / "AGENTS.md").read_text()
    assert "Tend the garden." in (tmp_path / "water-fern-number" / "SKILL.md").read_text()


@pytest.mark.parametrize(
    ("reply", "rules"),
    [
        ("Faults: x\nRule: One.\nRule: Two.", ["One.", "Two."]),
        (
            "**Rule 1:** One.\nExample: `a  b`\n\n2. **Rule:** Use **two**.\n\nBye",
            ["One. Example: `a b`", "Use **two**."],
        ),
        ("Faults:\n- a fault\n\n**Rules:**\n1. One.\n2. Two.", ["One.", "Two."]),
        ("Rule:\n- One.\n\nRule 2:\n- Two.", ["One.", "Two."]),
        ("Faults:\n- a fault, and no rule", []),
    ],
)
def test_rules_are_read_as_models_write_them(reply, rules):
    assert rules_in(reply) == rules


LINES = [
    "# A",
    "## B",
    "",
    "Text.",
    "more",
    "- item",
    "  - inner",
    "1. one",
    "```",
    "| a |",
    "|---|",
    "> q",
    "===",
    "\x0c",
]


@given(st.lists(st.sampled_from(LINES), max_size=14), st.sets(st.integers(0, 13)))
def test_the_parts_of_a_file_are_its_own_lines_in_their_order(lines, dropped):
    text = "\n".join(lines).strip()
    parts = parts_of(text)
    assert "".join(part.text for part in parts) == text == text_without(parts, ())
    rest = iter(line.strip() for line in lines)
    assert all(line.strip() in rest for line in text_without(parts, dropped).split("\n") if line.strip())


@pytest.mark.slow
def test_a_budget_stops_a_race_and_a_dry_run_forecasts_its_cost(tmp_path):
    settings = {"arms": [TestedRules(rounds=1)], "env": env_of(100)}
    learn_codes(tmp_path / "pilot", limit=10, **settings)
    spec = validated(LearnSpec, {"model": Spy(), "out": tmp_path / "whole"} | settings)
    plan = plan_of_learning(spec, tmp_path / "pilot")
    first, second = Spy(), Spy()
    with pytest.warns(ReflexionWarning, match="budget is spent"):
        assert not learn_codes(tmp_path / "whole", first, max_tokens_total=15_000, **settings).summary()["finished"]
    paid = learn_codes(tmp_path / "whole", second, **settings).summary()["paid"]
    assert any("these rules" in prompt for prompt in first.prompts) and not set(first.prompts) & set(second.prompts)
    assert (
        plan["projection"]["tokens"][1]
        < paid["learning"]["tokens"] + paid["test"]["tokens"]
        < plan["projection"]["tokens"][2]
    )
    assert re.match(r"tested-rules makes about 2\d\d attempts", plan["cautions"][0])
