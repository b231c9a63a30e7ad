"""The queries of Nexmark that run on Flink as it is released.

Three are left out. Flink cannot run q6. The answer of q12 depends on the wall clock, and q13 looks
rows up in a file, which Flink's file source does not offer.
"""

from dataclasses import dataclass

TABLES = ["persons", "auctions", "bids"]
WATERMARK_SECONDS = 4

# What the two dialects write differently: Reprise's way, and then Flink's.
SPELLINGS = {
    "time": ("business_time", "ts"),
    "day": ("to_char(business_time, 'YYYY-MM-DD')", "DATE_FORMAT(ts, 'yyyy-MM-dd')"),
    "minute": ("to_char(business_time, 'HH24:MI')", "DATE_FORMAT(ts, 'HH:mm')"),
    # Only Flink joins events that are exactly one gap apart.
    "gap": ("INTERVAL '10.001' SECOND", "INTERVAL '10' SECOND"),
    "in_url": (
        "substring(url FROM 'com/([a-z]*)/')",
        "REGEXP_EXTRACT(url, 'com/([a-z]*)/', 1)",
    ),
    **{
        f"folder{number}": (
            f"split_part(url, '/', {number + 3})",
            f"SPLIT_INDEX(url, '/', {number + 2})",
        )
        for number in range(3)
    },
}

PRICE_RANGES = ["true", "price < 10000", "price BETWEEN 10000 AND 999999", "price >= 1000000"]


def counts(*counted: str) -> str:
    """Each count of all bids, and of those in each range of prices."""
    return ", ".join(
        f"count({what}) FILTER (WHERE {condition}) AS count_{kind}_{number}"
        for kind, what in enumerate(counted)
        for number, condition in enumerate(PRICE_RANGES)
    )


DAILY_COUNTS = counts("*", "DISTINCT bidder", "DISTINCT auction")


@dataclass(frozen=True)
class Query:
    """Both systems get the same text, but for the names of the tables and the spellings."""

    text: str
    view_has_watermark: bool = False
    # Where rows may tie for a rank, only these columns are the same in every right answer.
    compared: tuple[str, ...] = ()
    # Flink replaces a ranked row by the next with its key, and does not take the old one back.
    key: str = ""

    @property
    def tables(self) -> list[str]:
        return [table for table in TABLES if f"{{{table}}}" in self.text]

    def create_view(self, name: str) -> str:
        tables = {table: f"history.{table}" for table in self.tables}
        options = f" WITH (watermark_delay = '{WATERMARK_SECONDS}s')" * self.view_has_watermark
        query = self.text.format(**{key: ours for key, (ours, _) in SPELLINGS.items()}, **tables)
        return f"CREATE MATERIALIZED VIEW {name}{options} AS {query}"

    def for_flink(self) -> str:
        tables = {table: table for table in self.tables}
        return self.text.format(**{key: theirs for key, (_, theirs) in SPELLINGS.items()}, **tables)


QUERIES = {
    "q0": Query("SELECT auction, bidder, price, {time} AS ts, extra FROM {bids}"),
    "q1": Query("SELECT auction, bidder, 0.908 * price AS euros, {time} AS ts, extra FROM {bids}"),
    "q2": Query("SELECT auction, price FROM {bids} WHERE auction % 123 = 0"),
    "q3": Query("""
        SELECT p.name, p.city, p.state, a.id
        FROM {auctions} a JOIN {persons} p ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')
    """),
    "q4": Query("""
        SELECT category, avg(closing_price) AS average
        FROM (SELECT a.category, max(b.price) AS closing_price
              FROM {auctions} a JOIN {bids} b ON a.id = b.auction
              WHERE b.{time} BETWEEN a.{time} AND a.expires
              GROUP BY a.id, a.category)
        GROUP BY category
    """),
    "q5": Query(
        """
        WITH counts AS (
            SELECT auction, count(*) AS bid_count, window_start, window_end
            FROM TABLE(HOP(TABLE {bids}, DESCRIPTOR({time}),
                           INTERVAL '2' SECOND, INTERVAL '10' SECOND))
            GROUP BY auction, window_start, window_end)
        SELECT c.auction, c.bid_count
        FROM counts c
        JOIN (SELECT max(bid_count) AS most, window_start, window_end
              FROM counts GROUP BY window_start, window_end) m
        ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.bid_count >= m.most
        """,
        view_has_watermark=True,
    ),
    "q7": Query(
        """
        SELECT b.auction, b.price, b.bidder, b.{time} AS ts, b.extra
        FROM {bids} b
        JOIN (SELECT max(price) AS highest, window_end
              FROM TABLE(TUMBLE(TABLE {bids}, DESCRIPTOR({time}), INTERVAL '10' SECOND))
              GROUP BY window_start, window_end) m
        ON b.price = m.highest
        WHERE b.{time} BETWEEN m.window_end - INTERVAL '10' SECOND AND m.window_end
        """,
        view_has_watermark=True,
    ),
    # The auctions are imported after all the persons, so a watermark would make them late.
    "q8": Query("""
        SELECT p.id, p.name, p.window_start AS ts
        FROM (SELECT id, name, window_start, window_end
              FROM TABLE(TUMBLE(TABLE {persons}, DESCRIPTOR({time}), INTERVAL '10' SECOND))
              GROUP BY id, name, window_start, window_end) p
        JOIN (SELECT seller, window_start, window_end
              FROM TABLE(TUMBLE(TABLE {auctions}, DESCRIPTOR({time}), INTERVAL '10' SECOND))
              GROUP BY seller, window_start, window_end) a
        ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end
    """),
    "q9": Query(
        """
        SELECT id, item_name, description, initial_bid, reserve, expires, seller, category,
               bidder, price, ts, extra
        FROM (SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.expires,
                     a.seller, a.category, b.bidder, b.price, b.{time} AS ts, b.extra,
                     row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.{time}) AS place
              FROM {auctions} a JOIN {bids} b ON a.id = b.auction
              WHERE b.{time} BETWEEN a.{time} AND a.expires)
        WHERE place <= 1
        """,
        compared=("id", "description", "seller", "price", "ts"),
        key="id",
    ),
    "q10": Query("""
        SELECT auction, bidder, price, {time} AS ts, extra, {day} AS on_day, {minute} AS in_minute
        FROM {bids}
    """),
    "q11": Query(
        """
        SELECT bidder, count(*) AS bid_count, window_start AS ts
        FROM TABLE(SESSION(TABLE {bids} PARTITION BY bidder, DESCRIPTOR({time}), {gap}))
        GROUP BY bidder, window_start, window_end
        """,
        view_has_watermark=True,
    ),
    "q14": Query("""
        SELECT auction, bidder, 0.908 * price AS euros, {time} AS ts, extra,
               CASE WHEN extract(HOUR FROM {time}) BETWEEN 8 AND 18 THEN 'day'
                    WHEN extract(HOUR FROM {time}) NOT BETWEEN 7 AND 19 THEN 'night'
                    ELSE 'other' END AS daytime,
               char_length(extra) - char_length(replace(extra, 'c', '')) AS letters
        FROM {bids} WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
    """),
    "q15": Query("SELECT {day} AS on_day, " + DAILY_COUNTS + " FROM {bids} GROUP BY {day}"),
    "q16": Query(
        "SELECT channel, {day} AS on_day, max({minute}) AS last_minute, "
        + DAILY_COUNTS
        + " FROM {bids} GROUP BY channel, {day}"
    ),
    "q17": Query(
        "SELECT auction, {day} AS on_day, "
        + counts("*")
        + ", min(price) AS lowest, max(price) AS highest, avg(price) AS average, sum(price) AS total"
        + " FROM {bids} GROUP BY auction, {day}"
    ),
    "q18": Query(
        """
        SELECT auction, bidder, price, channel, url, ts, extra
        FROM (SELECT auction, bidder, price, channel, url, {time} AS ts, extra,
                     row_number() OVER (PARTITION BY bidder, auction ORDER BY {time} DESC) AS place
              FROM {bids})
        WHERE place <= 1
        """,
        compared=("auction", "bidder", "ts"),
        key="auction, bidder",
    ),
    "q19": Query(
        """
        SELECT * FROM (SELECT auction, bidder, price, channel, url, {time} AS ts, extra,
                              row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place
                       FROM {bids})
        WHERE place <= 10
        """,
        compared=("auction", "price", "place"),
        key="auction, place",
    ),
    "q20": Query("""
        SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.{time} AS ts, b.extra, a.item_name,
               a.description, a.initial_bid, a.reserve, a.expires, a.seller, a.category
        FROM {bids} b JOIN {auctions} a ON b.auction = a.id
        WHERE a.category = 10
    """),
    "q21": Query("""
        SELECT auction, bidder, price, channel,
               CASE lower(channel) WHEN 'web' THEN '0' WHEN 'app' THEN '1' WHEN 'mail' THEN '2'
                                   WHEN 'partner' THEN '3' ELSE {in_url} END AS channel_id
        FROM {bids}
        WHERE {in_url} IS NOT NULL OR lower(channel) IN ('web', 'app', 'mail', 'partner')
    """),
    "q22": Query("""
        SELECT auction, bidder, price, channel,
               {folder0} AS host, {folder1} AS folder, {folder2} AS page
        FROM {bids}
    """),
    "q23": Query("""
        SELECT b.auction, b.price, b.channel, b.url, b.{time} AS ts, p.name, p.email, p.city,
               a.item_name, a.expires
        FROM {bids} b JOIN {persons} p ON p.id = b.bidder JOIN {auctions} a ON a.seller = b.bidder
    """),
}
