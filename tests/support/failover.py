"""Real PostgreSQL and Redis servers in pairs, for failovers."""

import contextlib
import shutil

import psycopg
import redis

from localfleet.backends import Postgres, Redis
from localfleet.process import Process
from tests.support.waiting import eventually


def query(server, statement, database="postgres"):
    with psycopg.connect(server.dsn(database), autocommit=True, connect_timeout=30) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class PostgresPair(contextlib.ExitStack):
    """A primary and a synchronous standby. `url` names both as libpq does, with the standby first."""

    def __init__(self):
        super().__init__()
        self.primary, self.standby = self.enter_context(Postgres()), Postgres()
        self.callback(self.standby.close)
        self.standby._password = self.primary._password
        self.url = self.primary.create_database("hub").replace("@", f"@127.0.0.1:{self.standby.port},")
        query(self.primary, "ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.rejoin()
        query(self.primary, "SELECT pg_reload_conf()")

    def fail_over(self):
        """Kills the primary, and promotes the standby. Commits then wait for `rejoin`."""
        self.primary.process.kill()
        self.primary, self.standby = self.standby, self.primary
        query(self.primary, "SELECT pg_promote()")

    def rejoin(self):
        """Makes the other server a standby, from a fresh copy."""
        shutil.rmtree(self.standby.directory / "data", ignore_errors=True)
        flags = [f"--dbname={self.primary.dsn()}", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        copy = self.standby._process("pg_basebackup", *flags)
        copy.start()
        copy.wait()
        self.standby.start()
        eventually(lambda: query(self.primary, "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"))


class RedisPair(contextlib.ExitStack):
    """A master and a replica, with a Sentinel. `url` also names a Sentinel that is down."""

    def __init__(self, password="p@ss/word"):
        super().__init__()
        self._servers = [Redis(), Redis()]
        for server in self._servers:
            server.process.command += ["--masterauth", password, "--repl-diskless-sync-delay", "0"]
            server.process.command += ["--requirepass", password]
            server.client = lambda port=server.port: redis.Redis("127.0.0.1", port, password=password, socket_timeout=5)
            self.enter_context(server)
        self._follow(self._servers[1], self._servers[0])
        self._sentinel, down = Redis(), Redis()
        self.callback(down.close)
        settings = self._sentinel.directory / "sentinel.conf"
        lines = [f"monitor main 127.0.0.1 {self._servers[0].port} 1", f"auth-pass main {password}"]
        lines += ["down-after-milliseconds main 1000", "failover-timeout main 2000"]
        settings.write_text("".join(f"sentinel {line}\n" for line in lines))
        program, *flags = self._sentinel.process.command[:5]
        log = self._sentinel.directory / "sentinel.log"
        self._sentinel.process = Process("sentinel", [program, settings, *flags, "--sentinel"], log)
        self.enter_context(self._sentinel)
        hosts = f"127.0.0.1:{down.port},127.0.0.1:{self._sentinel.port}"
        self.url = f"redis+sentinel://:p%40ss%2Fword@{hosts}/main/1"

    @property
    def master(self):
        with self._sentinel.client() as client:
            port = client.sentinel_master("main")["port"]
        return next(server for server in self._servers if server.port == port)

    @property
    def replica(self):
        return self._servers[self._servers[0] is self.master]

    def fail_over(self, *, kill):
        """Returns once Sentinel has promoted the replica. Without `kill`, the old master keeps its connections."""
        self.rejoin()
        old = self.master
        if kill:
            old.process.kill()
        else:
            eventually(self._ask_for_failover)
        eventually(lambda: self.master is not old)
        if not kill:
            self._follow(old, self.master)

    def _ask_for_failover(self):
        with self._sentinel.client() as client, contextlib.suppress(redis.ResponseError):
            return client.execute_command("SENTINEL", "FAILOVER", "main")

    def rejoin(self):
        """Starts whichever server is down, and waits until Sentinel knows a healthy replica."""

        def is_healthy():
            for server in self._servers:
                server.start()
            with self.master.client() as client:
                client.replicaof("NO", "ONE")
            self._follow(self.replica, self.master)
            with self._sentinel.client() as client:
                replicas = client.sentinel_slaves("main")
                settled = client.sentinel_master("main")["flags"] == "master"
            return settled and any(each["flags"] == "slave" for each in replicas)

        eventually(is_healthy)

    @staticmethod
    def _follow(replica, master):
        with replica.client() as client:
            client.replicaof("127.0.0.1", master.port)
            eventually(lambda: client.info("replication").get("master_link_status") == "up")
