"""Durable appends: beside Redis `XADD` with `appendfsync always`, and beside slow work."""

import os
import shutil
import statistics
import subprocess
from dataclasses import astuple, dataclass
from pathlib import Path

import measure
from servers import free_port, redis_command, reprise_server, running
from store_jobs import MAPPING, Inputs


@dataclass(frozen=True)
class Load:
    clients: int
    batch: int
    mode: str = ""
    seconds: int = 5
    starts_full: bool = False
    """Whether Reprise starts with the workload in its store. Redis always starts empty."""

    def command(self, target: str | Path) -> list[str]:
        program = Path(os.environ["REPRISE"]).parent / "examples" / "append_load"
        words = [program, target, self.clients, self.batch, self.seconds, *self.mode.split()]
        return [str(word) for word in words]

    def run(self, target: str | Path) -> "Figures":
        return Figures(*map(float, measure.process(self.command(target)).rows[0]))

    def __str__(self) -> str:
        return f"{self.clients} clients x {self.batch} {self.mode}".strip()


@dataclass(frozen=True)
class Figures:
    """Times are in milliseconds. A delay is from an event's sending until a subscriber has it."""

    events: float
    per_second: float
    p50: float
    p99: float
    p999: float
    longest: float
    delay_p50: float
    delay_p99: float
    delay_p999: float
    longest_delay: float

    def __str__(self) -> str:
        text = f"{self.per_second:,.0f}/s, p50 {self.p50} ms, p99 {self.p99} ms"
        delays = f", to the subscriber p50 {self.delay_p50} ms, p99 {self.delay_p99} ms"
        return text + (delays if self.delay_p50 else "")


def require_stored(store: Path, events: float) -> None:
    stored = measure.reprise(store, "sql", "SELECT count(*) FROM history.orders").rows
    measure.require_same("appends", stored, [[f"{events:.0f}"]])


def load_reprise(inputs: Inputs, load: Load) -> Figures:
    store = inputs.copy_of_store("appends") if load.starts_full else inputs.empty_store("appends")
    os.sync()
    with reprise_server(store) as served:
        figures = load.run(served.url)
    require_stored(store, figures.events + inputs.events * load.starts_full)
    shutil.rmtree(store)
    return figures


def load_redis(inputs: Inputs, load: Load) -> Figures:
    folder, port = inputs.empty_store("redis"), free_port()
    folder.mkdir()
    command = [*redis_command(folder, port), "--auto-aof-rewrite-percentage", "0"]
    os.sync()
    with running(command, port, folder / "redis.log"):
        figures = load.run(f"redis://127.0.0.1:{port}")
        count = ["redis-cli", "-p", str(port), "XLEN", "orders"]
        stored = subprocess.check_output(count, text=True)
    measure.require_same("appends", [[stored.strip()]], [[f"{figures.events:.0f}"]])
    shutil.rmtree(folder)
    return figures


def median_of(runs: tuple[Figures, ...]) -> Figures:
    return Figures(*map(statistics.median, zip(*map(astuple, runs), strict=True)))


def compare(inputs: Inputs, load: Load) -> None:
    rounds = [(load_reprise(inputs, load), load_redis(inputs, load)) for _ in range(inputs.repeats)]
    ours, theirs = map(median_of, zip(*rounds, strict=True))
    ratio = ours.per_second / theirs.per_second
    print(f"appends, {load}: {ours}. Redis: {theirs}. Ratio {ratio:.2f}", flush=True)


def singly(inputs: Inputs) -> None:
    """Appends of single events, and the delay to a subscriber, beside Redis."""
    for load in [Load(1, 1), Load(32, 1), Load(32, 1, "unary"), Load(32, 1, "subscribe")]:
        compare(inputs, load)


def in_batches(inputs: Inputs) -> None:
    """A minute of appends of 500 events to a store that has the workload, beside Redis."""
    compare(inputs, Load(4, 500, seconds=60, starts_full=True))


def stalls(inputs: Inputs) -> None:
    """The latency of 400 appends a second during an import, maintenance and an erasure."""
    store = inputs.copy_of_store("stalls")
    steps: list[list[str | Path]] = [
        ["import", inputs.workload(inputs.events, seed=2), *MAPPING],
        ["maintain", "--retention", "0s"],
        ["erase", "--entity", "orders/ORD-000000007", "--yes"],
    ]
    load, appended = Load(4, 1, "paced", seconds=3600), 0.0
    os.sync()
    with reprise_server(store) as served:
        for step in steps:
            command = load.command(served.url)
            pipe = subprocess.PIPE
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as producers:
                work = measure.reprise(served.url, *step)
                printed, _ = producers.communicate()
            figures = Figures(*map(float, printed.splitlines()[1].split(",")))
            appended += figures.events
            print(
                f"appends during {step[0]} ({work.seconds:.1f} s): {figures.events:,.0f} with"
                f" p50 {figures.p50} ms, p99.9 {figures.p999} ms, at most {figures.longest} ms",
                flush=True,
            )
    [[erased]] = measure.reprise(store, "sql", "SELECT count(*) FROM system.erased").rows
    require_stored(store, 2 * inputs.events + appended - int(erased))
