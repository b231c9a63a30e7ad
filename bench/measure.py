"""Runs Reprise and its peers, each in a process of its own, and prints how they compare."""

import csv
import os
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import workload

Rows = list[list[str]]
T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: int
    rows: Rows


def process(command: list[str]) -> Run:
    """Times a command that prints CSV, from its start to its exit."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        rows = list(csv.reader(child.stdout or []))
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"failed: {' '.join(command)}")
    return Run(time.perf_counter() - started, usage.ru_maxrss // 1024, rows[1:])


def reprise_command(store: str | Path, *arguments: str | Path) -> list[str]:
    return [os.environ["REPRISE"], *map(str, arguments), "--store", str(store), "--format", "csv"]


def reprise(store: str | Path, *arguments: str | Path) -> Run:
    return process(reprise_command(store, *arguments))


def apart(work: Callable[..., T], *arguments: object) -> T:
    """Keeps this process small, as a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def duckdb(query: str) -> Run:
    """DuckDB's time leaves out starting Python and connecting."""
    return apart(_run_duckdb, query)


def _run_duckdb(query: str) -> Run:
    database = workload.connect()
    started = time.perf_counter()
    rows = database.execute(query).fetchall()
    seconds = time.perf_counter() - started
    texts = [["" if value is None else str(value) for value in row] for row in rows]
    return Run(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, texts)


def medians(repeats: int, *sides: Callable[[], Run]) -> list[Run]:
    """The sides take turns, so that a slow moment of the machine hits them alike."""
    rounds = [[side() for side in sides] for _ in range(repeats)]
    return [
        replace(
            max(runs, key=lambda run: run.peak_mb),
            seconds=statistics.median(run.seconds for run in runs),
        )
        for runs in zip(*rounds, strict=True)
    ]


def require_same(job: str, ours: Rows, theirs: Rows) -> None:
    if ours != theirs or not ours:
        raise SystemExit(f"{job}: the answers differ or are empty:\n{ours[:9]}\n{theirs[:9]}")


def report(job: str, ours: Run, peer: str, theirs: Run) -> None:
    print(
        f"{job}: {ours.seconds:.3f} s, {ours.peak_mb} MB."
        f" {peer}: {theirs.seconds:.3f} s, {theirs.peak_mb} MB."
        f" Speed ratio {theirs.seconds / ours.seconds:.2f}",
        flush=True,
    )
