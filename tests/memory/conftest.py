import contextlib
import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.programs.helpers import soon

PASSWORD = "s3cr"
SERVERS_USER = "nobody" if os.geteuid() == 0 else None  # Both servers refuse to run as root.
POOLER_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_user = tester
auth_file = {folder}/users
pool_mode = transaction
server_round_robin = 1
default_pool_size = 8
max_client_conn = 300
server_idle_timeout = 2
logfile = {folder}/log
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def servers_folder():
    with tempfile.TemporaryDirectory() as folder:
        if SERVERS_USER:
            shutil.chown(folder, SERVERS_USER)
        yield folder


@pytest.fixture(scope="session")
def postgres():
    """A real server of this test process's own, whose default is `repeatable read`. Yields its URL."""
    pytest.importorskip("psycopg", reason='needs the extra "postgres"')
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("needs PostgreSQL's programs")
    with servers_folder() as folder:
        Path(folder, "password").write_text(PASSWORD)

        def run(program, *arguments):
            command = [Path(initdb).parent / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=SERVERS_USER, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "-U", "tester", "-A", "md5", f"--pwfile={folder}/password")
        port = free_port()
        options = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off -c max_connections=200 -c autovacuum=off"
        options += " -c default_transaction_isolation='repeatable read' -c password_encryption=md5"
        run("pg_ctl", "start", "-w", "-l", f"{folder}/log", "-o", options)
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    """A real PgBouncer in transaction mode, in front of that server. Yields its URL."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs PgBouncer")
    with servers_folder() as folder:
        port = free_port()
        Path(folder, "users").write_text(f'"tester" "{PASSWORD}"\n')
        settings = POOLER_SETTINGS.format(server_port=postgres.rpartition(":")[2], port=port, folder=folder)
        Path(folder, "settings").write_text(settings)

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen([program, "-q", f"{folder}/settings"], user=SERVERS_USER, cwd=folder) as process:
            try:
                soon(is_listening)
                yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
            finally:
                process.kill()


@pytest.fixture(params=["sqlite", *(pytest.param(each, marks=pytest.mark.slow) for each in ("postgres", "pgbouncer"))])
def new_location(request, tmp_path):
    def new():
        name = f"d{secrets.token_hex(6)}"
        if request.param == "sqlite":
            return str(tmp_path / f"{name}.db")
        import psycopg

        # A role's own schema comes first in its search path, and is far cheaper to make than a database.
        with psycopg.connect(f"{request.getfixturevalue('postgres')}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {name}")
        return f"{server.replace('tester', name)}/postgres"

    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    return new


@pytest.fixture
def location(new_location):
    return new_location()


def everything_in(store):
    """All rows of all tables and, for SQLite, the bytes of its files."""
    with store._database.reading() as db:
        tables = ("namespaces", "trials", "entries", "folds", "bans", "counts", "votes", "forgotten", "store")
        text = str([tuple(row) for table in tables for row in db.all(f"SELECT * FROM memory_{table}")])
    files = glob.glob(f"{store._database.name}*")
    # By another process, since closing the file here would drop SQLite's locks on it.
    return text + (subprocess.run(["cat", *files], capture_output=True).stdout.decode("latin-1") if files else "")


def told(store, task, passed, why="", answer="An answer.", **whose):
    """Serves one request and gives it its feedback. Returns the trial's id."""
    trial_id = store.record(store.recall(task, **whose), answer)
    store.feedback(trial_id, passed, why)
    return trial_id


def texts(store, **which):
    return [item.text for item in store.items(**which)]
