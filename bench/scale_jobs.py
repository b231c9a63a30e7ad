"""Benchmarks of large and of awkwardly shaped stores, under a limit on memory.

DuckDB works out the expected answers from the workload's formulas, so an input file can go as soon
as it is imported. Each step runs once. One that fails is reported, and the others still run.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import workload
from measure import Rows, Run, apart, duckdb, process, reprise, reprise_command, require_same
from store_jobs import MAPPING, TOTALS, Inputs

MEMORY = "2GB"
MOMENT = "'2024-03-15 02:00:00'"
TYPES, FIELDS = 1000, 500
BY_WINDOW = """
    SELECT window_start, region, count(*) AS events, sum(amount) AS total
    FROM TUMBLE(history.orders, business_time, INTERVAL '5' MINUTE)
    GROUP BY window_start, window_end, region
"""


@dataclass(frozen=True)
class Step:
    """A command of Reprise, and the DuckDB query for its answer, which may come in any order."""

    name: str
    arguments: list[str | Path]
    expected: str
    reading: str | None = None
    """A query for the answer, if the command does not print it."""
    pick: Callable[[Rows], Rows] = list
    """Finds the answer, if the command prints more."""

    def answer(self, store: Path, run: Run) -> Rows:
        if self.reading is not None:
            run = reprise(store, "sql", self.reading, "--memory", MEMORY)
        return sorted(self.pick(run.rows))

    def run(self, store: Path) -> Run:
        # If the machine runs out of memory, the kernel is to end this process and no other.
        command = reprise_command(store, *self.arguments, "--memory", MEMORY)
        run = process(["choom", "-n", "1000", "--", *command])
        require_same(self.name, self.answer(store, run), sorted(duckdb(self.expected).rows))
        return run


def attempt(title: str, step: Step, store: Path) -> Run | None:
    try:
        run = step.run(store)
    except SystemExit as failure:
        print(f"{title}, {step.name}: FAILED. {str(failure)[:1000]}", flush=True)
        return None
    print(f"{title}, {step.name}: {run.seconds:.3f} s, {run.peak_mb} MB", flush=True)
    return run


def run_steps(title: str, file: Path, steps: list[Step]) -> dict[str, Run | None]:
    """The first step imports `file` into a new store. Neither of them is left afterwards."""
    store, (importing, *others) = file.with_suffix(".store"), steps
    runs = {importing.name: attempt(title, importing, store)}
    file.unlink()
    runs |= {step.name: attempt(title, step, store) for step in others}
    shutil.rmtree(store, ignore_errors=True)
    return runs


def require_success(runs: list[Run | None]) -> None:
    if failures := runs.count(None):
        raise SystemExit(f"{failures} of {len(runs)} steps failed")


def cell(column: int) -> Callable[[Rows], Rows]:
    return lambda rows: [[row[column]] for row in rows]


def import_step(file: Path, events: int, *mapping: str) -> Step:
    return Step("import", ["import", file, *mapping], f"SELECT {events}", pick=cell(0))


def view_step(definition: str, reading: str, expected: str) -> Step:
    return Step("view", ["sql", f"CREATE MATERIALIZED VIEW v {definition}"], expected, reading)


def state_step(name: str, rows: str, moment: str | None = None) -> Step:
    """Totals by status of every order's state, at a moment or at the end of time."""
    table = f"orders FOR BUSINESS_TIME AS OF {moment}" if moment else "orders"
    states = f"""(SELECT arg_max(status, ts) AS status, arg_max(amount, ts) AS amount
                  FROM {rows} WHERE ts <= {moment or "'infinity'"} GROUP BY order_id)"""
    return Step(name, ["sql", TOTALS.format(table)], TOTALS.format(states))


def window_step(rows: str) -> Step:
    """A 5-minute view with no watermark, so that nothing is late."""
    return view_step(
        "AS" + BY_WINDOW,
        "SELECT to_char(window_start, '%F %R'), * EXCEPT (window_start) FROM v",
        f"""SELECT strftime(time_bucket(INTERVAL 5 MINUTE, ts), '%Y-%m-%d %H:%M'),
                   region, count(*), sum(amount)
            FROM {rows} GROUP BY ALL""",
    )


def scale_steps(file: Path, events: int) -> list[Step]:
    rows, count = workload.events_between(0, events), f"SELECT {events}"
    # With a LIMIT, the sort would keep only a few rows.
    ordered = f"""SELECT event_id, entity_id, status, customer, region FROM history.orders
                  ORDER BY event_id OFFSET {events - 5}"""
    joined = """SELECT a.status, count(*), sum(b.amount)
                FROM history.orders a JOIN history.orders b ON a.event_id = b.event_id GROUP BY 1"""
    return [
        import_step(file, events, *MAPPING),
        state_step("state at 02:00", rows, MOMENT),
        state_step("state at the end", rows),
        view_step(
            "WITH (watermark_delay = '15s') AS" + BY_WINDOW,
            "SELECT (SELECT sum(events) FROM v) + late_events FROM system.views",
            count,
        ),
        Step("replay", ["replay", "--to", "/dev/null"], count, pick=cell(2)),
        Step(
            "sort",
            ["sql", ordered],
            f"SELECT id, order_id, status, customer, region FROM {rows} ORDER BY id DESC LIMIT 5",
        ),
        Step("join", ["sql", joined], TOTALS.format(rows)),
        Step("maintain", ["maintain"], TOTALS.format(rows), TOTALS.format("history.orders")),
    ]


def scale(inputs: Inputs) -> None:
    """Import, state, a view, replay, a sort, a join and `maintain`, and ten times as much."""

    def run_all(events: int) -> dict[str, Run | None]:
        file = inputs.folder / "scale.csv"
        apart(workload.write, file, events)
        return run_steps(f"{events:,} events", file, scale_steps(file, events))

    small, large = run_all(inputs.events), run_all(inputs.events * 10)
    for name in small:
        if (before := small[name]) and (after := large[name]):
            print(
                f"{name}: {before.seconds:.3f} s, {before.peak_mb} MB."
                f" Ten times the events: {after.seconds:.3f} s, {after.peak_mb} MB."
                f" Ratio of times {after.seconds / before.seconds:.1f}"
            )
    require_success([*small.values(), *large.values()])


@dataclass(frozen=True)
class Shape:
    title: str
    file: Path
    rows: str
    """The DuckDB query for the file's content."""
    steps: list[Step]


def orders(title: str, file: Path, events: int, rows: str) -> Shape:
    steps = [
        import_step(file, events, *MAPPING),
        state_step("state", f"({rows})"),
        window_step(f"({rows})"),
    ]
    return Shape(title, file, rows, steps)


def one_entity(folder: Path, events: int) -> Shape:
    """No two events share a time, as DuckDB would not know which is the later."""
    rows = f"""SELECT id, 'ORD-1' AS order_id, status, epoch_ms(1710460800000 + serial) AS ts,
                      customer, region, amount
               FROM {workload.events_between(0, events)}"""
    return orders(f"one entity with {events:,} events", folder / "one.csv", events, rows)


def reverse_order(folder: Path, events: int) -> Shape:
    rows = f"""SELECT id, order_id, status, ts, customer, region, amount
               FROM {workload.events_between(0, events)} ORDER BY ts DESC"""
    return orders(f"{events:,} events in reverse order", folder / "reverse.csv", events, rows)


def many_types(folder: Path, events: int) -> Shape:
    """The file has the form of an export, where each event names its own type."""
    file, script = folder / "types.jsonl", folder / "types.sql"
    typed = f"""(SELECT 'type_' || serial // 5 % {TYPES} AS entity_type, *
                 FROM {workload.events_between(0, events)})"""
    rows = f"""SELECT id AS event_id, entity_type, order_id AS entity_id,
                      strftime(ts, '%Y-%m-%dT%H:%M:%S.%gZ') AS business_time,
                      {{'status': status, 'customer': customer, 'region': region}} AS payload
               FROM {typed}"""
    totals = "count(*), sum(customer), count(*) FILTER (WHERE status = 'DELIVERED')"
    names = (f"type_{number}" for number in range(min(TYPES, events // 5)))
    script.write_text("".join(f"SELECT '{name}', {totals} FROM {name};\n" for name in names))
    expected = f"""SELECT entity_type, {totals}
                   FROM (SELECT entity_type, arg_max(COLUMNS('status|customer'), ts)
                         FROM {typed} GROUP BY entity_type, order_id)
                   GROUP BY entity_type"""
    steps = [
        import_step(file, events),
        Step("state", ["sql", "-f", script], expected, pick=lambda rows: rows[::2]),
        view_step(
            "AS SELECT entity_type, count(*) AS events, max(entity_id) FROM events GROUP BY 1",
            "SELECT * FROM v",
            f"SELECT entity_type, count(*), max(order_id) FROM {typed} GROUP BY 1",
        ),
    ]
    return Shape(f"{events:,} events of {TYPES:,} types", file, rows, steps)


def many_fields(folder: Path, events: int) -> Shape:
    """Half of the cells are empty, so an entity's state comes from several of its events."""
    file, fields = folder / "wide.csv", [f"field_{number}" for number in range(FIELDS)]
    cells = ", ".join(
        f"nullif(greatest((hash(hash('{field}', serial)) % 2000)::BIGINT - 1000, 0), 0) AS {field}"
        for field in fields
    )
    rows = f"SELECT id, order_id, ts, region, {cells} FROM {workload.events_between(0, events)}"
    totals = f"SELECT count(*), {', '.join(f'sum({field})' for field in fields)} FROM {{}}"
    states = f"(SELECT arg_max(COLUMNS('field_'), ts) FROM ({rows}) GROUP BY order_id)"
    sums = ", ".join(f"sum({field}) AS {field}" for field in fields)
    by_region = f"SELECT region, {sums} FROM {{}} GROUP BY region"
    steps = [
        import_step(file, events, *MAPPING),
        Step("state", ["sql", totals.format("orders")], totals.format(states)),
        view_step(
            "AS " + by_region.format("history.orders"),
            "SELECT * FROM v",
            by_region.format(f"({rows})"),
        ),
    ]
    return Shape(f"{events:,} events with {FIELDS} fields", file, rows, steps)


def shapes(inputs: Inputs) -> None:
    """Import, state and a view of one huge entity, many types, many fields and reverse order."""
    runs: list[Run | None] = []
    for shape in [
        one_entity(inputs.folder, inputs.events // 2),
        many_types(inputs.folder, inputs.events // 10),
        many_fields(inputs.folder, inputs.events // 50),
        reverse_order(inputs.folder, inputs.events),
    ]:
        duckdb(f"COPY ({shape.rows}) TO '{shape.file}'")
        runs += run_steps(shape.title, shape.file, shape.steps).values()
    require_success(runs)
