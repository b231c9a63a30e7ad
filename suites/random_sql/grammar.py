"""The forms of queries and expressions. A name in braces stands for one of that name's forms.

`@` stands for one of the tables that an expression can see. The names of those tables follow a
colon, so `{bool:ab}` is a condition on the tables `a` and `b`. `{0}` repeats what the first pair of
braces gave. A line is one form, and ` | ` separates several short ones.
"""


def forms(text: str) -> list[str]:
    return [form for line in text.strip().splitlines() for form in line.strip().split(" | ")]


# These end an expression, so they use no form that could go on for ever.
LEAVES = {
    "int": forms("""
        @.k | @.k | @.n | @.n | @.n | 0 | 1 | 2 | 3 | -7 | 10 | NULL::bigint | 2::smallint
    """),
    "huge": forms("@.big | @.big | 2147483647 | 9223372036854775807 | -9223372036854775808"),
    "num": forms("""
        @.amount | @.amount | @.rate | 0.5 | 2.7 | -2.5 | 3.0 | 100.0 | 0.001 | 1e3 | NULL::numeric
        12345678901234567890.5 | '1.25'::numeric
    """),
    "small": forms("@.rate | @.n | 1.5 | 2.0 | 0.25 | 3"),
    "float": forms("""
        @.ratio | @.ratio | @.measure::float8 | 0.1::float | '-0'::float8 | 2.5::double precision
        1e300::float8 | 0.5::real | @.n::float
    """),
    "bool": forms("@.paid | @.paid | true | false | NULL::boolean | @.k = 1 | @.n > 0"),
    "text": forms("@.region | @.region | @.code | 'north'::text | ''::text | 'Zoë 1'::text"),
    "date": forms("""
        @.business_time::date | @.due::date | DATE '2024-03-31' | DATE '2024-10-27' | NULL::date
        DATE '2024-01-31' | DATE '2024-07-02' | DATE '2024-12-30' | DATE '1991-04-14'
    """),
    "stamp": forms("""
        @.due::timestamp | @.business_time::timestamp | TIMESTAMP '2024-03-31 02:30:00'
        TIMESTAMP '2024-10-27 02:30' | TIMESTAMP '2024-07-02 02:00:00' | TIMESTAMP '2300-01-01'
    """),
    "instant": forms("""
        @.business_time | @.business_time | @.business_time | @.due::timestamptz
        TIMESTAMPTZ '2024-03-30 02:30' | TIMESTAMPTZ '2024-10-27 00:30:00+00'
        '2024-10-26 02:30:00 Europe/Berlin'::timestamptz
    """),
    "span": forms("""
        @.term::interval | @.term::interval | INTERVAL '1 day' | INTERVAL '7 days' | INTERVAL '1' DAY
        INTERVAL '24 hours' | INTERVAL '1 month' | INTERVAL '1 week' | INTERVAL '90' MINUTE
        INTERVAL '1 year 2 months 3 days 04:05:06.5' | INTERVAL '-1.5 days' | INTERVAL '0.5 month'
        INTERVAL '3 days ago' | INTERVAL 'P1DT12H' | INTERVAL '168:00:00' | INTERVAL '1-2'
    """),
    "clock": forms("@.business_time::time | TIME '23:30' | @.due::timestamp::time"),
}

WORDS = {
    "table": forms("sales | refunds | shops"),
    "compare": forms("= | = | <> | < | <= | > | >="),
    "plus": forms("+ | -"),
    "not": ["", "NOT "],
    "all": ["", " ALL"],
    "desc": ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"],
    "join": forms("JOIN | LEFT JOIN | RIGHT JOIN | FULL JOIN"),
    "set": forms(
        "UNION | UNION ALL | EXCEPT | EXCEPT ALL | EXCEPT ALL | INTERSECT | INTERSECT ALL"
    ),
    "quantifier": forms("ANY | ALL"),
    "extreme": forms("min | max"),
    "key": forms("k | k | n | region | amount | ratio | paid"),
    "zone": forms("""
        'America/Denver' | 'Europe/Berlin' | 'Asia/Shanghai' | 'UTC' | 'Asia/Kolkata' | 'CET'
        'UTC+3' | '-05:30' | 'PST' | INTERVAL '8 hours' | 'Australia/Lord_Howe'
    """),
    "date_field": forms("""
        year | month | day | quarter | week | dow | isodow | doy | isoyear | epoch | decade | century
    """),
    "clock_field": forms("hour | minute | second | milliseconds | microseconds | epoch"),
    "span_field": forms("year | month | day | hour | minute | second | epoch | quarter | week"),
    "unit": forms("year | quarter | month | week | day | day | hour | minute | second | century"),
    "stride": forms("'15 minutes' | '1 hour' | '1 day' | '7 days' | INTERVAL '36 hours'"),
    "literal_time": forms("""
        '2024-03-31' | '2024-03-31 02:30' | '2024-10-27 02:30:00' | '2024-07-02T02:00:00+08:00'
    """),
    "time_key": forms("""
        YYYY | MM | DD | HH24 | HH12 | MI | SS | MS | US | Mon | MONTH | FMMonth | Day | Dy | DDD | D
        ID | IW | IYYY | Q | WW | W | AM | p.m. | YY | FMDD | DDth | J | CC | RM | SSSS | TZ | OF
        TZH:TZM | "week" | FF2 | Y,YYY | yyyy | hh24 | FMHH12 | IDDD | AD
    """),
    "gap": ["-", " ", "/", ":", ", ", ""],
    "read_pattern": forms("""
        YYYY-MM-DD | DD.MM.YYYY | YYYYMMDD | DD Mon YYYY | FMMonth FMDD, YYYY | MM/DD/YY | IYYY-IW-ID
        YYYY-DDD | YYYY-MM-DD HH24:MI:SS | YYYY-MM-DD"T"HH24:MI:SS.US | YYYYMMDDHH24MISS | YYYY-MM
        Dy DD Mon YYYY HH12:MI AM | YYYY-MM-DD HH24:MI:SS.MS TZH:TZM | Month DDth YYYY | J
    """),
    "number_pattern": forms("""
        999 | 0000 | 990.00 | FM990.00 | FM999,999,990.00 | 9G999D99 | S990.9 | 990.99S | 999.9MI
        FM999.99 | 999PR | FM00 | 990.0% | 99.999 | SG990 | FM9990.099 | $990.00
    """),
    "instant_bound": forms("""
        DATE '2024-03-29' | TIMESTAMP '2024-03-30 02:30' | TIMESTAMPTZ '2024-10-26 02:30'
    """),
    "step": forms("INTERVAL '1 day' | '12 hours' | INTERVAL '1 month'"),
    "frame": [
        "",
        "",
        " ROWS BETWEEN 1 PRECEDING AND CURRENT ROW",
        " ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
        " ROWS BETWEEN CURRENT ROW AND 2 FOLLOWING",
    ],
}

EXPRESSIONS = {
    "int": forms("""
        {int} {plus} {int} | {int} * {int} | {int} / nullif({int}, 0) | {int} % nullif({int}, 0)
        -{int} | abs({int}) | mod({int}, 3) | {int} + {int} * {int} | {huge} / 2 | {huge} % 10
        CAST({small} AS integer) | @.amount::bigint | @.ratio::int | CAST(2.7 AS integer)
        {bool}::int | length({text}) | {date} - {date} | nullif({int}, {int})
        coalesce({int}, {int}) | greatest({int}, {int}) | least({int}, {huge})
        CASE WHEN {bool} THEN {int} ELSE {int} END | CASE {num} WHEN {int} THEN 1 WHEN 2.5 THEN 2 END
        CASE WHEN @.n <> 0 THEN 100 / @.n END | CASE WHEN @.n = 0 THEN 0 ELSE 100 % @.n END
        CASE WHEN @.code ~ '^-?[0-9]+$' THEN @.code::int END | {int} & {int} | {int} # 5
        strpos({text}, 'o') | gcd(@.n, 12)
    """),
    "num": forms("""
        {num} {plus} {num} | {num} * {small} | {num} * {int} | {num} / nullif({num}, 0) | {int} / 3.0
        {num} / nullif({int}, 0) | {num} % nullif({small}, 0) | -{num} | abs({num}) | sign({num})
        1.0 * {int} / 7 | {huge} * 1.5 | {huge}::numeric {plus} {huge} | {huge}::numeric * {huge}
        round({num}) | round({num}, 1) | round({num}, -1) | round({int}, 2) | trunc({num}, 1)
        round({small} * 1.5, @.k::int) | floor({num}) | ceil({num}) | trunc({num}) | div({num}, 0.7)
        CAST({num} AS numeric(38, 1)) | CAST({int} AS numeric) | CAST(@.ratio AS numeric(20, 2))
        CAST(@.n / 3.0::float AS numeric) | coalesce({num}, {int}) | greatest({num}, {int})
        CASE WHEN {bool} THEN {int} ELSE {num} END | nullif({num}, {int})
        CASE WHEN @.amount <> 0 THEN @.n / @.amount ELSE 0 END | @.rate ^ 3 | power(1.05, @.n)
        2.0 ^ @.rate | sqrt(abs({num})) | ln(abs(@.amount) + 0.5) | exp(@.rate) | log(abs(@.rate) + 1)
        log(2, abs(@.n) + 1) | extract({date_field} FROM {point}) | extract({clock_field} FROM {instant})
        extract({clock_field} FROM {stamp}) | extract({span_field} FROM {span})
        extract(timezone FROM {instant}) | extract({clock_field} FROM {clock})
    """),
    "float": forms("""
        {float} {plus} {float} | {float} * {small} | {float} / nullif({small}, 0) | -{float}
        {num}::float | {huge}::float8 | {int} ^ 2 | 2 ^ 3 ^ @.k | -2 ^ 2 + 1 * 2 ^ 3 | abs({float})
        round({float}) | floor({float}) | ceil({float}) | trunc({float}) | sqrt(abs({float}))
        coalesce({float}, {num}) | greatest({float}, {float}) | least({float}, {int}) | sign(@.ratio)
        CASE WHEN {bool} THEN {num} ELSE {float} END | nullif({float}, 0) | sqrt(abs({int}))
        date_part('{date_field}', {point}) | date_part('epoch', {span}) | ln(abs(@.n) + 1)
    """),
    "bool": forms("""
        {number} {compare} {number} | {float} {compare} {float} | {huge} {compare} {num}
        {point} {compare} {point} | {point} {compare} {point} | {span} {compare} {span}
        {instant} - {point} {compare} {span} | {instant} {compare} {literal_time}
        {date} {compare} {literal_time} | {text} {compare} {text} | {clock} < {clock}
        {point} {not}BETWEEN {point} AND {point} | {number} {not}BETWEEN {int} AND {num}
        {int} {not}IN ({int}, 2, NULL) | {int} {not}IN (1, 2, 3, 7, 10) | {num} {not}IN (2.5, {int})
        {float} {not}IN (0, 0.5, 1.5, 3.5) | {point} {not}IN ({date}, {instant})
        {span} {not}IN ('1 day', '1 mon') | {int} {compare} {quantifier} (ARRAY[1, {int}])
        @.k {not}IN (1, NULL) AND @.k {not}IN (1, 2, 3, NULL) | @.k IN (1, 2) AND @.k IN (3, 4)
        {bool} AND {bool} | {bool} OR {bool} | NOT {bool} | {bool} = {bool} | {bool} IS {not}TRUE
        {value} IS {not}NULL | {int} IS {not}DISTINCT FROM {int} AND {bool}
        {bool} IS {not}DISTINCT FROM {bool} OR {bool} | {float} IS {not}DISTINCT FROM {float}
        {span} IS DISTINCT FROM {span} | {point} IS NOT DISTINCT FROM {point}
        NOT {int} IS DISTINCT FROM {int} + 1 | {int} > {int} IS NULL
        ({int}, {text}) {compare} ({int}, {text}) | (@.k, @.n) {not}IN ((1, 0), (2, NULL))
        CASE WHEN {bool} THEN {bool} ELSE {bool} END | coalesce({bool}, {bool})
        CASE WHEN @.n <> 0 THEN 10 / @.n > 1 ELSE false END | @.n = 0 OR 10 / @.n > 1
        @.n <> 0 AND 10 / @.n > 1 | {text} {not}LIKE '%o_t%' | {text} || 1 + 1 = 'north2'
    """),
    "text": forms("""
        {text} || {text} | {text} || {int} | concat({text}, {bool}, {date}) | upper(@.region)
        {point}::text | {span}::text | {float}::text | @.amount::text | {bool}::text | {clock}::text
        round({num}, 2)::text | substr({text}, {int}::int, 2) | left({text}, {int}::int)
        {text}::varchar(3) | coalesce({text}, 'none') | lpad({text}, 4, '*') | split_part({text}, ' ', 1)
        to_char({point}, '{time_key}{gap}{time_key}{gap}{time_key}') | to_char({point}, '{time_key}')
        to_char({point}, 'YYYY-MM-DD') | to_char({span}, 'DD HH24:MI:SS') | to_char({clock}, 'HH12 AM')
        to_char({small}, '{number_pattern}') | to_char(@.amount, '{number_pattern}')
        to_char(@.n * @.rate, '{number_pattern}') | to_char(@.ratio, '{number_pattern}')
        replace({text}, 'o', '') | concat_ws('-', {text}, {instant}, {int}) | initcap(@.region)
    """),
    "date": forms("""
        {point}::date | date({instant}) | {date} {plus} @.n::int | 7 + {date}
        to_date(to_char({point}, '{read_pattern}'), '{1}') | make_date(2024, @.k::int, 28)
        coalesce({date}, {date}) | greatest({date}, '2024-06-01') | {point}::text::date
    """),
    "stamp": forms("""
        {point}::timestamp | {instant} AT TIME ZONE {zone} | {date} AT TIME ZONE {zone}
        {stamp} {plus} {span} | {date} {plus} {span} | {date} + {clock} | date_trunc('{unit}', {stamp})
        date_bin({stride}, {stamp}, TIMESTAMP '2001-01-01') | coalesce({date}, {stamp})
        make_timestamp(2024, 3, 31, @.k::int, 30, 0.5) | {stamp}::text::timestamp
        CAST(@.business_time AS timestamp(0))
    """),
    "instant": forms("""
        {point}::timestamptz | {stamp} AT TIME ZONE {zone} | {instant} {plus} {span}
        {instant} {plus} {span} | {span} + {instant} | {instant} + '1 day' | date_trunc('{unit}', {date})
        date_trunc('{unit}', {instant}) | date_trunc('{unit}', {instant}, 'America/Denver')
        date_bin({stride}, {instant}, TIMESTAMPTZ '2001-01-01') | to_timestamp(1711846800 + {small})
        to_timestamp(to_char({point}, '{read_pattern}'), '{1}') | {instant}::text::timestamptz
        coalesce({instant}, {point}) | least({instant}, {date}) | nullif({instant}, {date})
        CASE WHEN {bool} THEN {date} ELSE {instant} END | make_timestamptz(2024, 10, 27, @.k::int, 30, 0)
    """),
    "span": forms("""
        {instant} - {point} | {instant} - {point} | {stamp} - {stamp} | {date} - {stamp}
        {span} {plus} {span} | -{span} | {span} * {small} | @.n * INTERVAL '1 day' | {span} / 7
        age({point}, {point}) | justify_hours({span}) | justify_days({span}) | justify_interval({span})
        date_trunc('hour', {span}) | make_interval(days => @.n::int, secs => 1.5) | {clock} - {clock}
        coalesce({span}, {span}) | {span}::text::interval | greatest({span}, {span})
    """),
    "clock": forms("{clock} {plus} {span} | {instant}::time | make_time(@.k::int, 5, 7.25)"),
}

# These only choose among other forms.
CHOICES = {
    "number": forms("{int} | {num} | {float}"),
    "exact": forms("{int} | {num} | {huge}"),
    "point": forms("{date} | {stamp} | {instant} | {instant}"),
    "value": forms("{int} | {num} | {float} | {bool} | {text} | {point} | {span}"),
    "ordered": forms("{int} | {num} | {float} | {text} | {point} | {span}"),
    "aggregate": forms("""
        count(*) | count({value}) | count(DISTINCT {value}) | sum({exact}) | sum(DISTINCT {exact})
        avg({exact}) | avg(DISTINCT @.amount) | sum(@.ratio) | sum(DISTINCT @.ratio) | avg(@.ratio)
        sum(DISTINCT @.measure::float8) | {extreme}({ordered}) | {extreme}({ordered}) | sum({span})
        avg({span}) | stddev({small}) | variance(@.amount) | var_pop({int}) | stddev_pop(@.ratio)
        bool_and({bool}) | every({bool}) | bool_or({bool}) | sum(10 / @.n) FILTER (WHERE @.n <> 0)
        avg(@.amount / @.n) FILTER (WHERE @.n > 0) | count(*) FILTER (WHERE {bool})
        sum(@.amount) / nullif(sum(@.n), 0) | sum(@.n) / count(*) | round(avg(@.amount), 2)
        string_agg(@.entity_id, ',' ORDER BY {ordered}{desc}, @.entity_id)
        percentile_cont(0.25) WITHIN GROUP (ORDER BY {small}{desc})
    """),
    "window": forms("""
        rank() OVER (ORDER BY {ordered}{desc}) | dense_rank() OVER (PARTITION BY {value} ORDER BY @.n)
        rank() OVER (ORDER BY @.n) - rank() OVER (ORDER BY @.n DESC) | count(*) OVER (PARTITION BY {value})
        sum({exact}) OVER (PARTITION BY @.k ORDER BY @.entity_id{frame})
        avg({exact}) OVER (ORDER BY @.entity_id{frame}) | sum(@.ratio) OVER (ORDER BY @.entity_id{frame})
        {extreme}({ordered}) OVER (ORDER BY @.entity_id{frame}) | sum({span}) OVER (PARTITION BY @.k)
        {instant} - lag(@.business_time) OVER (ORDER BY @.business_time, @.entity_id)
        lead({int}, 2, 0.5) OVER (ORDER BY @.entity_id) | ntile(3) OVER (ORDER BY @.entity_id)
        first_value({value}) OVER (PARTITION BY @.k ORDER BY @.entity_id{frame})
        sum(@.n) OVER (ORDER BY @.n{desc} RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING)
        count(*) OVER (ORDER BY @.business_time{desc} RANGE INTERVAL '24 hours' PRECEDING)
        count(*) OVER (ORDER BY @.business_time RANGE INTERVAL '1 day' PRECEDING)
        sum(10 / @.n) FILTER (WHERE @.n <> 0) OVER (PARTITION BY @.k) | cume_dist() OVER (ORDER BY {number})
    """),
    # The outer table is a, and the subquery's own is b.
    "correlation": forms("""
        b.{key} = a.{0} | b.k = a.k | b.k = a.k AND {bool:b} | b.k = a.k AND {bool:ab} | {bool:ab} | {bool:b}
        b.k <= a.k | b.k = a.k OR b.n = a.n | b.k IS NOT DISTINCT FROM a.k | true | false | {bool:a}
        b.k = a.k AND EXISTS (SELECT 1 FROM {table} c WHERE c.n = b.n AND c.k <> a.k)
        b.n NOT IN (SELECT c.n FROM {table} c WHERE c.k = a.k)
    """),
    "rows": forms("""
        FROM {table} b WHERE {correlation} | FROM {table} b WHERE {correlation} | FROM {table} b
        FROM {table} b {join} {table} c ON c.k = b.k AND c.n <> a.n WHERE {correlation}
        FROM (SELECT * FROM {table} b WHERE {correlation} ORDER BY b.entity_id DESC LIMIT 2) b
    """),
    "membership": forms("""
        {int:a} {not}IN (SELECT {int:b} {rows}) | a.k {not}IN (SELECT b.k {rows})
        a.k NOT IN (SELECT b.n {rows}) | 3 NOT IN (SELECT b.k {rows}) | {not}EXISTS (SELECT 1 {rows})
        {number:a} {not}IN (SELECT {number:b} {rows}) | {point:a} {not}IN (SELECT {point:b} {rows})
        {span:a} {not}IN (SELECT {span:b} {rows}) | (a.k, a.n) {not}IN (SELECT b.k, b.n {rows})
        {number:a} {compare} {quantifier} (SELECT {number:b} {rows})
        a.k {not}IN (SELECT max(b.k) {rows}) | a.n {not}IN (SELECT count(*) {rows} GROUP BY b.region)
        {not}EXISTS (SELECT count(*) {rows}) | EXISTS (SELECT 1 {rows} GROUP BY b.k HAVING count(*) > 1)
        a.k {not}IN (SELECT b.k {rows} {set} SELECT c.n FROM {table} c)
        (SELECT count(*) {rows}) {compare} {int:a} | a.n < (SELECT coalesce(sum(b.n), 0) {rows})
    """),
    "condition": forms("""
        {membership} | {membership} | {membership} AND {bool:a} | {membership} OR {bool:a}
        NOT ({membership}) | ({membership}) IS NULL | {membership} AND {membership}
    """),
    "lookup": forms("""
        (SELECT {aggregate:b} {rows}) | (SELECT count(*) {rows}) | (SELECT count(*) + a.n {rows})
        (SELECT count(*) {rows} HAVING count(*) < 2) | (SELECT coalesce(max(b.n), -1) {rows})
        (SELECT {value:ab} {rows} ORDER BY b.entity_id LIMIT 1) | ({membership})
        (SELECT count(*) FROM {table} b WHERE b.k = a.k GROUP BY b.k)
        (SELECT b.n FROM sales b WHERE b.entity_id = a.entity_id) | (SELECT a.n + 1)
        (SELECT max(n) FROM (SELECT count(*) AS n {rows}) counted)
        CASE WHEN a.n <> 0 THEN (SELECT sum(b.k / a.n) {rows}) END
    """),
}

# Each kind of query, with its forms. One that ends in ORDER BY has a full order.
QUERIES = {
    "expressions": forms("""
        SELECT {value:a} AS x, {value:a} AS y FROM {table} a
        SELECT a.entity_id, {value:a} AS x FROM {table} a WHERE {bool:a}
        SELECT {bool:a} AS x FROM {table} a
    """),
    "time zones": forms("""
        SELECT {point:a} AS x, {point:a} AS y FROM {table} a
        SELECT sum(a.amount) AS x FROM sales a WHERE a.business_time >= {point:a} AND {bool:a}
        SELECT a.entity_id FROM sales a JOIN refunds b ON {point:a} = {point:b}
        SELECT {point:a} AS x, count(*) AS y FROM sales a GROUP BY 1
        SELECT x FROM generate_series({instant_bound}, {instant_bound} + INTERVAL '3 days', {step}) x
    """),
    "intervals and calendars": forms("""
        SELECT {span:a} AS x, {text:a} AS y FROM {table} a
        SELECT a.entity_id AS x, b.entity_id AS y FROM sales a JOIN refunds b ON a.k = b.k WHERE b.business_time - a.business_time {compare} {span:ab}
        SELECT a.entity_id AS x, b.entity_id AS y FROM sales a {join} refunds b ON a.k = b.k AND b.business_time BETWEEN a.business_time - INTERVAL '1 day' AND a.business_time + INTERVAL '1 month'
        SELECT {span:a} AS x, count(*) AS y FROM sales a GROUP BY 1
        SELECT to_char({point:a}, '{read_pattern}') AS x, sum(a.n) AS y FROM sales a GROUP BY 1
        SELECT a.entity_id FROM sales a ORDER BY {span:a}{desc}, 1
    """),
    "numbers": forms("""
        SELECT {number:a} AS x, {num:a} AS y FROM {table} a
        SELECT {aggregate:a} AS x, {aggregate:a} AS y FROM {table} a WHERE {bool:a}
        SELECT a.{key} AS x, {aggregate:a} AS y FROM sales a GROUP BY 1
        SELECT {value:a} AS x, {aggregate:a} AS y FROM sales a GROUP BY 1 HAVING count(*) > 1
        SELECT DISTINCT {float:a} AS x FROM sales a
        SELECT a.entity_id FROM sales a JOIN refunds b ON {number:a} = {number:b}
        SELECT a.entity_id FROM sales a ORDER BY {number:a}{desc}, 1 LIMIT 5
        SELECT a.k, a.paid, {aggregate:a} AS x FROM sales a GROUP BY ROLLUP (a.k, a.paid)
    """),
    "windows": forms("""
        SELECT a.entity_id, {window:a} AS x FROM {table} a
        SELECT entity_id FROM (SELECT a.entity_id, rank() OVER (PARTITION BY a.k ORDER BY {ordered:a}{desc}) AS r FROM sales a) ranked WHERE r <= 2
        SELECT a.entity_id, sum(a.n) OVER (w ORDER BY a.entity_id) AS x FROM sales a WINDOW w AS (PARTITION BY {value:a})
        SELECT DISTINCT ON (1) {value:a} AS x, a.entity_id FROM sales a ORDER BY 1, 2
    """),
    "sets": forms("""
        SELECT a.{key} AS x FROM {table} a {set} SELECT b.{0} FROM {table} b
        SELECT {number:a} AS x FROM {table} a {set} SELECT {number:b} FROM {table} b
        SELECT {point:a} AS x FROM {table} a {set} SELECT {point:b} FROM {table} b
        SELECT {span:a} AS x FROM {table} a {set} SELECT {span:b} FROM {table} b
        SELECT k, paid FROM sales {set} SELECT k, paid FROM refunds {set} SELECT n, NULL FROM shops
        SELECT count(*) AS x FROM (SELECT k FROM sales {set} (SELECT n FROM refunds {set} SELECT '2')) s
        SELECT column1 / 2 AS x FROM (VALUES (1), (2.5), (NULL), (7)) v {set} SELECT {int:a} FROM shops a
    """),
    "subqueries": forms("""
        SELECT a.entity_id FROM {table} a WHERE {condition}
        SELECT a.entity_id FROM {table} a WHERE {condition}
        SELECT a.entity_id, {condition} AS x FROM {table} a
        SELECT a.entity_id, {lookup} AS x FROM {table} a
        SELECT a.entity_id, {lookup} AS x, {lookup} AS y FROM {table} a WHERE {bool:a}
        SELECT count(*) FILTER (WHERE {membership}) AS x, count({lookup}) AS y FROM sales a
        SELECT a.k FROM sales a GROUP BY a.k HAVING sum(a.n) {compare} {quantifier} (SELECT b.n FROM refunds b WHERE b.k <> a.k)
        SELECT a.entity_id AS x, d.entity_id AS y FROM sales a {join} shops d ON d.k = a.k AND {membership}
        SELECT a.entity_id, l.x FROM sales a, LATERAL (SELECT {aggregate:b} AS x {rows}) l
        SELECT a.entity_id, l.n FROM sales a LEFT JOIN LATERAL (SELECT b.n {rows} ORDER BY b.entity_id LIMIT 2) l ON true
    """),
    "joins": forms("""
        SELECT {key}, a.n AS x, b.n AS y FROM sales a {join} refunds b USING ({0})
        SELECT k, a.k AS x, b.k AS y FROM sales a {join} refunds b USING (k) WHERE k {compare} 2
        SELECT * FROM (SELECT k, n FROM sales) a {join} (SELECT amount, k FROM shops) b USING (k)
        SELECT * FROM (SELECT region, k, n FROM sales) a NATURAL {join} (SELECT k, rate, region FROM shops) b
        SELECT k, count(*) AS x FROM sales a {join} refunds b USING (k) {join} shops c USING (k) GROUP BY k
        SELECT k FROM (SELECT k FROM shops) a {join} (SELECT amount AS k FROM refunds) b USING (k) ORDER BY k
        SELECT a.entity_id AS x, b.entity_id AS y FROM sales a {join} refunds b ON a.k = b.k AND {bool:ab} WHERE {bool:ab}
        SELECT a.entity_id AS x, b.entity_id AS y FROM shops a LEFT JOIN refunds b ON {bool:ab}
        SELECT count(*) AS x FROM sales a JOIN refunds b ON a.{key} IS NOT DISTINCT FROM b.{0} JOIN shops c ON c.k = b.k
        SELECT -a.n AS n, a.entity_id FROM sales a ORDER BY n + 1, 2
    """),
    "guards": forms("""
        SELECT entity_id FROM (SELECT a.entity_id, {small:a} / a.n AS x FROM sales a WHERE a.n <> 0) s WHERE x > 1 AND x < 50
        SELECT x FROM (SELECT a.n, 10 / a.n AS x FROM sales a) s WHERE n <> 0 AND x {compare} 2
        SELECT a.k, sum({small:a} / a.n) FILTER (WHERE a.n <> 0 AND {bool:a}) AS x FROM sales a GROUP BY 1
        SELECT 10 / a.n AS x, 10 / a.n + 1 AS y FROM sales a WHERE a.n <> 0 AND {bool:a}
        SELECT a.entity_id FROM sales a WHERE a.n - a.k <> 0 AND a.amount / (a.n - a.k) > 0.5
        SELECT a.entity_id FROM sales a WHERE a.code ~ '^-?[0-9]+$' AND a.code::int > {int:a}
        SELECT a.entity_id FROM sales a WHERE a.big BETWEEN 0 AND 100 AND a.big * a.big > 5
        SELECT a.entity_id FROM sales a JOIN refunds b ON a.k < b.k AND CASE WHEN a.n > b.n AND b.n <> 0 THEN a.k > 10 / b.n END
        SELECT a.entity_id FROM sales a {join} refunds b ON a.k = b.k WHERE b.n <> 0 AND a.n / b.n > 1
        SELECT k FROM sales GROUP BY k HAVING sum(n) <> 0 AND sum(amount) / sum(n) > 1
        SELECT CASE WHEN sum(n) = 0 THEN NULL ELSE sum(amount) / sum(n) END AS x FROM sales GROUP BY n
        SELECT count(*) AS x FROM (SELECT * FROM sales WHERE n <> 0) a JOIN refunds b ON 10 / a.n = b.n
    """),
}
