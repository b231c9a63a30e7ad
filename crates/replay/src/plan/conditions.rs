//! Each flag of a selection becomes a condition on events. The conditions stay apart, so that an
//! empty selection can name the flag that nothing meets.

use datafusion::common::ScalarValue;
use datafusion::prelude::{DataFrame, Expr, ident, lit};
use reprise_model::{BusinessTime, Error, Result};
use reprise_query::Session;
use reprise_store::Header;

use super::Selection;

pub fn column(header: Header) -> Expr {
    ident(header.name())
}

/// Returns each condition of a selection after the flag that gave it.
pub fn conditions(
    session: &Session,
    selection: &Selection,
    events: &DataFrame,
) -> Result<Vec<(&'static str, Expr)>> {
    let mut conditions = Vec::new();
    if let Some(text) = &selection.condition {
        let condition = session.condition(text, events).map_err(|error| error.at("--where"))?;
        conditions.push(("--where", condition));
    }
    conditions.extend(of_span(session, selection)?);
    if let Some(any) = of_entities(session, &selection.entities)? {
        conditions.push(("--entity", any));
    }
    if !selection.traces.is_empty() {
        let traces = selection.traces.iter().map(lit).collect();
        conditions.push(("--trace", column(Header::TraceId).in_list(traces, false)));
    }
    Ok(conditions)
}

fn of_span(session: &Session, selection: &Selection) -> Result<Vec<(&'static str, Expr)>> {
    let zone = session.zone();
    let read = |flag: &str, text: &Option<String>| {
        text.as_deref().map(|text| zone.read(text).map_err(|error| error.at(flag))).transpose()
    };
    let from = read("--from", &selection.from)?;
    let until = read("--until", &selection.until)?;
    if from.zip(until).is_some_and(|(from, until)| from >= until) {
        return Err(Error::invalid("--from must lie before --until, which is not included"));
    }
    let time = || column(Header::BusinessTime);
    let nanos = || column(Header::BusinessNanos);
    let micros = |time: BusinessTime| {
        lit(ScalarValue::TimestampMicrosecond(Some(time.micros()), Some(zone.to_string().into())))
    };
    let extra = |time: BusinessTime| lit(i32::from(time.extra_nanos()));
    let mut conditions = Vec::new();
    if let Some(from) = from {
        let exactly = time().gt(micros(from)).or(nanos().gt_eq(extra(from)));
        conditions.push(("--from", time().gt_eq(micros(from)).and(exactly)));
    }
    if let Some(until) = until {
        let exactly = time().lt(micros(until)).or(nanos().lt(extra(until)));
        conditions.push(("--until", time().lt_eq(micros(until)).and(exactly)));
    }
    Ok(conditions)
}

fn of_entities(session: &Session, entities: &[(String, String)]) -> Result<Option<Expr>> {
    let is_entity = |(entity_type, id): &(String, String)| {
        Ok(column(Header::EntityType)
            .eq(lit(session.snapshot().table(entity_type)?.0))
            .and(column(Header::EntityId).eq(lit(id))))
    };
    let each = entities.iter().map(is_entity).collect::<Result<Vec<_>>>()?;
    // This condition is implied by the others, but lets the scan skip files.
    let has_id =
        column(Header::EntityId).in_list(entities.iter().map(|(_, id)| lit(id)).collect(), false);
    Ok(each.into_iter().reduce(Expr::or).map(|any| any.and(has_id)))
}
