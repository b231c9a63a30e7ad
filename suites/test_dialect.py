"""The same SQL on Reprise and on a real PostgreSQL, which is the judge."""

import os
import subprocess
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import psycopg
import pytest

from random_sql import changes
from random_sql.trial import trial
from servers import free_port, postgres_command, running
from waiting import eventually

QUERIES = int(os.environ.get("REPRISE_QUERIES", "300"))
FIRST_SEED = int(os.environ.get("REPRISE_FIRST_SEED", "0"))
QUERIES_OF_A_SEED = 100
VIEWS_OF_A_SEED = 25
MOST_REFUSED = 0.03


@pytest.fixture(scope="module")
def postgres_url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("postgres"), free_port()
    # This locale orders text by its bytes, as Reprise does.
    flags = ["-A", "trust", "--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
    command = [*postgres_command(folder / "data", port, *flags), "--jit=off", "--fsync=off"]
    url = f"postgres://ada@127.0.0.1:{port}/postgres"

    def answers():
        try:
            psycopg.connect(url).close()
        except psycopg.OperationalError:
            return False
        return True

    with running(command, port, folder / "log"):
        eventually(answers, True)
        yield url


def test_postgresql_gives_the_answers_of_the_sql_cases(postgres_url):
    command = ["cargo", "test", "--workspace", "--test", "db", "sql_cases", "--", "--ignored"]
    environment = {**os.environ, "REPRISE_POSTGRES_URL": postgres_url}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "test result: ok. 1 passed" in done.stdout, done.stdout + done.stderr


def tried(run_trial, postgres_url, count, capsys):
    """Runs `count` queries for each seed, requires that no answer differs, and gives the counts."""
    seeds = range(FIRST_SEED, FIRST_SEED + -(-QUERIES // QUERIES_OF_A_SEED))
    with ProcessPoolExecutor() as pool:
        outcomes = list(pool.map(partial(run_trial, postgres_url, count=count), seeds))
    counts = sum((outcome.counts for outcome in outcomes), Counter())
    faults = [fault for outcome in outcomes for fault in outcome.faults]
    with capsys.disabled():
        print(*(refusal for outcome in outcomes for refusal in outcome.refusals), sep="\n")
        print(*(f"{count:7} {what}" for what, count in sorted(counts.items())), sep="\n")
    assert not faults, f"{len(faults)} answers differ:\n" + "\n".join(faults[:50])
    return counts


def test_random_queries_and_views_give_postgresqls_answers(postgres_url, capsys):
    counts = tried(trial, postgres_url, QUERIES_OF_A_SEED, capsys)
    assert counts["query answers"] > 2 * QUERIES, "PostgreSQL should answer most runs"
    assert counts["view answers"] > QUERIES * 3 / 4, "views should take nearly all queries"
    assert counts["query refusals"] <= MOST_REFUSED * counts["query answers"]


def test_random_views_give_postgresqls_answers_after_every_commit(postgres_url, capsys):
    counts = tried(changes.trial, postgres_url, VIEWS_OF_A_SEED, capsys)
    assert counts["view answers"] > QUERIES, "views should take nearly all queries"
