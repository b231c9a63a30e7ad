"""Views and a real Flink find the same patterns and time-outs in random card payments."""

import random
import subprocess

import pytest

import flink

EVENTS = 3000
DELAY_SECONDS = 10
COLUMNS = "id INT, card STRING, kind STRING, amount INT, millis BIGINT"


@pytest.fixture
def both(store, tmp_path):
    """The rows of a view, which must be Flink's too. Events are out of order, and none is late."""
    draw = random.Random(1)
    seconds = sorted(range(EVENTS), key=lambda second: second + draw.uniform(0, DELAY_SECONDS))
    kinds = ["charge"] * 3 + ["refund", "look"]
    lines = [
        f"{second},C{draw.randrange(12)},{draw.choice(kinds)},{draw.randrange(1, 6)},"
        f"{1_710_460_800_000 + 1000 * second}\n"
        for second in seconds
    ]
    (tmp_path / "plain.csv").write_text("".join(lines))
    (tmp_path / "cards.csv").write_text("id,card,kind,amount,millis\n" + "".join(lines))
    mapping = ["--entity-type", "cards", "--entity-id", "card,kind", "--time", "millis"]
    store.run("import", tmp_path / "cards.csv", *mapping, "--id", "id,millis")

    def run(query, options=""):
        ours = query.format(cards="history.cards", time="business_time")
        store.run("sql", f"CREATE MATERIALIZED VIEW v {options} AS {ours}")
        theirs = query.format(cards="events", time="rowtime")
        file = tmp_path / "plain.csv"
        command = flink.command(tmp_path, file, COLUMNS, theirs, 1000 * DELAY_SECONDS)
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        rows = store.rows("SELECT * FROM v")
        view = [",".join("" if cell is None else str(cell) for cell in row) for row in rows]
        assert sorted(view) == sorted(printed.splitlines()[1:])
        return view

    return run


# No row fits two symbols that follow each other. Where one does, Flink sometimes passes over the
# shortest match of a reluctant symbol, if an earlier attempt is still open.
@pytest.mark.parametrize(
    "clauses",
    [
        """MEASURES A.id AS earlier, C.id AS later, COUNT(B.id) AS others
           AFTER MATCH SKIP PAST LAST ROW PATTERN (A B*? C) WITHIN INTERVAL '1' MINUTE
           DEFINE A AS A.kind = 'charge',
                  B AS B.kind = 'look' OR (B.kind = 'charge' AND B.amount <> A.amount),
                  C AS C.kind = 'charge' AND C.amount = A.amount""",
        """MEASURES FIRST(A.id) AS earliest, LAST(A.id, 1) AS before_last, SUM(A.amount) AS total
           AFTER MATCH SKIP TO NEXT ROW PATTERN (A{{2,}} B)
           DEFINE A AS A.kind = 'charge' AND SUM(A.amount) < 12, B AS B.kind = 'refund'""",
        """MEASURES A.id AS lowest, MAX(B.amount) AS highest, C.id AS fallen
           AFTER MATCH SKIP TO LAST C PATTERN (A B+ C)
           DEFINE B AS (LAST(B.amount, 1) IS NULL AND B.amount > A.amount)
                       OR B.amount > LAST(B.amount, 1),
                  C AS C.amount < LAST(B.amount)""",
    ],
)
def test_patterns(both, clauses):
    query = (
        f"SELECT * FROM {{cards}} MATCH_RECOGNIZE (PARTITION BY card ORDER BY {{time}} {clauses})"
    )
    assert len(both(query)) > 100


def test_time_outs(both):
    # Flink's watermark passes all events when its input ends, so the last ones are left out.
    query = f"""
        SELECT c.id FROM (SELECT * FROM {{cards}} WHERE kind = 'charge') c
        LEFT JOIN (SELECT * FROM {{cards}} WHERE kind = 'refund') r ON r.card = c.card
        AND r.{{time}} BETWEEN c.{{time}} AND c.{{time}} + INTERVAL '30' SECOND
        WHERE r.id IS NULL AND c.id < {EVENTS - 50}"""
    options = f"WITH (watermark_delay = '{DELAY_SECONDS}s', emit = 'on_close')"
    assert 500 < len(both(query, options)) < 1500
