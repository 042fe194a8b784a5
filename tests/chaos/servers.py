"""Redis for the run. Each host is an address of its own on the hub, so that it can be cut off by itself."""

import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from .cluster import Failed, run, until

HOSTS = {"standalone": 1, "sentinel": 3, "cluster": 6}
PORT, SENTINEL_PORT = 6379, 26379
# Short, so that a fault of a few seconds causes a failover.
DOWN_AFTER_MS = 2000


class Server:
    def __init__(self, folder: Path, ip: str, port: int, settings: list[str]) -> None:
        self.folder, self.ip, self.port, self.name = folder, ip, port, folder.name
        folder.mkdir()
        common = [f"bind {ip}", f"bind-source-addr {ip}", f"port {port}", "protected-mode no", f'dir "{folder}"']
        # The harness uses the socket, which no partition cuts.
        common += ["unixsocket socket", f'logfile "{folder.parent}/logs/{self.name}.log"']
        (folder / "conf").write_text("\n".join(common + settings) + "\n")
        self.start()

    def start(self) -> None:
        role = ["--sentinel"] if self.port == SENTINEL_PORT else []
        self.process = subprocess.Popen(["redis-server", self.folder / "conf", *role], start_new_session=True)
        until(self.name, lambda: self.ask("INFO", "server"))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, *words: str) -> str:
        return run("redis-cli", "-e", "-s", self.folder / "socket", *words, timeout=10)


class Servers:
    def __init__(self, topology: str, folder: Path, cleanup: ExitStack) -> None:
        self.topology = topology
        self.ips = [f"10.77.0.{21 + index}" for index in range(HOSTS[topology])]
        self.data: list[Server] = []
        self.sentinels: list[Server] = []
        cleanup.callback(self._stop)
        for number, ip in enumerate(self.ips, 1):
            run("ip", "address", "replace", f"{ip}/32", "dev", "br0")
            self.data.append(Server(folder / f"redis-{number}", ip, PORT, self._settings(ip)))
        if topology == "sentinel":
            self._start_sentinels(folder)
        if topology == "cluster":
            members = [f"{ip}:{PORT}" for ip in self.ips]
            run("redis-cli", "--cluster", "create", *members, "--cluster-replicas", "1", "--cluster-yes")
            until("the Cluster", lambda: all("cluster_state:ok" in each.ask("CLUSTER", "INFO") for each in self.data))

    def _settings(self, ip: str) -> list[str]:
        settings = ['save ""', "repl-diskless-sync-delay 0"]
        if self.topology == "sentinel" and ip != self.ips[0]:
            settings.append(f"replicaof {self.ips[0]} {PORT}")
        if self.topology == "cluster":
            settings += ["cluster-enabled yes", f"cluster-node-timeout {DOWN_AFTER_MS}", f"cluster-announce-ip {ip}"]
            # Any replica may take over, however stale.
            settings.append("cluster-replica-validity-factor 0")
        return settings

    def _start_sentinels(self, folder: Path) -> None:
        until("the replicas", lambda: self.data[0].ask("INFO", "replication").count("state=online") == 2)
        for number, ip in enumerate(self.ips, 1):
            settings = [
                f"sentinel monitor primary {self.ips[0]} {PORT} 2",
                f"sentinel down-after-milliseconds primary {DOWN_AFTER_MS}",
                f"sentinel failover-timeout primary {2 * DOWN_AFTER_MS}",
                f"sentinel announce-ip {ip}",
            ]
            self.sentinels.append(Server(folder / f"sentinel-{number}", ip, SENTINEL_PORT, settings))
        until("the Sentinels", lambda: all("sentinels=3" in each.ask("INFO", "sentinel") for each in self.sentinels))

    def _stop(self) -> None:
        for server in self.data + self.sentinels:
            server.kill()

    @property
    def url(self) -> str:
        hosts = ",".join(f"{server.ip}:{server.port}" for server in self.sentinels or self.data)
        schemes = {
            "standalone": "redis://{}",
            "sentinel": "redis+sentinel://{}/primary",
            "cluster": "redis+cluster://{}",
        }
        return schemes[self.topology].format(hosts)

    def in_role(self, role: str) -> list[Server]:
        found = []
        for server in self.data:
            # One that is loading its data has no role yet.
            with suppress(Failed):
                if server.ask("ROLE").split()[0] == role:
                    found.append(server)
        return found

    def keys(self) -> set[str]:
        return {key for server in self.in_role("master") for key in server.ask("KEYS", "*").splitlines() if key}
