import pytest

from benchmarks.chat_server import Response, error
from reflexion_gym import ConfigError, ReflexionWarning, ReflexionWrapper, ScriptedModel, Skill, reflect_and_retry
from reflexion_gym.strategies import Embeddings, Examples, History, Insights
from reflexion_gym.strategies.duplicate_rules import says_the_same
from tests.learning.world import CODES, learn_codes
from tests.toys import GuessEnv


def memories(strategy, model, outcomes):
    """Plays a task for each outcome: "+" passes at once, "-" never, and "-+" at the second trial."""
    env = ReflexionWrapper(GuessEnv(tasks=100), strategy=strategy, model=model, max_trials=2)
    shown = []
    for number, outcome in enumerate([*outcomes, "+"]):
        for place, sign in enumerate("--" if outcome == "-" else outcome):
            info = env.reset(options={"task_id": f"t{number}"})[1]
            shown += [] if place else [info["memory"]]
            env.step(str(number % 4) if sign == "+" else "9")
    return shown


def test_insights_come_from_contrasts_and_rank_by_support():
    replies = [
        "Rule: Never say nine.",
        "**Rule:** Use small digits only.",
        "Difference: x\nRule: Never say nine!",
        "Hmm.",
    ]
    model = ScriptedModel(replies)
    with pytest.warns(ReflexionWarning, match="could not read"):
        shown = memories(Insights(count=2), model, ["+", "-", "-+", "-+", "-+", "-+"])
    assert len(model.calls) == 4 and shown[2] == ""
    assert (
        "<wrong>\n> 9\nFeedback: SECRET: wrong digit\n</wrong>\n\n<right>\n> 2\n"
        in model.calls[0]["messages"][0]["content"]
    )
    assert shown[4].splitlines()[1:3] == ["- Use small digits only.", "- Never say nine."]
    assert shown[6].splitlines()[1:3] == ["- Never say nine.", "- Use small digits only."]


def test_history_shows_the_latest_trials_within_its_bound():
    shown = memories(History(max_characters=150), None, ["+"] * 9)[-1]
    assert [f"Riddle {number}." in shown for number in (5, 6, 7, 8)] == [False, True, True, True]


def test_the_playbook_reads_several_trials_and_merges_near_duplicates():
    replies = ["ADD: Say the digit.", "ADD: Say the digit alone.", "ADD: say the digit", "ADD: Never wait."]
    model = ScriptedModel(replies)
    assert memories("playbook", model, ["+"] * 4)[-1].split("\n")[1:3] == ["- Say the digit alone.", "- Never wait."]
    assert [f"Riddle {number}." in model.calls[3]["messages"][0]["content"] for number in range(4)] == [
        False,
        True,
        True,
        True,
    ]


def test_the_playbook_drops_a_lesson_that_keeps_company_with_failures():
    model = ScriptedModel(["ADD: Be brief.", *["KEEP"] * 13, "ADD: Always wait.", *["KEEP"] * 50])
    shown = memories("playbook", model, ["+"] * 15 + ["-"] * 12)
    assert "Always wait." in shown[20] and "Always wait." not in shown[-1] and "Be brief." in shown[-1]


def test_embeddings_from_a_server_are_counted_and_paid_for_once(server, tmp_path):
    def vectors(request):
        if len(server.requests) == 2:
            return error(429, "Slow down.")
        data = [
            {"index": n, "embedding": [animal in text for animal in CODES]} for n, text in enumerate(request["input"])
        ]
        return Response(200, {"data": data, "usage": {"prompt_tokens": 1_000_000 * len(data)}})

    server.respond = vectors
    by = Embeddings("openai:e", base_url=server.url, price=(1, 0))
    learned = learn_codes(tmp_path / "learn", arms=[Examples(count=1, by=by)], workers=4)
    texts = [text for number, request in enumerate(server.requests) for text in request["input"] if number != 1]
    assert learned.helps and len(texts) == len(set(texts)) == 60
    paid = learned.summary()["paid"]
    assert (paid["learning"]["tokens"] + paid["test"]["tokens"]) // 1_000_000 == 60
    assert learned.summary()["test"]["added_tokens_per_task"] > 1_000_000

    requests = len(server.requests)
    skill = Skill.load(learned.path / "skill", by=Embeddings("openai:e", base_url=server.url))
    assert "amber" in skill.text_for(texts[next(n for n, text in enumerate(texts) if "otter" in text)])
    assert len(server.requests) == requests and server.url not in (learned.path / "skill" / "skill.json").read_text()


@pytest.mark.slow
def test_real_embeddings_find_a_task_that_shares_no_word(tmp_path):
    pytest.importorskip("sentence_transformers", reason='needs the extra "embeddings"')
    strategy = Examples(count=1, by="hf:sentence-transformers/all-MiniLM-L6-v2")
    for task in ("My card was stolen.", "Which river is longest?", "Bake a cake.", "Someone robbed me of my wallet"):
        result = reflect_and_retry(
            task, str.strip, evaluator=lambda trial: True, strategy=strategy, store=tmp_path / "store"
        )
    assert result.answer.split("\n")[2] == "My card was stolen."


def test_a_measure_that_cannot_work_is_refused():
    with pytest.raises(ConfigError, match="openai:NAME or hf:NAME"):
        Examples(by="bm25")
    with pytest.raises(ConfigError, match="one list of numbers for each text"):
        Embeddings(lambda texts: [1.0])(["a", "b"])


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("Write state names in lower case.", "Always write the state name in lower case!", True),
        ("Use LIMIT for superlatives.", "Use LIMIT 1 for superlatives.", True),
        ("Write state names in lower case.", "Write state names in upper case.", False),
        ("Use the column state_name.", "Use the column river_name.", False),
        ("Use LIMIT for superlatives.", "Do not use LIMIT for superlatives.", False),
        ("Use area instead of density.", "Use density instead of area.", False),
        ("Major means population > 150000.", "Major means population < 150000.", False),
    ],
)
def test_rules_are_merged_only_if_they_say_the_same(one, other, is_same):
    assert says_the_same(one, other) == says_the_same(other, one) == is_same
