//! An audit looks for faults in the way that events arrived, such as gaps and repeats in their
//! numbers, clocks that go back, and conflicts. Each check is a query.

use std::sync::Arc;

use datafusion::common::{ParamValues, ScalarValue};
use reprise_model::{KnownAt, Result, limits};
use reprise_query::{Session, Value, from_engine};
use serde::{Deserialize, Serialize};

use crate::table::{self, Row, whole};

const COMMON: &str = "entity_type, source_system, _version, record_time, position";

/// This query puts each event that its producer numbered within its entity beside the one before.
/// Bit 2 of `_flags` says that the store gave the number, which fills a gap and tells nothing of
/// clocks.
const BY_ENTITY: &str = "
    SELECT * FROM (
        SELECT *, 'shard_sequence of ' || entity_id AS series, shard_sequence AS number, true AS is_dense,
            lag(shard_sequence) OVER entity AS previous,
            lag(CASE WHEN _flags & 2 = 0 THEN business_time END) OVER entity AS previous_time
        FROM current_events WHERE entity_id IN (SELECT entity_id FROM current_events WHERE _flags & 2 = 0)
        WINDOW entity AS (PARTITION BY entity_type, entity_id ORDER BY shard_sequence, position))
    WHERE _flags & 2 = 0";

/// This query does the same for `global_sequence`, with bit 1. Sources that hardly repeat each
/// other's numbers share a counter. Numbers that seldom follow each other, such as Snowflake ids,
/// have no gaps to speak of.
const BY_COUNTER: &str = "
    WITH numbered AS (SELECT * FROM current_events WHERE _flags & 1 = 0),
    overlap AS (
        SELECT count(*) * 10 >= sum(sources) * 9 AS is_shared
        FROM (SELECT count(DISTINCT coalesce(source_system, '')) AS sources FROM numbered GROUP BY global_sequence)),
    counted AS (
        SELECT *, CASE WHEN NOT is_shared THEN source_system END AS counter FROM numbered CROSS JOIN overlap),
    steps AS (
        SELECT *, 'global_sequence' AS series, global_sequence AS number,
            lag(global_sequence) OVER (PARTITION BY counter ORDER BY global_sequence, position) AS previous,
            lag(business_time) OVER (PARTITION BY source_system ORDER BY global_sequence, position) AS previous_time
        FROM counted)
    SELECT *, sum(CASE WHEN number - 1 = previous THEN 1 WHEN number > previous THEN -1 END)
        OVER (PARTITION BY counter) >= 0 AS is_dense
    FROM steps";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Audit {
    pub entity_type: Option<String>,
    /// A version, a tag or a record time. Only what came after it is reported.
    pub since: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Audited {
    pub findings: Vec<Finding>,
    pub lateness: Vec<SourceLateness>,
    pub notes: Vec<String>,
}

/// All faults of one kind, in one entity type and from one source.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub entity_type: String,
    pub source: Value,
    pub count: i64,
    /// The first of the faults, in words.
    pub example: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SourceLateness {
    pub source: Value,
    pub events: i64,
    /// The seconds from business time to record time: the median, the 99th percentile and the most.
    pub seconds: Vec<Value>,
}

struct Check {
    kind: &'static str,
    /// The table or subquery that is checked. It must have the [`COMMON`] columns.
    from: String,
    condition: String,
    count: &'static str,
    example: &'static str,
}

fn checks() -> Vec<Check> {
    let check = |kind, from: &str, condition: &str, count, example| Check {
        kind,
        from: format!("({from})"),
        condition: condition.to_owned(),
        count,
        example,
    };
    let of_series = |from| {
        [
            check(
                "gap",
                from,
                "is_dense AND number - 1 > previous",
                "CAST(number AS DECIMAL(20, 0)) - previous - 1",
                "series, ' goes from ', previous, ' to ', number, ', at event ', event_id",
            ),
            check(
                "repeat",
                from,
                "number = previous",
                "1",
                "series, ' is ', number, ' again, at event ', event_id",
            ),
            check(
                "clock_backwards",
                from,
                "number > previous AND business_time < previous_time",
                "1",
                "'event ', event_id, ' follows by ', series, ', and its time goes back from ', previous_time, ' to ', business_time",
            ),
        ]
    };
    let attempts = "SELECT *, version AS _version FROM attempts";
    let attempt = "coalesce('event ' || event_id, 'an erased event'), ' at version ', _version";
    let lead = limits::CLOCK_LEAD_MICROS;
    let others = [
        check(
            "clock_ahead",
            "SELECT * FROM current_events",
            &format!("CAST(business_time AS BIGINT) - CAST(record_time AS BIGINT) > {lead}"),
            "1",
            "'event ', event_id, ' says ', business_time, ', and was recorded at ', record_time",
        ),
        check("conflict", attempts, "outcome = 'conflict'", "event_count", attempt),
        check("retry", attempts, "outcome = 'duplicate'", "event_count", attempt),
    ];
    [BY_ENTITY, BY_COUNTER].into_iter().flat_map(of_series).chain(others).collect()
}

fn rejections(entity_type: &str) -> Check {
    Check {
        kind: "rejected",
        from: format!("rejected('{}')", entity_type.replace('\'', "''")),
        condition: "true".to_owned(),
        count: "1",
        example: "'event ', event_id, ' would take ', entity_id, ' from ', coalesce(_from_state, 'no state'), ' to ', coalesce(_to_state, 'no state')",
    }
}

struct Auditor<'a> {
    session: &'a Session,
    /// The condition that picks the events to report. `$1` is the entity type.
    scope: String,
    entity_type: &'a str,
}

pub async fn audit(session: &Session, audit: &Audit) -> Result<Audited> {
    let snapshot = session.snapshot();
    let catalog = session.snapshot().catalog();
    let entity_type = audit.entity_type.as_deref().map(|name| snapshot.table(name)).transpose()?;
    let since = audit.since.as_deref().map(|text| KnownAt::parse(text, session.zone()));
    let after = match since.transpose()? {
        None => "true".to_owned(),
        Some(KnownAt::Time(time)) => format!("CAST(record_time AS BIGINT) > {}", time.micros()),
        Some(version) => format!("_version > {}", snapshot.moment(&version)?.version),
    };
    let auditor = Auditor {
        session,
        scope: format!("{after} AND ($1 = '' OR entity_type = $1)"),
        entity_type: entity_type.map_or("", |(name, _)| name),
    };
    auditor.register("current_events", session.whole_events(None)?.into_view())?;
    auditor.register("attempts", session.system_table("attempts")?)?;
    let mut audited = Audited { lateness: auditor.lateness().await?, ..Audited::default() };
    let machines =
        catalog.tables.iter().filter(|(_, it)| it.definition().rules.state_field.is_some());
    let machines: Vec<Check> = machines.map(|(name, _)| rejections(name)).collect();
    for check in checks().into_iter().chain(machines) {
        audited.findings.extend(auditor.find(&check).await?);
    }
    if audited.findings.iter().any(|finding| finding.kind == "gap") {
        audited.notes.push("an event that was voided or erased leaves a gap too".to_owned());
    }
    Ok(audited)
}

impl Auditor<'_> {
    fn register(
        &self,
        name: &str,
        table: Arc<dyn datafusion::catalog::TableProvider>,
    ) -> Result<()> {
        self.session.context().register_table(name, table).map(drop).map_err(from_engine)
    }

    async fn rows(&self, sql: &str) -> Result<Vec<Row>> {
        let plan = self.session.context().state().create_logical_plan(sql).await;
        let entity_type = ParamValues::from(vec![ScalarValue::from(self.entity_type)]);
        let plan =
            plan.and_then(|plan| plan.with_param_values(entity_type)).map_err(from_engine)?;
        table::run(self.session, plan).await
    }

    async fn find(&self, check: &Check) -> Result<Vec<Finding>> {
        let Check { kind, from, condition, count, example } = check;
        let scope = &self.scope;
        let sql = format!(
            "SELECT entity_type, source_system, sum(amount), first_value(example ORDER BY _version, position)
            FROM (SELECT {COMMON}, {count} AS amount, concat({example}) AS example FROM {from} WHERE {condition})
            WHERE {scope} GROUP BY 1, 2 ORDER BY 1, 2"
        );
        let finding = |row: Row| Finding {
            kind: (*kind).to_owned(),
            entity_type: row[0].to_string(),
            source: row[1].clone(),
            count: whole(&row[2]),
            example: row[3].to_string(),
        };
        Ok(self.rows(&sql).await?.into_iter().map(finding).collect())
    }

    async fn lateness(&self) -> Result<Vec<SourceLateness>> {
        let sql = format!(
            "SELECT source_system, count(*), round(approx_percentile_cont(0.5) WITHIN GROUP (ORDER BY late), 3),
                round(approx_percentile_cont(0.99) WITHIN GROUP (ORDER BY late), 3), round(max(late), 3)
            FROM (SELECT source_system, CAST(CAST(record_time AS BIGINT) - CAST(business_time AS BIGINT) AS DOUBLE) / 1000000 AS late
                FROM current_events WHERE {})
            GROUP BY 1 ORDER BY 1",
            self.scope
        );
        let of_source = |row: Row| SourceLateness {
            source: row[0].clone(),
            events: whole(&row[1]),
            seconds: row[2..].to_vec(),
        };
        Ok(self.rows(&sql).await?.into_iter().map(of_source).collect())
    }
}
