//! This module sets DataFusion up with Reprise's settings and functions.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::optimizer::Optimizer;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use reprise_model::{Result, Zone};

use crate::{dialect, exact, from_engine, json_items, json_value, pattern, to_timestamp};

pub const CATALOG: &str = "reprise";

/// Returns a state that plans expressions alone. Setting one up takes a fifth of a short query, so
/// the last one is kept.
pub fn engine_state(zone: &Zone) -> Result<SessionState> {
    static LAST: Mutex<Option<(Zone, SessionState)>> = Mutex::new(None);
    if let Some((_, state)) = LAST.lock().as_ref().filter(|(its, _)| its == zone) {
        return Ok(state.clone());
    }
    let state = engine_state_from(SessionStateBuilder::new().with_default_features(), zone)?;
    *LAST.lock() = Some((zone.clone(), state.clone()));
    Ok(state)
}

/// Returns a context that has catalogs of its own, with no tables yet.
pub fn engine_context(zone: &Zone) -> Result<SessionContext> {
    let state = engine_state(zone)?;
    let context = SessionContext::new_with_state(state);
    let catalog = MemoryCatalogProvider::new();
    catalog
        .register_schema("public", Arc::new(MemorySchemaProvider::new()))
        .map_err(from_engine)?;
    context.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
    context.register_catalog(CATALOG, Arc::new(catalog));
    Ok(context)
}

pub fn engine_state_from(mut builder: SessionStateBuilder, zone: &Zone) -> Result<SessionState> {
    let mut config = (builder.config().take().unwrap_or_default())
        .with_default_catalog_and_schema(CATALOG, "public")
        .with_round_robin_repartition(false);
    let options = config.options_mut();
    options.execution.time_zone = Some(zone.to_string());
    // The optimiser repeats its rules by itself. And what it proves to be never NULL is no error.
    options.optimizer.max_passes = 1;
    options.execution.skip_physical_aggregate_schema_check = true;
    options.sql_parser.enable_subquery_sort_elimination = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.explain.physical_plan_only = true;
    let mut state = dialect::install(builder, zone)
        .with_config(config)
        .with_optimizer_rules(dialect::optimizer(Optimizer::new().rules).rules)
        .build();
    for function in to_timestamp::functions(state.config_options()) {
        state.register_udf(function).map_err(from_engine)?;
    }
    state.register_udaf(exact::exact_sum()).map_err(from_engine)?;
    state.register_udf(json_items::function()).map_err(from_engine)?;
    state.register_udf(json_value::function()).map_err(from_engine)?;
    state.register_udf(pattern::reference_function()).map_err(from_engine)?;
    state.register_udwf(pattern::matches_function()).map_err(from_engine)?;
    crate::supervise::register_metered_functions(&mut state).map_err(from_engine)?;
    Ok(state)
}
