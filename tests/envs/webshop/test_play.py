import random
import re

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.chat_server import Response
from reflexion_gym import ConfigError, LLMReflector, Model, ReflexionWrapper, ServiceError
from reflexion_gym.agents import ReActAgent
from reflexion_gym.plumbing.files.rows import read_rows
from tests.envs.webshop.upstream import Upstream
from tests.toys import play

ENV = "Reflexion-WebShop-v0"
WIN = ["search[steel water bottle]", "click[RG00000001]", "click[teal]", "click[750 ml]", "click[Buy Now]"]


def bottle_shop(**options):
    env = gym.make(ENV, split="sample", **options)
    task_id = next(each for each in env.unwrapped.task_ids if "750 ml" in env.reset(options={"task_id": each})[0])
    env.reset(options={"task_id": task_id})
    return env


def test_a_purchase_is_graded_and_only_confirmed():
    won = play(bottle_shop(), *WIN)
    assert (won[:3], won[4]["success"]) == (("Thank you for your purchase.", 1, True), True)
    for actions, reward, kinds in [
        ([*WIN[:3], "click[black]", *WIN[3:]], 0.8, ["option"]),
        (["search[vacuum]", "click[RG00000003]", *WIN[2:]], 0.6, ["attribute", "price"]),
        (["search[leash]", "click[RG00000037]", WIN[-1]], 0, ["type", "attribute", "option"]),
    ]:
        observation, score, _, _, info = play(bottle_shop(), *actions)
        assert (observation, score, info["success"]) == (won[0], pytest.approx(reward), False)
        assert re.findall("type|attribute|option|price", info["feedback"]) == kinds
        assert not re.search("RG0|Tarnwell|teal", info["feedback"])


def test_moving_about():
    env = bottle_shop(max_steps=99)
    start = env.step("click[nothing]")[0]
    results = env.step(WIN[0])[0]
    assert start.startswith("\nWebShop \nInstruction:  \ni need")
    assert {env.step(action)[0] for action in (WIN[0], "click[Next >]", "click[< Prev]", "buy", "")} == {
        "Invalid action!"
    }
    assert play(env, WIN[1], WIN[2])[0] == "You have clicked teal."
    assert env.step("click[Features]")[0] == "\n[Back to Search] \n[< Prev] \n Leak proof \n Stainless steel "
    assert "color [[teal]][black]" in play(env, "think[hmm]", "click[< Prev]")[0]
    assert env.step("click[< Prev]")[0] == results
    assert "[[" not in env.step(WIN[1])[0]
    assert env.step("click[Back to Search]")[0] == start


def test_fifteen_steps():
    env = bottle_shop()
    assert [env.step("think[a]")[3] for _ in range(15)] == [False] * 14 + [True]


@pytest.mark.parametrize(
    "reply", ["Action: think: pick a size, then click[Buy Now]", "Thought: pick a size before I click[Buy Now]."]
)
def test_a_thought_buys_nothing(reply):
    assert not play(bottle_shop(), *WIN[:2], reply)[2]


@pytest.mark.parametrize("reply", ["Action: click on [Buy Now]", "Action: [Buy Now]", "click Buy Now"])
def test_ways_to_click(reply):
    assert play(bottle_shop(), *WIN[:-1], reply)[1] == 1


def test_wording_is_mended_unless_strict():
    loose = ["Thought: go.\nAction: Search[steel water bottle]", "click[rg00000001]", 'Click["Teal"]', "click[750ml]"]
    assert play(bottle_shop(), *loose, "**Action:** click [buy now].")[1] == 1
    assert play(bottle_shop(strict=True), WIN[0], "click[rg00000001]")[0] == "Invalid action!"


@pytest.mark.parametrize("size", [4, 7, 10])
def test_paging_shows_every_result_once(shared_data, size):
    env = gym.make(ENV, data=shared_data / "webshop", results_per_page=size, max_steps=99)
    env.reset()
    pages = [env.step("search[black]")]
    while "click[Next >]" in pages[-1][4]["admissible_commands"]:
        pages.append(env.step("click[Next >]"))
    catalogue = env.unwrapped._catalogue
    shown = [asin for page in pages for asin in re.findall(r"\n\[(\w{10})\] ", page[0])]
    assert shown == [catalogue.product(number).asin for number in catalogue.search("black")]
    assert (len(shown), env.step("click[< Prev]")[0]) == (50, pages[-2][0])


def test_any_text_gets_an_observation():
    env = bottle_shop()

    @given(st.integers(0, 3), st.sampled_from(["", "search[", "click["]), st.text())
    def check(depth, start, text):
        env.reset(seed=0)
        assert play(env, *WIN[:depth], start + text)[0]

    check()


LISTING = r"(\n\[\w{10}\] \n.+ \n\$[\d.]+( to \$[\d.]+)? )"
RESULTS = r"\n\[Back to Search\] \nPage 1 \(Total results: \d+\) \n\[Next >\] " + LISTING * 3
ITEM = (
    r"\n\[Back to Search\] \n\[< Prev\] (\n.+? (\[.+\]))*\n.+ \nPrice: \$[\d.]+( to \$[\d.]+)? \nRating: N\.A\. "
    r"\n\[Description\] \n\[Features\] \n\[Reviews\] \n\[Buy Now\] "
)


def test_recorded_actions_parse_and_pages_have_the_recorded_form(shared_data):
    env = gym.make(ENV, data=shared_data / "webshop", max_steps=99)
    episodes = list(read_rows(shared_data / "webshop" / "react_trajectories.jsonl.gz"))
    compared = 0
    for number, episode in enumerate(episodes):
        opening, info = env.reset(seed=number)
        recorded = episode["steps"][0]["observation"].replace("Webshop", "WebShop")
        assert opening == recorded.replace(episode["instruction"], env.unwrapped._browser._shop.instruction)
        for step in episode["steps"][1:]:
            action = step["action"]
            if re.fullmatch(ITEM, step["observation"]) and (listed := info["admissible_commands"][-1]).startswith(
                "click[B0"
            ):
                assert env.unwrapped.parse(action) == action
                action = listed  # The recorded product is not in the small catalogue.
            observation, _, terminated, _, info = env.step(action)
            if re.fullmatch(r"(search|think)\[[^][\n]*\S\]", action):
                assert info["command"] == action
            assert (observation == "OK.") == action.startswith("think[")
            for form, sign in ((RESULTS, "Total results: 50"), (ITEM, "Rating: N.A.")):
                if sign in observation and re.fullmatch(form, step["observation"]):
                    assert re.fullmatch(form, observation), observation
                    compared += 1
            if terminated:
                env.reset()
    assert (len(episodes), compared > 800) == (500, True)


@pytest.mark.parametrize("size", [3, 7])
def test_a_server_gives_the_same_text_and_scores(shared_data, server, size):
    embedded = gym.make(ENV, data=shared_data / "webshop", goals="human", results_per_page=size)
    server.browse = Upstream(embedded)
    remote = gym.make(ENV, server=server.origin, results_per_page=size)
    assert remote.unwrapped.task_ids == embedded.unwrapped.task_ids
    awkward = ["[red] 1/2 #4 & 100%? 'men's\" shirt", "..", "<r>", "café \\ table", "qqqq"]
    rng, purchases = random.Random(0), 0
    for seed in range(26):
        ours, theirs = embedded.reset(seed=seed), remote.reset(seed=seed)
        action = f"search[{awkward[seed % 5]}]" if seed >= 13 else ours[1]["admissible_commands"][0]
        while ours == theirs and not (len(ours) == 5 and any(ours[2:4])):
            ours, theirs = embedded.step(action), remote.step(action)
            action = rng.choice(ours[4]["admissible_commands"][1:] or ours[4]["admissible_commands"] or [""])
        assert ours == theirs
        purchases += ours[2]
    assert purchases > 5


def test_options_with_awkward_characters_reach_the_server(shared_data, server):
    server.browse = upstream = Upstream(gym.make(ENV, data=shared_data / "webshop", goals="human"))
    remote = gym.make(ENV, server=server.origin)
    for mark in "#'\"|&":
        product, value = next(
            (each, value)
            for each in upstream.products.values()
            for values in each.options.values()
            for value in values
            if mark in value
        )
        remote.reset(seed=0)
        assert play(remote, f"search[{product.title}]", f"click[{product.asin}]", f"click[{value}]", "click[Buy Now]")[
            2
        ]
        assert server.visits[-1][0].count("%") > 4


@pytest.mark.parametrize(
    ("answer", "message"),
    [(Response(500), "HTTP 500"), (Response(200, "Hi"), "not in WebShop's form"), (Response(0), "no connection")],
)
def test_a_failing_server_is_an_error(server, answer, message):
    server.browse = lambda path, headers: answer
    with pytest.raises(ServiceError, match=message):
        gym.make(ENV, server=server.origin).reset()


@pytest.mark.parametrize(
    "options", [{"results_per_page": 11}, {"server": "localhost"}, {"nouns": "nltk"}, {"goals": "x"}]
)
def test_bad_arguments(options):
    with pytest.raises(ConfigError):
        gym.make(ENV, split="sample", **options)


def test_the_actor_reads_the_reflection(server):
    server.respond = lambda request: "Click teal first." if len(request["messages"]) == 1 else "Action: think[a]"
    model = Model("openai:any", base_url=server.url)
    env, agent = ReflexionWrapper(gym.make(ENV, split="sample", max_steps=1), LLMReflector(model)), ReActAgent(model)
    for _ in range(2):
        env.step(agent(*env.reset()))
    first, reflection, second = (request["messages"][-1]["content"] for request in server.requests)
    assert "web shop" in reflection
    assert ("Click teal first." in first, "Click teal first." in second) == (False, True)
