"""The live client, against a local server that replays Wikipedia's recorded replies, errors and pages."""

import gzip
import itertools
import json
import os
import tempfile
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

import gymnasium as gym
import pytest

from benchmarks.chat_server import Response
from reflexion_gym import ConfigError, ReflexionWarning, ServiceError, evaluate
from reflexion_gym.envs.qa import wiki_site
from tests.evaluation.running.test_ray import keep_ray_local

ENV = "Reflexion-HotPotQA-v0"
GAP_SECONDS = wiki_site._GAP_SECONDS


@pytest.fixture(autouse=True)
def without_gaps(monkeypatch):
    monkeypatch.setattr(wiki_site, "_GAP_SECONDS", 0)


class Replay:
    def __init__(self, folder):
        self.errors = json.loads((folder / "errors.json").read_text())
        self.titles, self.searches, self.pages, self.failures, self.delay = {}, {}, {}, [], 0
        self.seen, self.busy, self.busiest, self.lock = [], 0, 0, threading.Lock()
        for reply in json.loads((folder / "api_responses.json").read_text()).values():
            params, body = reply["params"], reply["body"]
            if "html" in reply["kinds"]:
                (page,) = body["query"]["pages"].values()
                self.pages[page["title"]] = f'<div id="mw-content-text">{page["revisions"][0]["*"]}</div>'
            elif params.get("prop") == "info|pageprops" and "titles" in params:
                self.titles[params["titles"]] = body
            elif "srsearch" in params and "error" not in body:
                self.searches[params["srsearch"]] = body
        for path in folder.glob("html/*.html.gz"):
            title = path.name.removesuffix(".html.gz").replace("_", " ")
            self.pages[title] = gzip.decompress(path.read_bytes())
            self.titles[title] = {"query": {"pages": {"1": {"ns": 0, "title": title}}}}

    def __call__(self, path, headers):
        with self.lock:
            self.seen.append((time.monotonic(), unquote(path), headers["User-Agent"]))
            self.busy += 1
            self.busiest = max(self.busiest, self.busy)
        time.sleep(self.delay)
        with self.lock:
            self.busy -= 1
        if self.failures:
            return self.failures.pop(0)
        url = urlsplit(path)
        if url.path.startswith("/wiki/"):
            title = unquote(url.path.removeprefix("/wiki/")).replace("_", " ")
            return Response(200, self.pages.get(title, f'<div id="mw-content-text"><p>About {title}.</p></div>'))
        params = dict(parse_qsl(url.query, keep_blank_values=True))
        if "titles" in params:
            return Response(200, self.titles.get(params["titles"], self.titles["purpleberry"]))
        return Response(200, self.searches.get(params["srsearch"], self.searches["gobbilygook"]))

    def error(self, name, **headers):
        error = self.errors[name]
        return Response(error["status"], error["text"], tuple((error["headers"] | headers).items()))


@pytest.fixture
def wiki(shared_data, server, monkeypatch):
    monkeypatch.setenv("REFLEXION_GYM_CONTACT", "operator@example.org")
    monkeypatch.setattr(wiki_site, "_PAUSE_SECONDS", 0.01)
    server.browse = replay = Replay(shared_data / "wikipedia")
    replay.url = server.origin
    return replay


def opened(url):
    env = gym.make(ENV, split="sample", source=url, max_steps=99)
    env.reset()
    return env


def search(wiki, query):
    return opened(wiki.url).step(f"Search[{query}]")[0]


@pytest.mark.parametrize(
    ("query", "start"),
    [
        ("Microsoft", "Microsoft: Microsoft Corporation is an American multinational corporation and technology"),
        ("Mozilla", "Mozilla: Mozilla is a free-software community, created in 1998 by members of Netscape."),
        ("Hermitian matrix", "Hermitian matrix: In mathematics, a Hermitian matrix (or self-adjoint matrix) is"),
        ('"Celtuce"', "Celtuce: Celtuce (Lactuca sativa"),
        ("Menlo Park, New Jersey", "Edison, New Jersey: "),
        ("communist Party", "Communist party: "),
        ("chess", "Chess: "),
        ("Bush", "[Bush] can mean several pages. Search for one of: ["),
        ("butteryfly", "Could not find [butteryfly]. Did you mean [butterfly]? Similar titles: [Butterfly's Tongue]."),
        ("hallelulejah", "Could not find [hallelulejah]. Did you mean [hallelujah]?"),
        ("purpleberry", "Could not find [purpleberry]."),
        ("Chess|Area #1 \ud800", "Could not find ["),
    ],
)
def test_recorded_replies(wiki, query, start):
    observation = search(wiki, query)
    assert observation.startswith(start)
    assert "[1]" not in observation
    assert all("operator@example.org" in agent and "reflexion-gym" in agent for _, _, agent in wiki.seen)


def test_pages_are_prose(wiki):
    env = opened(wiki.url)
    assert "[George W. Bush]" in env.step("Search[Bush]")[0]
    env.step("Search[Microsoft]")
    assert "Albuquerque" in env.step("Lookup[albuquerque]")[0]
    for furniture in ("Jump to content", "[edit]", "Retrieved ", "mw-parser-output"):
        assert env.step(f"Lookup[{furniture}]")[0].startswith("No sentence")
    env.step("Search[Hermitian matrix]")
    assert "\\overline" in env.step("Lookup[displaystyle]")[0] + env.step("Lookup[overline]")[0]


def test_the_cache_outlives_the_env_and_mends_itself(wiki, tmp_path):
    first = [search(wiki, query) for query in ("Mozilla", "Bush", "purpleberry")]
    requests = len(wiki.seen)
    assert [search(wiki, query) for query in ("Mozilla", "Bush", "purpleberry")] == first
    assert len(wiki.seen) == requests
    for path in tmp_path.home().rglob("wikipedia/**/*.json"):
        path.write_text("[")
    assert search(wiki, "Mozilla") == first[0]


@pytest.mark.parametrize("name", ["maxlag", "http-429", "cirrussearch-too-busy-error", "ratelimited"])
def test_a_passing_error_is_waited_out(wiki, name):
    wiki.failures = [wiki.error(name, **{"retry-after": "0.2"})]
    assert search(wiki, "Chess").startswith("Chess: ")
    assert wiki.seen[1][0] - wiki.seen[0][0] >= 0.2
    assert "maxlag=5" in wiki.seen[0][1]


@pytest.mark.parametrize("kind", ["http-429", "search-title-disabled", "dropped", "portal", "500", "404"])
def test_a_lasting_failure_is_an_error_and_is_not_cached(wiki, kind):
    others = {
        "dropped": Response(0),
        "portal": Response(200, "<p>Log in</p>"),
        "500": Response(500),
        "404": Response(404),
    }
    wiki.failures = [others.get(kind) or wiki.error(kind)] * 20
    with pytest.raises(ServiceError, match=r"127\.0\.0\.1"):
        search(wiki, "Chess")
    wiki.failures.clear()
    assert search(wiki, "Chess").startswith("Chess: ")


def test_a_refusal_names_the_contact(wiki):
    wiki.failures = [Response(403)]
    with pytest.raises(ConfigError, match="REFLEXION_GYM_CONTACT"):
        search(wiki, "Chess")


def test_wikipedia_itself_is_not_asked_without_a_contact(monkeypatch):
    monkeypatch.delenv("REFLEXION_GYM_OFFLINE")
    monkeypatch.setattr(wiki_site, "get", lambda *args, **kwargs: pytest.fail("A request was made."))
    with pytest.raises(ConfigError, match="Set the variable REFLEXION_GYM_CONTACT"):
        opened("wikipedia").step("Search[Chess]")


@pytest.mark.parametrize("executor", ["threads", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_whole_run_keeps_to_wikimedias_rates(wiki, executor, monkeypatch, tmp_path, tmp_path_factory):
    if executor == "ray":
        pytest.importorskip("ray")
        keep_ray_local(monkeypatch, tmp_path_factory)
    monkeypatch.setattr(wiki_site, "_GAP_SECONDS", GAP_SECONDS)
    wiki.delay, source = 0.05, wiki.url

    def make_env():  # As on a cluster, the workers share no cache.
        os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=tmp_path)
        return gym.make("reflexion_gym:Reflexion-HotPotQA-v0", split="sample", source=source, max_steps=1)

    options = {"arms": ["retry"], "max_trials": 1, "limit": 4, "workers": 3, "executor": executor, "progress": False}
    assert not evaluate(make_env, agent=lambda seen, info: f"Search[page {info['task_id']}]", **options).errors
    times = [seen[0] for seen in wiki.seen]
    assert (len(times), wiki.busiest) == (8, 1)
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 60 / 200


def test_an_outage_is_no_failed_trial(closed_url, tmp_path):
    options = {"env_args": {"split": "sample", "source": closed_url}, "limit": 1, "arms": ["retry"], "progress": False}
    with pytest.warns(ReflexionWarning, match="no connection"):
        run = evaluate(ENV, agent=lambda observation, info: "Search[Chess]", out=tmp_path, **options)
    assert (len(run.trials), len(run.errors)) == (0, 1)
