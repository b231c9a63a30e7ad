"""The inputs that benchmarks share, and benchmarks of reading and restarting."""

import shutil
import subprocess
import time
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import workload
from measure import Run, apart, duckdb, medians, report, reprise, reprise_command, require_same

MAPPING = ["--entity-type", "orders", "--entity-id", "order_id", "--id", "id", "--time", "ts"]
TOTALS = "SELECT status, count(*), sum(amount) FROM {} GROUP BY status ORDER BY status"


@dataclass
class Inputs:
    """Files that several benchmarks use, each made when it is first needed."""

    folder: Path
    events: int
    repeats: int

    def workload(self, events: int, seed: int = 1) -> Path:
        path = self.folder / f"orders-{events}-{seed}.csv"
        if not path.exists():
            apart(workload.write, path, events, seed)
        return path

    def empty_store(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def import_all(self) -> Run:
        return reprise(self.empty_store("all"), "import", self.workload(self.events), *MAPPING)

    @property
    def csv(self) -> str:
        types = "{id: 'VARCHAR', amount: 'DECIMAL(10, 2)'}"
        return f"read_csv('{self.workload(self.events)}', types = {types})"

    def convert_all(self) -> Run:
        return duckdb(f"""
            SET temp_directory = '{self.folder}/spill';
            COPY (SELECT *, row_number() OVER (PARTITION BY order_id ORDER BY position)
                            AS shard_sequence
                  FROM (SELECT DISTINCT ON (id) *
                        FROM (SELECT row_number() OVER () AS position, * FROM {self.csv})
                        ORDER BY id, position)
                  ORDER BY position) TO '{self.folder}/all.parquet' (COMPRESSION zstd)
        """)

    @cached_property
    def store(self) -> Path:
        if not (self.folder / "all").exists():
            self.import_all()
        return self.folder / "all"

    def copy_of_store(self, name: str) -> Path:
        return shutil.copytree(self.store, self.empty_store(name))

    @cached_property
    def parquet(self) -> str:
        if not (self.folder / "all.parquet").exists():
            self.convert_all()
        return f"'{self.folder}/all.parquet'"


def state(inputs: Inputs) -> None:
    """All orders' state at one time, then totals, beside DuckDB on Parquet."""
    moment = "'2024-03-15 02:00:00'"
    states = f"""(SELECT arg_max(status, ts) AS status, arg_max(amount, ts) AS amount
                  FROM {inputs.parquet} WHERE ts <= {moment} GROUP BY order_id)"""
    ours, theirs = medians(
        inputs.repeats,
        partial(
            reprise, inputs.store, "sql", TOTALS.format(f"orders FOR BUSINESS_TIME AS OF {moment}")
        ),
        partial(duckdb, TOTALS.format(states)),
    )
    require_same("state at 02:00", ours.rows, theirs.rows)
    report("state at 02:00", ours, "DuckDB", theirs)


def many_commits(inputs: Inputs) -> None:
    """A query after 3,000 imports and `maintain`, beside the same events imported at once."""
    commits, whole = 3000, inputs.workload(inputs.events // 10)
    at_once, in_pieces = inputs.empty_store("at-once"), inputs.empty_store("in-pieces")
    reprise(at_once, "import", whole, *MAPPING)
    totals, piece = [0], inputs.folder / "piece.csv"
    with whole.open() as lines:
        rows = sum(1 for _ in lines) - 1
        lines.seek(0)
        header = next(lines)
        for commit in range(commits):
            count = rows * (commit + 1) // commits - rows * commit // commits
            piece.write_text(header + "".join(islice(lines, count)))
            [[appended, *_]] = reprise(in_pieces, "import", piece, *MAPPING).rows
            totals.append(totals[-1] + int(appended))
    reprise(in_pieces, "maintain")

    script = inputs.folder / "versions.sql"
    counts = (
        f"SELECT count(*) FROM events VERSION AS OF {number};" for number in range(commits + 1)
    )
    script.write_text("\n".join(counts))
    answers = reprise(in_pieces, "sql", "-f", script).rows[::2]
    require_same("every version", answers, [[str(total)] for total in totals])
    for table in ["orders", "history.orders"]:
        sides = (partial(reprise, at, "sql", TOTALS.format(table)) for at in [in_pieces, at_once])
        ours, theirs = medians(inputs.repeats * 5, *sides)
        require_same(table, ours.rows, theirs.rows)
        report(f"totals of {table} after {commits} commits", ours, "Imported at once", theirs)


def restart(inputs: Inputs) -> None:
    """The first commit after a killed import, beside the same with a hundredth of the history."""
    small, large = inputs.empty_store("small"), inputs.empty_store("large")
    reprise(small, "import", inputs.workload(inputs.events // 100), *MAPPING)
    shutil.copytree(inputs.store, large)
    doomed = inputs.workload(inputs.events // 50, seed=2)

    def crash_and_commit(store: Path) -> Run:
        command = reprise_command(store, "import", "-", *MAPPING)
        with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
            assert child.stdin is not None
            with doomed.open("rb") as rows:
                shutil.copyfileobj(rows, child.stdin)
            child.stdin.flush()
            child.kill()
        row = inputs.folder / "row.csv"
        row.write_text(f"id,order_id,ts\n{time.time_ns()},ORD-1,2024-03-15 12:00\n")
        return reprise(store, "import", row, *MAPPING)

    sides = (partial(crash_and_commit, store) for store in [large, small])
    ours, theirs = medians(inputs.repeats * 3, *sides)
    report("restart and one commit", ours, "A hundredth of the history", theirs)
