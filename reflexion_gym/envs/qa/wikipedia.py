"""Search on the live Wikipedia, with a cache on disk."""

from __future__ import annotations

import contextlib
import hashlib
import html
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from reflexion_gym.core.errors import ServiceError
from reflexion_gym.core.secrets import server_of
from reflexion_gym.envs.qa import wiki_html
from reflexion_gym.envs.qa.pages import SIMILAR_TITLES, Hit, Page, split_sentences
from reflexion_gym.envs.qa.wiki_site import WikiSite
from reflexion_gym.plumbing.files.locations import cache_folder
from reflexion_gym.plumbing.files.writing import replacing
from reflexion_gym.plumbing.net.retries import TryAgain, retry_after

ENGLISH = "https://en.wikipedia.org"
_LONGEST_QUERY = 250
_MEANINGS = 15
_CACHE_LAYOUT = "v1"
_NOT_IN_TITLES = re.compile(r"[#<>\[\]|{}]")
_SEARCH_SYNTAX = re.compile(r"[:\"/\\*?~!()]|\b(?:AND|OR|NOT)\b|(?<!\w)-|[#<>\[\]|{}&]")
_PASSING_ERRORS = re.compile(r"maxlag|ratelimited|readonly|too-busy|backend-error|internal_api_error")


class Wikipedia:
    def __init__(self, site: str = ENGLISH) -> None:
        self._site = site.rstrip("/")
        self._folder = (
            cache_folder()
            / "wikipedia"
            / _CACHE_LAYOUT
            / re.sub(r"\W", "_", server_of(site) + urlsplit(self._site).path)
        )
        self._requests = WikiSite(self._site, self._folder)

    def search(self, query: str) -> Hit:
        printable = "".join(each if each.isprintable() else " " for each in html.unescape(query[:_LONGEST_QUERY]))
        query = " ".join(printable.split())
        if len(query) > 2 and query[0] in '"\u201c' and query[-1] in '"\u201d':
            query = query[1:-1]
        return self._cached(f"search {query}", lambda: self._open(query) or self._similar(query))

    def _open(self, title: str) -> Hit | None:
        if not title.strip() or _NOT_IN_TITLES.search(title):
            return None
        found = self._query(prop="info|pageprops", inprop="url", ppprop="disambiguation", redirects="", titles=title)
        page: dict[str, Any] = next(iter(found.get("pages", {}).values()), {})
        if page.get("ns") != 0 or "missing" in page or "invalid" in page:
            return None
        return self._cached(f"page {page['title']}", lambda: self._read(page["title"], page.get("pageprops", {})))

    def _read(self, title: str, properties: dict[str, str]) -> Hit:
        def article(response: requests.Response) -> bytes:
            if not wiki_html.is_article(response.content):
                raise TryAgain("the answer is not a wiki page")
            return response.content

        page = self._requests.get("/wiki/" + quote(title.replace(" ", "_"), safe="/:,()'!"), {}, article)
        if "disambiguation" in properties and (meanings := wiki_html.meanings(page)):
            return Hit(similar=tuple(meanings[:_MEANINGS]), ambiguous=True)
        return Hit(Page(title, split_sentences(wiki_html.paragraphs(page))))

    def _similar(self, query: str) -> Hit:
        words = " ".join(_SEARCH_SYNTAX.sub(" ", query).split())
        if not words:
            return Hit()
        found = self._query(list="search", srsearch=words, srinfo="suggestion", srprop="", srlimit=str(SIMILAR_TITLES))
        titles = [result["title"] for result in found["search"]][:SIMILAR_TITLES]
        for title in titles:
            if title.casefold() == query.casefold() and (hit := self._open(title)):
                return hit
        # The suggestion is offered and never followed: the site turns "arya" into "area".
        return Hit(None, tuple(titles), found.get("searchinfo", {}).get("suggestion", ""))

    def _query(self, **parameters: str) -> dict[str, Any]:
        def content(response: requests.Response) -> dict[str, Any]:
            try:
                body = response.json()
                error = body.get("error")
                code = error and str(error["code"])
                if not code:
                    return dict(body["query"])
            except (ValueError, LookupError, TypeError, AttributeError):
                raise TryAgain("the answer is not the API's") from None
            if _PASSING_ERRORS.search(code):
                raise TryAgain(code, retry_after(response.headers), overloaded=True)
            raise ServiceError(f"{server_of(self._site)} refused a request: {code}, {error.get('info')!s:.200}")

        return self._requests.get(
            "/w/api.php", {"action": "query", "format": "json", "maxlag": "5", **parameters}, content
        )

    def _cached(self, key: str, fetch: Callable[[], Hit]) -> Hit:
        path = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        with contextlib.suppress(OSError, ValueError, TypeError):
            return _stored_hit(path)
        hit = fetch()
        with contextlib.suppress(OSError), replacing(path) as file:
            json.dump(hit, file)
        return hit


def _stored_hit(path: Path) -> Hit:
    page, similar, *rest = json.loads(path.read_bytes())
    return Hit(page and Page(*page), tuple(similar), *rest)
