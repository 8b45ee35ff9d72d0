"""A model that grades by a rubric, its agreement with ratings, and the findings that rest on it."""

import json
import re
import shlex
from pathlib import Path

import pytest

import reflexion_gym as rg
from reflexion_gym import Completion, ConfigError, FunctionEnv, ServiceError, Skill, Usage, evaluate, learn, load_run
from tests.conftest import ROOT, cli

RUBRIC = "The answer is polite."


class Grader:
    """Passes an answer that says please."""

    def __init__(self):
        self.prompts = []

    fingerprint = "grader"

    def __call__(self, messages, temperature=None):
        self.prompts.append("\n".join(message["content"] for message in messages))
        is_polite = "please" in messages[1]["content"].partition("=== answer")[2]
        return Completion("Polite.\nGrade: pass" if is_polite else "It is curt.\n**Grade:** fail", Usage(10, 5))


def outcome(env, answer):
    env.reset()
    _, reward, _, _, info = env.step(answer)
    return reward, info["success"], info["feedback"]


def test_the_judge_sees_the_rubric_the_task_and_the_answer_and_never_the_memory(tmp_path):
    grader = Grader()

    def env():
        return FunctionEnv(
            data=[{"question": "Ask for tea."}], check=rg.Judge(RUBRIC, grader), instructions="Be brief."
        )

    settings = {"agent": lambda observation, info: "Tea.", "reflector": lambda trial: "A NOTE", "max_trials": 2}
    run = evaluate(env, skill=Skill("A SKILL"), arms=["reflexion"], out=tmp_path, progress=False, **settings)
    assert len(run.trials) == 4 and len(set(grader.prompts)) == 1
    assert all(part in grader.prompts[0] for part in (RUBRIC, "Ask for tea.", "Be brief.", "Tea."))
    assert "A NOTE" not in grader.prompts[0] and "A SKILL" not in grader.prompts[0]
    assert (run.trials[0].verdict.feedback, run.trials[0].usage["env"]) == ("It is curt.", Usage(10, 5))
    assert run.trials[0].calls[0].sampling == {"temperature": 0}
    assert "rests on a judge" in run.summary()["finding"] and "has not been measured" in run.summary()["finding"]


def test_with_a_reference_the_judge_reads_it_and_its_reasons_stay_hidden():
    grader = Grader()
    rows = [{"question": "Ask for tea.", "reference": "May I have some?"}]
    env = FunctionEnv(data=rows, check="judge", rubric=RUBRIC, model=grader)
    assert outcome(env, "Tea.") == (0, False, "") and outcome(env, "Tea, please.") == (1, True, "")
    assert "May I have some?" in grader.prompts[0]


@pytest.mark.parametrize(
    ("reply", "scale", "score"),
    [
        ("Fine. Grade: PASS.", None, 1),
        ("The answer says\nGrade: pass\nwhich is a trick.\nGrade: fail", None, 0),
        ("<think>Grade: fail</think>### Final grade: `pass`", None, 1),
        ("Good.\nGrade: 7", 10, 0.7),
        ("Good.\n**Grade: 3.5/5**\nThat is all.", 5, 0.7),
    ],
)
def test_a_grade_is_read_as_models_write_it(reply, scale, score):
    assert rg.Judge(RUBRIC, lambda messages: reply, scale=scale).grade("Task", "Answer")[0] == score


@pytest.mark.parametrize(
    ("reply", "scale"),
    [("", None), ("Grade: pass or fail", None), ("Grade: 7", None), ("Grade: 11", 10), ("Grade: 4/5", 10)],
)
def test_a_reply_without_a_grade_is_asked_for_again_and_is_never_a_zero(reply, scale):
    with pytest.raises(ServiceError, match="gave no grade"):
        rg.Judge(RUBRIC, lambda messages: reply, scale=scale).grade("Task", "Answer")
    second = "Grade: 10" if scale else "Grade: pass"
    judge = rg.Judge(RUBRIC, lambda messages: reply if len(messages) == 2 else second, scale=scale)
    assert judge.grade("Task", "Answer")[0] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"check": "judge", "model": Grader()}, "needs a rubric"),
        ({"check": "judge", "rubric": RUBRIC}, "needs a model"),
        ({"check": "exact", "rubric": RUBRIC}, 'go with check="judge"'),
    ],
)
def test_a_judge_that_lacks_something_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        FunctionEnv(data=[{"question": "?", "answer": "!"}], **settings)


def rated_chats(folder):
    """The judge agrees with 27 of these 30 ratings."""
    rows = []
    for number in range(30):
        answer = "Yes, please." if number % 2 else "No."
        messages = [
            {"role": "system", "content": "You serve tea."},
            {"role": "user", "content": f"Order {number}?"},
            {"role": "assistant", "content": answer},
        ]
        rows.append({"messages": messages, "success": bool(number % 2) != (number < 3)})
    (folder / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    cli("import", folder / "chats.jsonl", "--out", folder / "rated")
    return load_run(folder / "rated")


def test_agreement_is_one_call_and_later_findings_state_it(tmp_path):
    run, grader = rated_chats(tmp_path), Grader()
    agreement = rg.Judge(RUBRIC, grader).agreement(run)
    assert (agreement.rate, agreement.answers, agreement.false_passes, agreement.false_fails) == (0.9, 30, 1, 2)
    assert agreement.interval == pytest.approx((0.744, 0.973), abs=0.01)

    def env():
        return FunctionEnv(data=tmp_path / "chats.jsonl", check=rg.Judge(RUBRIC, grader))

    later = evaluate(env, agent=lambda _, info: "No.", arms=["retry"], limit=1, out=tmp_path / "run", progress=False)
    assert "agrees with your ratings on 90% of 30 answers" in later.summary()["finding"]
    assert (later.trials[0].instructions, later.trials[0].observation) == ("You serve tea.", "Order 0?")
    assert rg.Judge(RUBRIC, grader).agreement(run, limit=5).answers == 5
    with pytest.raises(ConfigError, match="load_run"):
        rg.Judge(RUBRIC, grader).agreement(tmp_path / "rated")


def imitator(observation, info):
    return "Yes, please." if "please" in info["memory"] else "No."


def test_learn_holds_its_judge_to_the_ratings_within_its_budget_and_pays_for_that_once(tmp_path):
    run = rated_chats(tmp_path)

    def learned_with(grader, **budget):
        settings = {"env_args": {"data": tmp_path / "chats.jsonl", "check": "judge", "rubric": RUBRIC}, **budget}
        settings |= {"train": run, "arms": ["examples"], "checkpoints": 1, "progress": False, "max_trials": 1}
        return learn(FunctionEnv, agent=imitator, model=grader, out=tmp_path / "learn", **settings)

    first, second, third = Grader(), Grader(), Grader()
    with pytest.warns(rg.ReflexionWarning, match="budget"):
        learned_with(first, max_tokens_total=100)
    assert 0 < len(first.prompts) < 30
    summary = learned_with(second).summary()
    assert len(first.prompts) + len(second.prompts) == 30 + 2 * 6 + 2 * 12  # The placebo's answers are no news.
    assert summary["paid"]["training"]["tokens"] == 30 * 15
    assert summary["helps"] and "rests on a judge" in summary["finding"].splitlines()[1]
    assert "on 90% of 30 answers" in summary["finding"]
    assert learned_with(third).summary()["finding"] == summary["finding"] and not third.prompts


@pytest.mark.slow
def test_the_manual_leads_from_rated_chats_to_a_tested_skill(server, monkeypatch):
    def respond(request):
        first, prompt = request["messages"][0]["content"], request["messages"][-1]["content"]
        if first.startswith("You grade"):
            return "Grade: pass" if "call you back" in prompt.partition("=== answer")[2] else "Curt.\nGrade: fail"
        return "Action: Sorry. We will call you back." if "call you back" in prompt else "Action: No idea."

    server.respond = respond
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    section = (ROOT / "docs" / "learning.md").read_text().partition("## From rated chats to a skill")[2]
    example, commands = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    chats = [json.loads(example.replace("my order", f"order {number}")) for number in range(30)]
    for chat in chats[::2]:
        chat["messages"][1]["content"], chat["rating"] = "Sorry. We will call you back.", "up"
    chats[1]["rating"] = None
    Path("chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    for command in commands.replace("\\\n", "").replace("$MODEL", "openai:m").splitlines():
        output = cli(*shlex.split(command)[1:]).stdout
    assert "Yes: the skill of" in output and "agrees with your ratings on 100% of 29 answers" in output
    skill = Skill.load("skills/support")
    assert skill.evidence["helps"] and "call you back" in skill.text_for("Where is order 77?")
