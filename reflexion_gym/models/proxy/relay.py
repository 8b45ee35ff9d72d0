"""`Relay`: sends one trial's requests to the model's server in the program's own protocol, and reads the answers."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

from requests.structures import CaseInsensitiveDict

from reflexion_gym.core.call_context import current_context
from reflexion_gym.core.errors import ModelError, ReflexionWarning
from reflexion_gym.core.usage import Completion
from reflexion_gym.models.faults import Fault, classify
from reflexion_gym.models.messages import completion_of
from reflexion_gym.models.providers.remote import RemoteProvider
from reflexion_gym.models.proxy.chat_completions import Chat, is_only_usage
from reflexion_gym.models.proxy.events import events_in
from reflexion_gym.models.proxy.exchange import Exchange, ProgramRequest
from reflexion_gym.models.proxy.protocol import Body, Protocol
from reflexion_gym.models.proxy.upstream import NoAnswer, Upstream, UpstreamResponse, parsed
from reflexion_gym.models.settings import ModelSettings
from reflexion_gym.plumbing.net.retries import RequestChanged

_LEFT_TO_THE_PROGRAM = ("rejected", "overflow")
_FREE_PATHS = ("count_tokens", "input_tokens")


class UnsupportedProtocol(Exception):
    """The server does not have this protocol, or not this model."""


class RequestRejected(Exception):
    """The program was sent the server's error, and may try again.

    Args:
        error: What the trial raises if the program fails instead.
    """

    def __init__(self, error: ModelError) -> None:
        self.error = error


class _FailedAttempt(NamedTuple):
    """A fault, with the server's response if one came."""

    fault: Fault
    answer: UpstreamResponse | None = None
    content: bytes = b""


class Relay:
    """Passes a program's requests to the model's server, and the answers back.

    Args:
        provider: The model's provider, which has its prices, retries and errors.
        upstream: The connection to the server.
        settings: The model's settings.
        temperature: The run's temperature for this trial, which replaces the program's. One in `settings` overrides
            both.
    """

    def __init__(
        self, provider: RemoteProvider, upstream: Upstream, settings: ModelSettings, temperature: float | None
    ) -> None:
        self._provider = provider
        self._upstream = upstream
        self._settings = settings
        self._temperature = temperature if settings.temperature is None else None

    def with_our_settings(self, protocol: Protocol, request: Body) -> Body:
        """Returns the request for the run's model, with the settings that the user or the run has fixed.

        Args:
            protocol: The API that the program uses.
            request: The program's parsed request.
        """
        settings = self._settings
        sent: Body = request | {"model": self._upstream.model}
        if settings.temperature is not None:
            sent["temperature"] = settings.temperature
        elif self._temperature is not None:
            sent["temperature"] = min(self._temperature, protocol.max_temperature)
        if settings.max_tokens is not None:
            used = [name for name in protocol.limit_fields if name in request] or protocol.limit_fields[:1]
            sent |= dict.fromkeys(used, settings.max_tokens)
        if isinstance(protocol, Chat):
            sent |= settings.extra_body or {}
            if sent.get("stream"):  # A stream has no count otherwise.
                sent["stream_options"] = {**(sent.get("stream_options") or {}), "include_usage": True}
        return sent

    def ask(
        self, protocol: Protocol, asked: ProgramRequest, request: Body, exchange: Exchange
    ) -> tuple[Completion, Body]:
        """Asks the model, with the usual retries, and passes its answer on to the program.

        Args:
            protocol: The API that the program uses.
            asked: The program's HTTP request.
            request: The program's parsed request.
            exchange: Where the response goes.

        Returns:
            The reply, and the server's whole answer in the program's protocol.
        """

        def attempt(failures: int) -> tuple[Completion, Body] | Fault:
            sent = self.with_our_settings(protocol, request)
            result = self._try(protocol, asked, sent, request, exchange)
            if not isinstance(result, _FailedAttempt):
                return result
            fault = result.fault
            if fault.may_be_billed:
                current_context().meter.charge_unanswered(self._provider.assumed_usage(sent))
            if exchange.has_begun and fault.kind in ("transient", *_LEFT_TO_THE_PROGRAM):
                raise RequestRejected(self._provider.error(fault, 1))
            if fault.kind == "model" and not exchange.has_begun:
                raise UnsupportedProtocol
            if fault.kind == "rejected" and "temperature" in fault.detail and self._temperature is not None:
                self._give_up_the_temperature()
                raise RequestChanged
            if fault.kind in _LEFT_TO_THE_PROGRAM and result.answer:
                exchange.send(result.answer.status, result.content, result.answer.headers)
                raise RequestRejected(self._provider.error(fault, 1))
            return fault

        return self._provider.with_retries(attempt)

    def pass_on(self, asked: ProgramRequest, exchange: Exchange) -> None:
        """Passes on a request that is no chat, such as one for embeddings, and counts the usage that it reports.

        Args:
            asked: The program's HTTP request.
            exchange: Where the response goes.
        """
        meter = current_context().meter
        meter.may_spend()
        try:
            answer = self._upstream.send(asked, asked.content)
            content = self._upstream.without_key(b"".join(answer.pieces))
        except NoAnswer as failure:
            if failure.fault.may_be_billed and asked.method == "POST":
                meter.charge_unanswered(None)
            exchange.refuse(HTTPStatus.BAD_GATEWAY, str(self._provider.error(failure.fault, 1)))
            return
        if asked.method == "POST" and answer.status < 300 and not asked.path.endswith(_FREE_PATHS):
            bodies = [data for _, data in events_in([content])] if answer.is_stream else [parsed(content)]
            reported = [body["usage"] for body in bodies if isinstance(body, dict) and body.get("usage")]
            counts: Body = reported[-1] if reported else {}
            renamed = {"prompt_tokens": counts.get("input_tokens"), "completion_tokens": counts.get("output_tokens")}
            meter.count(self._provider.usage(renamed | counts))
        exchange.send(answer.status, content, answer.headers)

    def _try(
        self, protocol: Protocol, asked: ProgramRequest, sent: Body, request: Body, exchange: Exchange
    ) -> tuple[Completion, Body] | _FailedAttempt:
        content = b""
        try:
            answer = self._upstream.send(asked, json.dumps(sent).encode())
            self._provider.has_answered = True
            if answer.is_stream:
                body: Any = protocol.assembled(list(self._streamed(protocol, answer, request, exchange)))
            else:
                content = self._upstream.without_key(b"".join(answer.pieces))
                body = parsed(content)
        except NoAnswer as failure:
            return _FailedAttempt(failure.fault)
        if body is None:
            return _FailedAttempt(Fault("transient", "the stream ended before the answer did", may_be_billed=True))
        chat = protocol.as_chat_answer(body) if answer.status < 300 else {}
        match chat:
            case {"choices": [{"message": dict()} as choice, *_]} if choice.get("finish_reason") != "error":
                if not answer.is_stream:
                    exchange.send(answer.status, content, answer.headers)
                usage = self._provider.usage(chat.get("usage"))
                return completion_of(choice, usage) or Completion("", usage), body
        fault = classify(answer.status, body, CaseInsensitiveDict(answer.headers))
        return _FailedAttempt(fault._replace(may_be_billed=answer.is_stream), answer, content)

    def _streamed(
        self, protocol: Protocol, answer: UpstreamResponse, request: Body, exchange: Exchange
    ) -> Iterator[Body]:
        """Passes each event on to the program, and yields its data."""
        exchange.begin(answer.status, answer.headers)
        for sent, data in events_in(answer.pieces):
            if protocol.is_an_ending(data):
                exchange.hold_the_rest()
            if wants_usage(request) or not is_only_usage(data):
                exchange.write(self._upstream.without_key(sent))
            yield data

    def _give_up_the_temperature(self) -> None:
        self._temperature = None
        message = f"{self._upstream.model} refuses the run's temperature with this program, so retries keep its own."
        warnings.warn(message, ReflexionWarning, stacklevel=1)


def wants_usage(request: Body) -> bool:
    """Returns whether the program expects a chunk without choices at the end of a streamed chat completion.

    Args:
        request: The program's parsed request.
    """
    return bool((request.get("stream_options") or {}).get("include_usage"))
