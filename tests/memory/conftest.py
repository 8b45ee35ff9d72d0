import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "s3cr"


@pytest.fixture(scope="session")
def postgres():
    """A real server of this test process's own. Yields its URL without a database."""
    pytest.importorskip("psycopg", reason='needs the extra "postgres"')
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("needs PostgreSQL's programs")
    programs, user = Path(initdb).parent, "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "-U", "tester", "-A", "password", f"--pwfile={folder}/password")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off -c max_connections=200"
        run("pg_ctl", "start", "-w", "-l", f"{folder}/log", "-o", options)
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def new_location(request, tmp_path):
    def new():
        name = f"d{secrets.token_hex(6)}"
        if request.param == "sqlite":
            return str(tmp_path / f"{name}.db")
        import psycopg

        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    server = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return new


@pytest.fixture
def location(new_location):
    return new_location()


def everything_in(store):
    """All rows of all tables and, for SQLite, the bytes of its files."""
    with store._database.reading() as db:
        tables = ("namespaces", "trials", "entries", "folds", "bans", "tallies", "store")
        text = str([db.all(f"SELECT * FROM memory_{table}") for table in tables])
    files = glob.glob(f"{store._database.name}*")
    # By another process, since closing the file here would drop SQLite's locks on it.
    return text + (subprocess.run(["cat", *files], capture_output=True).stdout.decode("latin-1") if files else "")
