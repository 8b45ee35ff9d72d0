"""Fetching pages from a service that an env depends on. An outage is an error, never an observation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from reflexion_gym.core.errors import ServiceError
from reflexion_gym.core.secrets import server_of
from reflexion_gym.plumbing.net.retries import Retries, TryAgain, retry_after
from reflexion_gym.plumbing.timed_thread import TimeLimitExceeded, within

if TYPE_CHECKING:
    import requests


T = TypeVar("T")

_CONNECT_SECONDS = 5
_READ_SECONDS = 30
LONGEST_WAIT_SECONDS = 120
PASSING_STATUSES = (408, 429, 502, 503, 504)


def get(
    url: str, *, params: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
) -> requests.Response:
    """Sends one GET request. It raises `TryAgain` for a failure that may pass, and returns any other response.

    Args:
        url: The address.
        params: The query's parameters.
        headers: The request's headers.
    """
    import requests

    try:
        timeout = _CONNECT_SECONDS, _READ_SECONDS
        response = within(2 * _READ_SECONDS, lambda: requests.get(url, params, headers=headers, timeout=timeout))
    except (requests.Timeout, TimeLimitExceeded):
        raise TryAgain("no answer in time") from None
    except requests.RequestException as error:
        raise TryAgain(f"no connection, {type(error).__name__}") from None
    if response.status_code in PASSING_STATUSES:
        raise TryAgain(
            f"HTTP {response.status_code}", retry_after(response.headers), overloaded=response.status_code == 429
        )
    return response


def with_retries(url: str, attempt: Callable[[], T], *, tries: int) -> T:
    """Returns the result of `attempt`, or raises `ServiceError` if it keeps failing.

    Args:
        url: The service's address, for the error's message.
        attempt: Asks the service once, and raises `TryAgain` for a failure that may pass.
        tries: How many attempts to make at most.
    """
    try:
        return Retries(tries - 1, LONGEST_WAIT_SECONDS).run(attempt)
    except TryAgain as failure:
        raise ServiceError(
            f"{server_of(url)} cannot be used now ({failure}). Check the connection, or try again later."
        ) from None
