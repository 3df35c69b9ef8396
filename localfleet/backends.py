"""Throw-away PostgreSQL and Redis servers on loopback, for tests and benchmarks."""

import abc
import os
import pwd
import secrets
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Self

import psycopg
import redis
from psycopg import sql
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleet_runtime.pinned_programs import find_program
from localfleet.ports import reserve_port
from localfleet.process import Process


class _Server(abc.ABC):
    """Keeps its port and its folder when its process ends, until `close`."""

    process: Process

    def __init__(self, name: str) -> None:
        self.port = reserve_port()
        self.directory = Path(tempfile.mkdtemp(prefix=f"fleethub-{name}-"))

    @abc.abstractmethod
    def _answers(self) -> bool: ...

    def start(self) -> Self:
        self.process.start()
        self.process.wait_until(self._answers)
        return self

    def stop(self) -> None:
        self.process.stop()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()


class Postgres(_Server):
    """PostgreSQL. Without `durable` it never calls fsync, so its data survives a kill but not a power cut."""

    def __init__(self, *, durable: bool = False) -> None:
        super().__init__("postgres")
        self._password = secrets.token_hex(16)
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if self._user:
            os.chown(self.directory, self._user.pw_uid, self._user.pw_gid)
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
        }
        self.process = self._process("postgres", *(f"--{name}={value}" for name, value in settings.items()))

    def start(self) -> Self:
        if not (self.directory / "data").exists():
            password_file = self.directory / "password"
            password_file.write_text(self._password)
            flags = ["--username=fleethub", f"--pwfile={password_file}", "--auth=password", "--encoding=UTF8"]
            initdb = self._process("initdb", *flags, "--no-locale", "--no-sync")
            initdb.start()
            initdb.wait()
        return super().start()

    def dsn(self, database: str = "postgres") -> str:
        """The address as psycopg, psql and pg_dump take it."""
        return f"postgresql://fleethub:{self._password}@127.0.0.1:{self.port}/{database}"

    def url(self, database: str = "postgres") -> str:
        """The address as FLEETHUB_DATABASE_URL takes it."""
        return self.dsn(database).replace("postgresql:", "postgresql+psycopg:", 1)

    def create_database(self, name: str) -> str:
        """Create an empty database and return its URL."""
        self._execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url(name)

    def drop_database(self, name: str) -> None:
        self._execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))

    def _execute(self, statement: sql.Composed) -> None:
        with psycopg.connect(self.dsn(), autocommit=True, connect_timeout=30) as connection:
            connection.execute(statement)

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.dsn(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def _process(self, program: str, *flags: str) -> Process:
        return Process(
            program,
            [find_program(program), "-D", self.directory / "data", *flags],
            log=self.directory / f"{program}.log",
            env={"LC_ALL": "C"},
            cwd=self.directory,
            user=self._user,
            stop_signal=signal.SIGINT,  # on SIGTERM it waits for every client to leave
        )


class Redis(_Server):
    """Redis with no persistence: a restart empties it."""

    def __init__(self) -> None:
        super().__init__("redis")
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = [str(find_program("redis-server")), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = Process("redis-server", command, log=self.directory / "redis.log", cwd=self.directory)

    def client(self) -> redis.Redis:
        return redis.Redis("127.0.0.1", self.port, socket_timeout=5, retry=Retry(NoBackoff(), 0))

    def flush(self) -> None:
        with self.client() as client:
            client.flushall()

    def _answers(self) -> bool:
        try:
            with self.client() as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
