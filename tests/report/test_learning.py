import pytest

from reflexion_gym import ReflexionWarning
from tests.conftest import cli
from tests.learning.world import Fixed, env_of, learn_codes, rows

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_shows_checkpoints_the_skill_with_its_trials_and_the_test(visit, tmp_path):
    data = [row | {"question": f"{MARKUP} {row['question']}"} for row in rows()]
    arms = {"insights+examples": "insights+examples", "spoiler": Fixed({0: "otter > amber", 24: "otter > wrong"})}
    learned = learn_codes(tmp_path / "learn", env=env_of(0, data=data), arms=arms)
    cli("report", learned.path, "--out", tmp_path / "page.html")
    page = visit()
    assert page.locator(".learning .finding").inner_text().split() == learned.summary()["finding"].split()
    assert page.locator(".checkpoints td:last-child").all_inner_texts()[:4] == ["", "kept", "chosen", "kept"]
    assert page.locator(".checkpoints .undone").count() == 1

    assert page.locator(".origin:visible").count() == 0
    page.locator(".skill-items a").first.click()
    task_id = learned.skill.sources[learned.skill.items[0].origins[0]].task_id
    origin = page.locator(".origin:visible").inner_text()
    assert f"Training task {task_id}" in origin and MARKUP in origin
    assert page.locator(".tasks tbody tr").count() == 24


def test_an_unfinished_learn_has_a_report_too(visit, tmp_path):
    with pytest.warns(ReflexionWarning):
        learn_codes(tmp_path / "learn", max_tokens_total=1500)
    cli("report", tmp_path / "learn", "--out", tmp_path / "page.html")
    assert "no evidence yet" in visit().locator(".finding").inner_text()
