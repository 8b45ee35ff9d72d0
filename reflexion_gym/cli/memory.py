"""`reflexion-gym memory`."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import TASK_ERRORS, UNFINISHED, printable
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import MemoryItem, Recall
from reflexion_gym.models.model import Model
from reflexion_gym.plumbing.files.locations import is_a_url
from reflexion_gym.plumbing.files.text import read_text

if TYPE_CHECKING:
    from reflexion_gym.memory.store import MemoryStore

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.info.help = "Use and look after a memory store.\n\nExample: reflexion-gym memory summary memory.db"

Store = Annotated[str, typer.Argument(metavar="STORE", help="An SQLite file, or a postgresql:// URL.")]
Namespace = Annotated[str, typer.Option(help="The namespace.")]
AnyNamespace = Annotated[str | None, typer.Option(help="Only this namespace.")]
Strategy = Annotated[str | None, typer.Option(help="A name or module:attribute. By default the store's latest.")]
Holdout = Annotated[float, typer.Option(help="The share of users, and of requests without one, that get no memory.")]
Review = Annotated[
    bool | None,
    typer.Option(
        "--review/--no-review",
        help="Whether what one user wrote reaches another only after approval. The store keeps this setting.",
        show_default=False,
    ),
]
User = Annotated[str | None, typer.Option(help="Whose request it is. They are recalled their own trials too.")]
AlsoOfUser = Annotated[str | None, typer.Option(help="Add what only this user is recalled.")]
Ids = Annotated[list[str], typer.Argument(metavar="ID...")]
_DEFAULT = "default"
_MOST_BYTES = 1 << 26


def _opened(location: str, *, may_be_new: bool = False, **settings: Any) -> MemoryStore:
    from reflexion_gym.memory.store import MemoryStore  # Only these commands need a database.

    if not (may_be_new or is_a_url(location) or Path(location).expanduser().exists()):
        raise ConfigError(f"There is no memory store {location}. Check the path.")
    return MemoryStore(location, **settings)


@app.command()
def recall(
    store: Store,
    task: str,
    namespace: Namespace = _DEFAULT,
    strategy: Strategy = None,
    holdout: Holdout = 0.0,
    user: User = None,
    review: Review = None,
    as_json: options.Json = False,
) -> None:
    """Print the memory for a task. With --json, print what `record` takes."""
    opened = _opened(store, may_be_new=True, strategy=strategy, holdout=holdout, review=review)
    recalled = opened.recall(task, namespace=namespace, user=user)
    print(json.dumps(dataclasses.asdict(recalled)) if as_json else printable(recalled.text))


@app.command()
def record(
    store: Store,
    recalled: Annotated[Path, typer.Argument(help="A file with what `recall --json` printed.")],
    answer: str,
    strategy: Strategy = None,
    review: Review = None,
) -> None:
    """Store an answer, and print the trial's id."""
    from reflexion_gym.memory.items import Recalled

    try:
        fields = json.loads(read_text(recalled, max_bytes=_MOST_BYTES))
        fields["recalls"] = tuple(
            Recall(**each | {"items": tuple(MemoryItem(*item) for item in each["items"])}) for each in fields["recalls"]
        )
        given = Recalled(**fields)
    except (json.JSONDecodeError, LookupError, TypeError):
        raise ConfigError(f"{recalled} does not hold what `memory recall --json` prints.") from None
    print(_opened(store, strategy=strategy, review=review).record(given, answer))


@app.command()
def feedback(
    store: Store,
    trial_id: str,
    passed: Annotated[bool, typer.Option("--passed/--failed", help="How it went.")],
    text: Annotated[str, typer.Option(help="Why.")] = "",
) -> None:
    """Say how a trial went."""
    _opened(store).feedback(trial_id, passed, text)


@app.command("write-notes")
def write_notes(
    store: Store,
    model: options.ModelSpec = None,
    base_url: options.BaseUrl = None,
    api_key_env: options.ApiKeyEnv = None,
    strategy: Strategy = None,
    namespace: AnyNamespace = None,
    limit: Annotated[int | None, typer.Option(help="Stop after so many notes.")] = None,
    max_cost: options.MaxCost = None,
    max_tokens_total: options.MaxTokensTotal = None,
    backlog: Annotated[int, typer.Option(help="Also so many of the trials from before this strategy.")] = 0,
    retry: Annotated[bool, typer.Option("--retry", help="Also the notes that were set aside.")] = False,
) -> None:
    """Write the notes that are due. Exits with 1 if some failed, and with 3 if a budget stopped it."""
    writer = model and Model(model, base_url=base_url, api_key_env=api_key_env)
    done = _opened(store, strategy=strategy, model=writer).write_notes(
        namespace=namespace,
        limit=limit,
        max_cost=max_cost,
        max_tokens_total=max_tokens_total,
        backlog=backlog,
        retry=retry,
    )
    tokens = f"{done.usage.total_tokens:,}" if done.usage else "an unknown number of"
    print(f"{done.written} notes were written for {tokens} tokens. {done.failed} failed, and {done.due} are due.")
    raise typer.Exit(UNFINISHED if done.stopped_by_budget else TASK_ERRORS if done.failed else 0)


@app.command()
def items(
    store: Store,
    namespace: Namespace = _DEFAULT,
    search: Annotated[str, typer.Option(help="Only the items that have all these words.")] = "",
    state: Annotated[str, typer.Option(help='ready, pending, retired or "set aside".')] = "ready",
    user: AlsoOfUser = None,
    strategy: Strategy = None,
    as_json: options.Json = False,
) -> None:
    """List the items, each with its id and the trials that it came from."""
    found = _opened(store, strategy=strategy).items(namespace=namespace, user=user, search=search, state=state)
    paragraphs = [f"{item.id} (from {', '.join(item.origins) or 'no one trial'})\n{item.text}" for item in found]
    print(
        json.dumps([item._asdict() for item in found]) if as_json else printable("\n\n".join(paragraphs) or "No items.")
    )


@app.command()
def namespaces(store: Store) -> None:
    """List the namespaces."""
    print(printable("\n".join(_opened(store).namespaces())))


@app.command()
def approve(store: Store, ids: Ids) -> None:
    """Let all users be recalled items that wait for review, or bring retired items back."""
    opened = _opened(store)
    for each in ids:
        opened.approve(each)


@app.command()
def delete(store: Store, ids: Ids, strategy: Strategy = None) -> None:
    """Delete trials or items, with all that was derived from them."""
    opened = _opened(store, strategy=strategy)
    for each in ids:
        opened.delete(each)


@app.command()
def forget(
    store: Store,
    namespace: AnyNamespace = None,
    user: Annotated[str | None, typer.Option(help="Only this user's trials.")] = None,
    before: Annotated[str | None, typer.Option(metavar="DATE", help="Only the trials that are older, in UTC.")] = None,
) -> None:
    """Delete a namespace, a user, or the trials that are older than a date."""
    print(f"{_opened(store).forget(namespace=namespace, user=user, before=before)} trials were deleted.")


@app.command()
def summary(store: Store, namespace: AnyNamespace = None, as_json: options.Json = False) -> None:
    """Compare the requests that got memory with those that were held out."""
    figures = _opened(store).summary(namespace=namespace)
    print(json.dumps(figures, indent=1) if as_json else figures)


@app.command()
def skill(
    store: Store,
    save: Annotated[Path, typer.Option(help="The folder to write.")],
    namespace: Namespace = _DEFAULT,
    strategy: Strategy = None,
    user: AlsoOfUser = None,
) -> None:
    """Save a namespace's memory as a skill, to test it offline or to ship it."""
    frozen = _opened(store, strategy=strategy).skill(namespace=namespace, user=user)
    if frozen.is_empty:
        raise ConfigError(f"The namespace {namespace!r} has no memory yet. `memory namespaces` lists them.")
    frozen.save(save)


@app.command("import")
def import_store(
    store: Store,
    file: Annotated[Path, typer.Argument(help="A JSONL store of version 0.1. It is left as it is.")],
    namespace: Namespace = _DEFAULT,
) -> None:
    """Move the trials and notes of a JSONL store into a database."""
    from reflexion_gym.memory.jsonl import import_file
    from reflexion_gym.memory.store import OneUsersStore

    trials, notes = import_file(file.expanduser(), OneUsersStore(store)._database, namespace)
    print(
        f"{trials} trials and {notes} notes were added. Open the store with the strategy that the file was used with."
    )


@app.command()
def mcp(
    store: Store,
    namespace: Namespace = _DEFAULT,
    strategy: Strategy = None,
    holdout: Holdout = 0.0,
    user: User = None,
    review: Review = None,
) -> None:
    """Serve one namespace and one user to an MCP client, on standard input and output. It needs the extra `mcp`."""
    from reflexion_gym.memory.mcp_server import serve

    serve(_opened(store, may_be_new=True, strategy=strategy, holdout=holdout, review=review), namespace, user)
