"""A throwaway PostgreSQL server on loopback, from Debian's binaries."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

_STARTUP = 60


def _binaries():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not found:
        raise RuntimeError("PostgreSQL is not installed: these tests need Debian's 'postgresql' package")
    return found[-1].parent


class Postgres:
    """`with Postgres() as server:` runs one until the block ends, and `server.database()` gives an empty database."""

    def __init__(self, *, fsync=True):
        """Without `fsync` it is quicker, and commits still outlast a crash of the server, though not of the machine."""
        self._fsync = fsync

    def __enter__(self):
        self._bin = _binaries()
        self._folder = Path(tempfile.mkdtemp(prefix="acpgen-postgres-"))
        self._password = secrets.token_hex(16)
        self._names = (f"test{number}" for number in itertools.count())
        self._process = None
        # The server refuses to run as root.
        self._as = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.crash()
        shutil.rmtree(self._folder)

    def url(self, database):
        return f"postgresql://acpgen:{self._password}@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        name = next(self._names)
        with psycopg.connect(self.url("postgres"), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        """Start the server, again after `crash`, on the same port and data."""
        settings = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", *([] if self._fsync else ["-F"])]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._bin / "postgres", "-D", "data", *settings], cwd=self._folder, stdout=log, stderr=log, **self._as
            )
        deadline = time.monotonic() + _STARTUP
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                psycopg.connect(self.url("postgres")).close()
                return
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._folder / 'log').read_text()}")

    def crash(self):
        """Stop the server at once, with no checkpoint, so that the next start is a recovery."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(_STARTUP)
            self._process = None

    def _initialise(self):
        (self._folder / "password").write_text(self._password)
        if self._as:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, "postgres", "postgres")
        options = ["--username=acpgen", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        subprocess.run(
            [self._bin / "initdb", "--no-sync", *options, "data"],
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._as,
        )
