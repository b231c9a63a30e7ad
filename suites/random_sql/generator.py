"""Fills the grammar's forms at random."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from .grammar import CHOICES, EXPRESSIONS, LEAVES, QUERIES, WORDS

PLACE = re.compile(r"\{(\w+)(?::(\w+))?\}")
# How many expressions may lie inside each other.
DEPTH = 3


@dataclass(frozen=True)
class Query:
    kind: str
    sql: str


def fill(form: str, tables: str, depth: int, random: Random) -> str:
    given: list[str] = []
    # All columns of one form are of one table, so that a guard and its division agree.
    form = form.replace("@", random.choice(tables))

    def value(place: re.Match[str]) -> str:
        name = place[1]
        text = (
            given[int(name)] if name.isdigit() else choose(name, place[2] or tables, depth, random)
        )
        given.append(text)
        return text

    return PLACE.sub(value, form)


def choose(name: str, tables: str, depth: int, random: Random) -> str:
    if name in WORDS:
        return random.choice(WORDS[name])
    if name in CHOICES:
        return fill(random.choice(CHOICES[name]), tables, depth, random)
    if name in EXPRESSIONS and random.random() < depth / (DEPTH + 1):
        return f"({fill(random.choice(EXPRESSIONS[name]), tables, depth - 1, random)})"
    leaf = fill(random.choice(LEAVES[name]), tables, 0, random)
    return leaf if re.fullmatch(r"[\w.]+", leaf) else f"({leaf})"


def queries(random: Random) -> Iterator[Query]:
    while True:
        kind = random.choice(list(QUERIES))
        yield Query(kind, fill(random.choice(QUERIES[kind]), "a", DEPTH, random))
