"""Runs Reprise beside its peers, checks that their answers agree, and prints the ratios."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import append_jobs
import branch_jobs
import changelog_jobs
import cluster_jobs
import database_jobs
import explain_jobs
import import_jobs
import interface_jobs
import kafka_jobs
import lookup_jobs
import nexmark_jobs
import replay_jobs
import scale_jobs
import server_jobs
import store_jobs
import view_jobs
from store_jobs import Inputs

JOBS: dict[str, Callable[[Inputs], None]] = {
    "import": import_jobs.of_csv,
    "formats": import_jobs.of_formats,
    "spellings": import_jobs.of_spellings,
    "state": store_jobs.state,
    "lookups": lookup_jobs.lookups,
    "commits": store_jobs.many_commits,
    "restart": store_jobs.restart,
    "catch-up": view_jobs.catch_up,
    "windows": view_jobs.windows,
    "increments": view_jobs.increments,
    "recovery": view_jobs.recovery,
    "spilling": view_jobs.spilling,
    "readers": view_jobs.readers,
    "delay": changelog_jobs.delay,
    "nexmark": nexmark_jobs.nexmark,
    "scale": scale_jobs.scale,
    "shapes": scale_jobs.shapes,
    "explain": explain_jobs.explain,
    "branches": branch_jobs.branches,
    "appends": append_jobs.singly,
    "batches": append_jobs.in_batches,
    "stalls": append_jobs.stalls,
    "interfaces": interface_jobs.interfaces,
    "refusals": server_jobs.refusals,
    "soak": server_jobs.soak,
    "flood": replay_jobs.flood,
    "pace": replay_jobs.pace,
    "recording": replay_jobs.recording,
    "file": replay_jobs.to_file,
    "first-event": replay_jobs.first_event,
    "kafka": kafka_jobs.ingest,
    "databases": database_jobs.catch_up,
    "frames": database_jobs.frames,
    "failover": cluster_jobs.failover,
    "shared-log": cluster_jobs.appends,
    "cache": cluster_jobs.cache,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog="jobs:\n" + "\n".join(f"  {name:10} {job.__doc__}" for name, job in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="default: all")
    parser.add_argument("--events", type=int, default=10_000_000, help="default: 10 million")
    parser.add_argument("--repeats", type=int, default=3, help="runs for each median; default: 3")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}. There are {', '.join(JOBS)}")
    jobs: list[str] = arguments.jobs or list(JOBS)
    if "explain" in jobs and "REPRISE_PUBLIC_DATA" not in os.environ:
        parser.error(
            "the job explain needs online_retail.csv.gz (see docs/testing.md)."
            " Set REPRISE_PUBLIC_DATA to its folder, or name other jobs"
        )
    with tempfile.TemporaryDirectory(prefix="reprise-bench-") as folder:
        inputs = Inputs(Path(folder), arguments.events, arguments.repeats)
        for name in jobs:
            JOBS[name](inputs)


if __name__ == "__main__":
    main()
