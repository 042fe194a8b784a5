"""What the figures were measured on."""

import json
import os
import platform
import re
import tomllib
from pathlib import Path

from .programs import HOLDFAST, PYTHON, ROOT, TOOLS, Command, output


def version(command: Command) -> str:
    return str(re.findall(r"\d+(?:\.\d+)+", output(command))[0])


def describe() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    crates = tomllib.loads((ROOT / "tests/bench/peers/rust/Cargo.lock").read_text())["package"]
    redisson = json.loads((TOOLS / "node/node_modules/node-redisson/package.json").read_text())["version"]
    redis_py = version([PYTHON, "-c", "import redis; print(redis.__version__)"])
    return {
        "Machine": f"{cores}, {memory:.0f} GiB, Linux {version(['uname', '-r'])}",
        "Holdfast": f"{version([HOLDFAST, '--version'])}, static release build, Rust {version(['rustc', '-V'])}",
        "Redis": version(["redis-server", "--version"]),
        "Kubernetes and client-go": version(["kube-scheduler", "--version"]),
        "etcd": version(["etcd", "--version"]),
        "flock": f"util-linux {version(['flock', '--version'])}",
        "rslock": next(crate["version"] for crate in crates if crate["name"] == "rslock"),
        "redis-py": f"{redis_py} with hiredis, Python {version([PYTHON, '--version'])}",
        "node-redisson": f"{redisson}, Node.js {version(['node', '--version'])}",
    }
