"""`Database`: the connection to a memory store. All that differs between SQLite and PostgreSQL is here."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import sqlalchemy

from reflexion_gym.core.errors import ConfigError, DataError, ServiceError, missing_extra
from reflexion_gym.core.log import new_trial_id
from reflexion_gym.core.secrets import HIDDEN, redact
from reflexion_gym.memory.schema import BY_DEFAULT, MIGRATIONS
from reflexion_gym.plumbing.files.locations import is_a_url

_PATIENCE_SECONDS = 120
_CONNECT_SECONDS = 10
_PAUSE_SECONDS = 0.02
_STORE_LOCK = 0x5265666C6578  # any number that no other program takes
_PREPARE_THRESHOLD = re.compile(r"(?<=[?&])prepare_threshold=[^&]*&?")  # psycopg's own setting, which libpq refuses
_PASSWORD = re.compile(r"://[^:/]*:(.*)@|password=([^&]*)")


class NotADatabase(DataError):
    """The file at `path` holds something else."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is no SQLite file. Give the path of a store, or of a new file.")
        self.path = path


class Connection:
    def __init__(self, connection: sqlalchemy.Connection) -> None:
        self._connection = connection

    def run(self, sql: str, **values: Any) -> int:
        """Returns how many rows the statement changed."""
        return self._connection.execute(_statement(sql, _lists_in(values)), values).rowcount

    def run_for_each(self, sql: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self._connection.execute(_statement(sql, ()), rows)

    def all(self, sql: str, **values: Any) -> Sequence[Any]:
        """Returns the rows. A value that is a list stands for the items after an `IN`."""
        return self._connection.execute(_statement(sql, _lists_in(values)), values).all()

    def first(self, sql: str, **values: Any) -> Any:
        return next(iter(self.all(sql, **values)), None)


class Database:
    """`location` is the path of an SQLite file, or a URL. `name` is what messages call it, and has no password.

    `review` is the setting that a new store begins with.
    """

    def __init__(self, location: object, review: str = BY_DEFAULT) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise ConfigError('A memory store needs a file, such as "memory.db", or a URL that begins postgresql://.')
        given = os.fspath(location)
        self._passwords = {
            form for found in _PASSWORD.findall(given) for each in found for form in (each, unquote(each))
        }
        self._is_sqlite = not is_a_url(given) or given.startswith("sqlite:///")
        if self._is_sqlite:
            self._location = self.name = str(_sqlite_file(given.removeprefix("sqlite:///")))
        else:
            self._location, self.name = _postgres_url_and_name(given)
        self._connect()
        self.id = self._brought_up_to_date(review)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """Returns a connection on which each statement stands alone, so that no reader holds a writer up."""
        if self._process != os.getpid():  # A forked child must leave its parent's connections alone.
            self._engine.dispose(close=False)
            self._connect()
        try:
            with self._engine.connect() as connection:
                yield Connection(connection)
        except (sqlalchemy.exc.DBAPIError, sqlalchemy.exc.TimeoutError) as error:
            said = self._without_password(" ".join(str(getattr(error, "orig", error)).split()))[:300]
            raise ServiceError(
                f"The memory store {self.name} cannot be used ({said}). Check it, and try again."
            ) from None

    @contextlib.contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Connection]:
        """Returns a connection whose statements take effect together, when the block ends.

        With `alone`, no other writer is under way in any namespace. In SQLite that is always so.
        """
        # SQLite's own waiting is a poll, in which a thread can lose its turn for minutes.
        with self.reading() as db, self._turn if self._is_sqlite else contextlib.nullcontext():
            # After waiting for a lock we must see what its holder wrote, whatever the database's default is.
            db.run("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED")
            try:
                if not self._is_sqlite:
                    db.all(f"SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({_STORE_LOCK})")
                yield db
                db.run("COMMIT")
            except BaseException:
                with contextlib.suppress(sqlalchemy.exc.SQLAlchemyError):
                    db.run("ROLLBACK")
                raise

    def erase_what_was_deleted(self, *, patience: float = _PATIENCE_SECONDS) -> bool:
        """Writes an SQLite file anew, as old copies of a row stay in its pages and in its log.

        Returns whether there was anything to erase. The store knows that until it is done, so any process can finish.
        """
        with self.reading() as db:
            counts = db.first("SELECT deletions, erased FROM memory_store")
        if not self._is_sqlite or counts.erased >= counts.deletions:
            return False
        try:
            with self.reading() as db, self._turn:
                _write_anew(db, patience)
                db.run("UPDATE memory_store SET erased = :count WHERE erased < :count", count=counts.deletions)
        except ServiceError as error:
            raise ServiceError(
                f"What was deleted is no longer recalled, but its text may still be in the file. {error} Erasing needs "
                "free space of twice the file's size. Any deletion, or opening the store, finishes it."
            ) from None
        return True

    def close(self) -> None:
        self._engine.dispose()

    def __deepcopy__(self, memo: object) -> Database:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self._location,)

    def _connect(self) -> None:
        self._process, self._turn = os.getpid(), threading.Lock()
        options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True}
        if self._is_sqlite:
            url = sqlalchemy.URL.create("sqlite", database=self._location)
            options |= {"connect_args": {"timeout": _PATIENCE_SECONDS}, "max_overflow": -1}
        else:
            url = sqlalchemy.URL.create("postgresql+psycopg")
            options |= {"creator": functools.partial(_connect_to_postgres, self._location)}
            options |= {"pool_pre_ping": True, "pool_timeout": _PATIENCE_SECONDS}
        self._engine = sqlalchemy.create_engine(url, **options)
        weakref.finalize(self, _close_in, self._process, self._engine)
        if self._is_sqlite:
            sqlalchemy.event.listen(self._engine, "connect", _set_up_sqlite)

    def _brought_up_to_date(self, review: str) -> str:
        """Returns the store's id, once its tables are those of this version."""
        with self.reading() as db:
            about = self._about(db)
        if about is None or about.format < len(MIGRATIONS):
            with self.writing(alone=True) as db:
                about = self._migrated(db, review)
        if about.format > len(MIGRATIONS):
            raise DataError(
                f"{self.name} has format {about.format}, and this version reads {len(MIGRATIONS)}. Upgrade it."
            )
        return str(about.id)

    def _migrated(self, db: Connection, review: str) -> Any:
        about = self._about(db)  # Another process may have been first.
        for statements in MIGRATIONS[about.format if about else 0 :]:
            for statement in statements:
                db.run(statement)
        if about is None:
            sql = "INSERT INTO memory_store (format, id, draws, review) VALUES (0, :id, 0, :review)"
            db.run(sql, id=new_trial_id(), review=review)
        db.run("UPDATE memory_store SET format = :format WHERE format < :format", format=len(MIGRATIONS))
        return self._about(db)

    def _about(self, db: Connection) -> Any:
        tables = "sqlite_master WHERE" if self._is_sqlite else "pg_tables WHERE schemaname = current_schema() AND"
        exists = db.first(f"SELECT 1 FROM {tables} {'name' if self._is_sqlite else 'tablename'} = 'memory_store'")
        return exists and db.first("SELECT format, id FROM memory_store")

    def _without_password(self, text: str) -> str:
        for password in sorted(filter(None, self._passwords), key=len, reverse=True):
            text = text.replace(password, HIDDEN)
        return redact(text)


def _close_in(process: int, engine: sqlalchemy.Engine) -> None:
    """Closes the connections of a store that nobody closed. SQLite then moves its log into the file."""
    engine.dispose(close=process == os.getpid())


def _write_anew(db: Connection, patience: float) -> None:
    db.run("VACUUM")
    deadline = time.monotonic() + patience
    db.run("PRAGMA busy_timeout = 0")
    try:
        while db.first("PRAGMA wal_checkpoint(TRUNCATE)").busy:
            if time.monotonic() > deadline:
                raise ServiceError("Another program is reading the file. Close that, and try again.")
            time.sleep(_PAUSE_SECONDS)
    finally:
        db.run(f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}")


def _postgres_url_and_name(location: str) -> tuple[str, str]:
    """libpq reads the URL itself, so all that it allows works, such as several hosts."""
    scheme, _, rest = location.partition(":")
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise ConfigError(
            f"A memory store cannot be at a {scheme.lower()}: URL. Give a file, or a URL that begins postgresql://."
        )
    if importlib.util.find_spec("psycopg") is None:
        raise missing_extra("postgres", "A memory store in PostgreSQL")
    import psycopg

    url = f"postgresql:{_PREPARE_THRESHOLD.sub('', rest)}".rstrip("?&")
    with contextlib.suppress(psycopg.Error, ValueError):  # Its message may quote a part of the password.
        parts = psycopg.conninfo.conninfo_to_dict(url)
        name = f"{parts.get('dbname', 'postgres')} at {parts.get('host', 'localhost')}"
        if rest.startswith("//") and "@" not in name and re.fullmatch(r"[\d,]*", str(parts.get("port", ""))):
            return url, name
    raise ConfigError(
        "The URL must be postgresql://USER:PASSWORD@HOST/DATABASE, with %40 for an @ in the password, %2F for a /, "
        "and only libpq's options after a ?."
    )


def _connect_to_postgres(url: str) -> Any:
    import psycopg

    settings: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, **psycopg.conninfo.conninfo_to_dict(url)}
    # Behind a pooler such as PgBouncer, the next statement may go to a server connection that did not prepare it.
    return psycopg.connect(**settings, prepare_threshold=None)


def holds_other_data(path: Path) -> bool:
    """Returns whether the file exists and is no SQLite database."""
    try:
        if path.is_file():
            # Not by opening it here: closing any descriptor of a file drops the locks that SQLite holds on it.
            _ask_sqlite(path)
    except sqlite3.DatabaseError as error:
        return not isinstance(error, sqlite3.OperationalError)
    return False


def _sqlite_file(location: str) -> Path:
    path = Path(location).expanduser().resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _ask_sqlite(path)
    except (OSError, sqlite3.OperationalError) as error:
        raise DataError(f"Cannot use {path} as a memory store ({error}). Give a file that can be written.") from None
    except sqlite3.DatabaseError:
        raise NotADatabase(path) from None
    return path


def _ask_sqlite(path: Path) -> None:
    with contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS)) as connection:
        connection.execute("PRAGMA schema_version")


def _set_up_sqlite(connection: sqlite3.Connection, record: object) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:  # For this one statement, SQLite does not wait by itself.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(_PAUSE_SECONDS)


def _lists_in(values: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(name for name, value in values.items() if isinstance(value, list))


@functools.lru_cache(maxsize=256)
def _statement(sql: str, lists: tuple[str, ...]) -> sqlalchemy.TextClause:
    return sqlalchemy.text(sql).bindparams(*(sqlalchemy.bindparam(name, expanding=True) for name in lists))
