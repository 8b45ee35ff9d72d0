"""Requests to a wiki, within Wikimedia's rules for robots: a contact, one at a time, and pauses between them."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import requests

from reflexion_gym.core.call_context import current_context
from reflexion_gym.core.errors import ConfigError, ServiceError
from reflexion_gym.core.secrets import server_of
from reflexion_gym.plumbing.files.locks import InUse, kernel_lock
from reflexion_gym.plumbing.net.download import is_offline
from reflexion_gym.plumbing.net.retries import TryAgain
from reflexion_gym.plumbing.net.web import LONGEST_WAIT_SECONDS, get, with_retries

Result = TypeVar("Result")

CONTACT_VARIABLE = "REFLEXION_GYM_CONTACT"
_GAP_SECONDS = 0.3  # Wikimedia allows 200 requests a minute.
_TRIES = 6
_PAUSE_SECONDS = 5.0  # when the site asks for a pause and does not say how long
_POLL_SECONDS = 0.02


class WikiSite:
    def __init__(self, site: str, folder: Path) -> None:
        self._site, self._folder = site, folder

    def get(self, path: str, parameters: dict[str, str], read: Callable[[requests.Response], Result]) -> Result:
        headers = {"User-Agent": self._user_agent()}

        def attempt() -> Result:
            pacer, pause = current_context().pacer, _GAP_SECONDS
            while not pacer.take_turn(self._site):
                pacer.sleep(_POLL_SECONDS)
            try:
                with self._turn_among_processes():
                    try:
                        return read(self._checked(get(self._site + path, params=parameters, headers=headers)))
                    except TryAgain as failure:
                        if failure.wait is None and failure.overloaded:
                            failure.wait = _PAUSE_SECONDS
                        pause = min(max(pause, failure.wait or 0), LONGEST_WAIT_SECONDS)
                        raise
                    finally:
                        self._pause_everyone(pause)
            finally:
                pacer.end_turn(self._site, pause)

        return with_retries(self._site, attempt, tries=_TRIES)

    def _checked(self, response: requests.Response) -> requests.Response:
        if response.status_code == 403:
            raise ConfigError(
                f"{server_of(self._site)} refused us (HTTP 403). Check that {CONTACT_VARIABLE} holds your real email "
                "address or web page, and that this network is not blocked."
            )
        if response.status_code >= 500:
            raise TryAgain(f"HTTP {response.status_code}")
        if not response.ok:
            raise ServiceError(f"{server_of(self._site)} answered HTTP {response.status_code}. Is it a MediaWiki site?")
        return response

    def _user_agent(self) -> str:
        contact = " ".join(os.environ.get(CONTACT_VARIABLE, "").split()).encode("ascii", "backslashreplace").decode()
        if is_offline() and self._is_wikimedia:
            raise ConfigError("This search needs the live Wikipedia, and REFLEXION_GYM_OFFLINE is set. Unset it.")
        if not contact and self._is_wikimedia:
            raise ConfigError(
                "Wikimedia asks robots for their operator's contact. "
                f"Set the variable {CONTACT_VARIABLE} to your email address or web page."
            )
        version = metadata.version("reflexion-gym")
        return f"reflexion-gym-bot/{version} ({contact or 'no contact given'}) requests/{requests.__version__}"

    @property
    def _is_wikimedia(self) -> bool:
        return f".{urlsplit(self._site).hostname}".endswith(".wikipedia.org")

    @contextlib.contextmanager
    def _turn_among_processes(self) -> Iterator[None]:
        """Waits for this process's turn, so that all runs that share the cache keep to the limits together."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot write to {self._folder}: {error.strerror}. Point XDG_CACHE_HOME elsewhere."
            ) from None
        while True:
            with contextlib.suppress(InUse), kernel_lock(self._folder / ".slot0", timeout=0):
                if not self._is_paused():
                    yield
                    return
            current_context().pacer.sleep(_POLL_SECONDS)

    def _pause_everyone(self, seconds: float) -> None:
        with contextlib.suppress(OSError):
            (self._folder / ".paused").write_text(str(time.time() + seconds))

    def _is_paused(self) -> bool:
        try:
            return 0 < float((self._folder / ".paused").read_text()) - time.time() <= LONGEST_WAIT_SECONDS
        except (OSError, ValueError):
            return False
