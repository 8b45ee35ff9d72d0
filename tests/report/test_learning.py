import re

import pytest

from reflexion_gym import ReflexionWarning
from reflexion_gym.report.learning import learning_view
from tests.conftest import cli
from tests.learning.test_tested_rules import learn_from, plain_env
from tests.learning.world import Fixed, env_of, learn_codes, rows
from tests.report.studies import assert_leads_with
from tests.report.test_studies import title, unfold

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_shows_checkpoints_the_skill_with_its_trials_and_the_test(visit, tmp_path):
    data = [row | {"question": f"{MARKUP} {row['question']}"} for row in rows()]
    arms = {"insights+examples": "insights+examples", "spoiler": Fixed({0: "otter > amber", 24: "otter > wrong"})}
    learned = learn_codes(tmp_path / "learn", env=env_of(0, data=data), arms=arms)
    cli("report", learned.path, "--out", tmp_path / "page.html")
    page = visit()
    assert_leads_with(page, "Yes: the skill of insights+examples helps.")
    assert page.locator(".lead .score .arm").all_text_contents() == ["skill", "no-memory", "placebo"]
    assert (
        "A placebo of the same length" in page.locator(".finding").inner_text() and not page.locator("figure").count()
    )
    assert page.locator(".checkpoints td:last-child").all_inner_texts()[:4] == ["", "", "chosen", ""]
    assert page.locator(".checkpoints .undone").count() == 1
    assert "with added examples" in page.locator(".checkpoints .group + tr").inner_text()

    page.locator(".skill-items a").first.click()
    title(page, f"Training task {learned.skill.sources[learned.skill.items[0].origins[0]].task_id}")
    assert MARKUP in page.inner_text("#story")
    page.get_by_role("button", name="Close").click()
    assert page.locator(".tasks tbody tr").count() == 24

    first = learned.run.trials[0].task_id
    page.locator(".grid tbody button", has=page.get_by_text(first, exact=True)).click()
    example = unfold(page, "The memory that it was given").get_by_role("link").last
    origin = example.inner_text().removeprefix("from training task ")
    assert origin in {row["id"] for row in data if row["split"] == "train"}
    example.click()
    title(page, f"Training task {origin}")
    page.get_by_role("button", name="Back to the test task").click()
    title(page, first)


@pytest.mark.slow
def test_only_the_examples_that_the_agent_did_not_solve_come_from_a_given_solution(tmp_path):
    learned = learn_codes(tmp_path, arms=["examples"])
    examples = learning_view(tmp_path).examples
    from_solutions = [bool(re.search(r"S\d+S$", each["text"])) for each in examples]
    assert len(set(from_solutions)) == 2
    assert [each["links"][0]["solution"] == "from a given solution" for each in examples] == from_solutions
    printed = str(learned.summary())
    assert printed.startswith("Yes: ") and printed.index("trained on") < printed.index("Caution: The learners had")


@pytest.mark.slow
def test_a_better_file_shows_what_each_change_fixed_and_broke(visit, tmp_path):
    learned = learn_from(tmp_path, env=lambda: plain_env(60), model=lambda messages: "Rule: Shout.")
    cli("report", learned.path, "--out", tmp_path / "page.html")
    page = visit()
    assert_leads_with(page, "Yes: the skill of tested-rules is better than your AGENTS.md.")
    changes = [*learned.skill.items, *learned.skill.dropped]
    assert len(changes) > 1 and page.locator(".skill-items pre").all_text_contents() == [each.text for each in changes]
    assert page.locator(".effect").all_text_contents() == [
        f"fixed {each.fixed} broke {each.broke} of {each.tried} tasks" for each in changes
    ]
    assert "-- Always answer in riddles." in page.locator("#skill .removed").all_text_contents()
    assert "so expect less" in page.inner_text("#skill") and not page.locator(".why table").count()


def test_an_unfinished_learn_has_a_report_too(visit, tmp_path):
    with pytest.warns(ReflexionWarning):
        learn_codes(tmp_path / "learn", max_tokens_total=1500)
    cli("report", tmp_path / "learn", "--out", tmp_path / "page.html")
    assert_leads_with(visit(), "This learning is unfinished, so there is no evidence yet.")
