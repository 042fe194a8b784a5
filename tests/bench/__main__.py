"""Measures Holdfast beside its peers. Start it with `make bench`, or tests/bench/run."""

import argparse
import json
import queue
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict

from . import report
from .figures import Effort, Table
from .machine import describe
from .programs import OUTPUT
from .rows import commands, failover, library, operator, scale
from .stage import Stage, stage

ALONE: dict[str, Callable[[Effort], Iterator[Table]]] = {
    "handoff": library.handoff,
    "run-killed": commands.run_killed,
    "one-client": library.one_client,
    "separate-keys": library.separate_keys,
    "contention": library.contention,
    "commands": commands.commands,
    "renewals": operator.renewals,
    "elect-scale": scale.elect,
    "request-scale": scale.request,
    "item-scale": scale.items,
    "bystanders": scale.bystanders,
}
# These share one cluster. The first measures client-go while it waits, and the last leaves its pods behind.
ON_STAGE: dict[str, Callable[[Stage], Iterator[Table]]] = {
    "node-lost": failover.node_lost,
    "worker-killed": failover.worker_killed,
    "container-killed": failover.container_killed,
    "clean-stop": failover.clean_stop,
    "api-requests": failover.api_requests,
}
ROWS = [*ON_STAGE, *ALONE]
RESULTS = OUTPUT / "results.json"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tests/bench/run", description="Measures Holdfast beside its peers.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"all by default: {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="few samples and small sizes, to see that a row works")
    parser.add_argument("--no-build", action="store_true", help="measure the programs as they were last built")
    parser.add_argument("--report", action="store_true", help="put the last run's figures into docs/performance.md")
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"no row is called {unknown[0]}; choose from {', '.join(ROWS)}")
    return options


def measure(rows: list[str], effort: Effort) -> Iterator[tuple[str, list[Table]]]:
    """A row that fails gives no tables, and the others still run."""
    with ExitStack() as stack:
        staged: Stage | None = None
        for row in rows:
            began = time.monotonic()
            try:
                if row in ON_STAGE:
                    staged = staged or stack.enter_context(stage(effort))
                    tables = list(ON_STAGE[row](staged))
                else:
                    stack.close()
                    tables = list(ALONE[row](effort))
            except (AssertionError, OSError, RuntimeError, queue.Empty, subprocess.SubprocessError):
                traceback.print_exc()
                tables = []
            print(f"== {row} ({time.monotonic() - began:.0f} s)")
            yield row, tables


def main() -> int:
    options = arguments()
    if options.report:
        saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        if not saved.get("complete"):
            sys.exit("the last run was not a full one of every row; run 'make bench' first")
        report.publish([Table.from_json(table) for table in saved["tables"]], saved["machine"])
        return 0
    OUTPUT.mkdir(parents=True, exist_ok=True)
    for log in OUTPUT.glob("*.log"):
        log.unlink()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    machine, done = describe(), {}
    for row, tables in measure([row for row in ROWS if row in (options.rows or ROWS)], Effort(options.quick)):
        done[row] = tables
        print(*map(report.as_text, tables), sep="\n", flush=True)
        complete = not options.quick and all(done.get(row) for row in ROWS)
        so_far = [asdict(table) for tables in done.values() for table in tables]
        RESULTS.write_text(json.dumps({"complete": complete, "machine": machine, "tables": so_far}, indent=1))
    missed = [
        f"MISSED {table.title}: {target}"
        for tables in done.values()
        for table in tables
        for target, met in table.targets.items()
        if not met
    ]
    failed = [f"FAILED {row}" for row, tables in done.items() if not tables]
    print(*missed, *failed, f"The figures are in {RESULTS}.", sep="\n")
    return bool(failed)


sys.exit(main())
