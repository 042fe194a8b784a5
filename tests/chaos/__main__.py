"""The command line. `make chaos` calls it through tests/tools/chaos."""

import argparse
import os
import signal
import sys
from pathlib import Path

from . import records
from .checker import check
from .cluster import Failed
from .report import report
from .run import run
from .servers import HOSTS
from .timeline import draw


def judge(folders: list[Path]) -> bool:
    runs = []
    for folder in folders:
        recorded = records.load(folder)
        verdict = check(recorded)
        (folder / "timeline.svg").write_text(draw(recorded, verdict))
        runs.append((recorded, verdict))
    print(report(runs))
    print("\nRecords, logs and timeline.svg are in", ", ".join(map(str, folders)))
    return not any(verdict.violations for _, verdict in runs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="chaos")
    verbs = parser.add_subparsers(dest="verb", required=True)
    strike = verbs.add_parser("run", help="make one run, under `tests/tools/stage run`, and record it in FOLDER")
    strike.add_argument("--topology", choices=list(HOSTS), required=True)
    strike.add_argument("--seed", type=int, required=True)
    strike.add_argument("--seconds", type=int, required=True, help="no round begins after this")
    strike.add_argument("folder", type=Path, metavar="FOLDER")
    verbs.add_parser("check", help="judge recorded runs").add_argument(
        "folders", type=Path, nargs="+", metavar="FOLDER"
    )
    args = parser.parse_args()
    try:
        if args.verb == "check":
            return 0 if judge(args.folders) else 1
        # It adds addresses and packet filters, which belong only in the cluster's own network.
        if "HOLDFAST_CLUSTER_TOOL" not in os.environ:
            parser.error("this needs the local cluster; use `make chaos`")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        run(args.topology, args.seed, args.seconds, args.folder)
    except (Failed, ValueError) as error:
        print(f"chaos: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


sys.exit(main())
