"""Nexmark's input: an auction site's persons, auctions and bids, as three CSV files in time order.

Of each 50 events one is a person, three are auctions and 46 are bids, and 10,000 happen in a
second. Half of the bids go to a hot auction, three in four come from a hot bidder, and three in
four auctions have a hot seller. Who is hot changes with every hundredth id. The others are drawn
from the newest 100 auctions or 1,000 persons, and from the next ten, which do not exist yet.

Nexmark pads its rows to 200, 500 and 100 bytes with the column `extra`. Here that column has only
eight characters, so the queries weigh more and the copying of text less.
"""

from pathlib import Path

import workload

FIRST_ID = 1000

# In Flink's types, and in the order of the files.
COLUMNS = {
    "persons": """id BIGINT, name STRING, email STRING, credit_card STRING, city STRING,
        state STRING, ts TIMESTAMP(3), extra STRING""",
    "auctions": """id BIGINT, item_name STRING, description STRING, initial_bid BIGINT,
        reserve BIGINT, ts TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT, category BIGINT,
        extra STRING""",
    "bids": """auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
        ts TIMESTAMP(3), extra STRING""",
}

# A hash of a hash, as DuckDB's hashes of several values are related where they share one.
MACROS = f"""
    CREATE MACRO draw(what, serial, size) AS (hash(hash(what, serial)) % size::UBIGINT)::BIGINT;
    CREATE MACRO pick(what, serial, choices) AS choices[1 + draw(what, serial, len(choices))];
    CREATE MACRO letters(what, serial, size) AS
        translate(left(md5(concat(what, serial)), size), '0123456789', 'ghijklmnop');
    CREATE MACRO cents(what, serial) AS
        round(100 * pow(10, draw(what, serial, 6000000) / 1e6))::BIGINT;
    CREATE MACRO clock(millis) AS
        strftime(epoch_ms(1710460800000 + millis), '%Y-%m-%d %H:%M:%S.%g');
    CREATE MACRO hot(newest) AS {FIRST_ID} + newest // 100 * 100;
    CREATE MACRO recent(what, serial, newest, active) AS
        {FIRST_ID} + newest + 10 - draw(what, serial, least(newest + 1, active) + 10);
"""

ROWS = {
    "persons": f"""
        SELECT {FIRST_ID} + round AS id,
               pick('given', serial, ['Ada', 'Bo', 'Cleo', 'Dev', 'Elif', 'Finn', 'Gita', 'Hugo'])
                   || ' ' || pick('family', serial, ['Ito', 'Jones', 'Khan', 'Lopez', 'Meyer'])
                   AS name,
               letters('user', serial, 7) || '@' || letters('host', serial, 5) || '.com' AS email,
               format('{{:04}} {{:04}} {{:04}} {{:04}}', draw('a', serial, 10000),
                      draw('b', serial, 10000), draw('c', serial, 10000), draw('d', serial, 10000))
                   AS credit_card,
               pick('city', serial, ['Tucson', 'Fresno', 'Boise', 'Salem', 'Tacoma', 'Casper'])
                   AS city,
               pick('state', serial, ['AZ', 'CA', 'ID', 'OR', 'WA', 'WY']) AS state,
               clock(millis) AS ts, letters('extra', serial, 8) AS extra
        FROM happenings WHERE place = 0
    """,
    # An auction lasts on average until 100 more have begun, which takes 167 ms.
    "auctions": f"""
        SELECT {FIRST_ID} + 3 * round + place - 1 AS id,
               letters('item', serial, 12) AS item_name,
               letters('description', serial, 32) AS description,
               cents('initial', serial) AS initial_bid,
               initial_bid + cents('reserve', serial) AS reserve,
               clock(millis) AS ts, clock(millis + 1 + draw('length', serial, 333)) AS expires,
               if(draw('hot seller', serial, 4) > 0, hot(round),
                  recent('seller', serial, round, 1000)) AS seller,
               10 + draw('category', serial, 5) AS category, letters('extra', serial, 8) AS extra
        FROM happenings WHERE place BETWEEN 1 AND 3
    """,
    "bids": """
        SELECT if(draw('hot auction', serial, 2) > 0, hot(3 * round + 2),
                  recent('auction', serial, 3 * round + 2, 100)) AS auction,
               if(draw('hot bidder', serial, 4) > 0, hot(round) + 1,
                  recent('bidder', serial, round, 1000)) AS bidder,
               cents('price', serial) AS price,
               if(draw('hot channel', serial, 2) > 0,
                  pick('channel', serial, ['web', 'app', 'mail', 'partner']),
                  'channel-' || draw('channel', serial, 10000)) AS channel,
               'https://example.com/' || letters('url', channel, 12) || '/item' AS url,
               clock(millis) AS ts, letters('extra', serial, 8) AS extra
        FROM happenings WHERE place > 3
    """,
}


def write(folder: Path, events: int) -> None:
    """Writes persons.csv, auctions.csv and bids.csv, with `events` rows in all."""
    database = workload.connect()
    database.execute(MACROS)
    database.execute(
        f"""
        CREATE VIEW happenings AS
        SELECT range AS serial, serial // 50 AS round, serial % 50 AS place, serial // 10 AS millis
        FROM range({events})
        """
    )
    for table, rows in ROWS.items():
        database.sql(rows).write_csv(str(folder / f"{table}.csv"))
