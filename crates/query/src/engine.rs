//! DataFusion with Reprise's settings and functions.

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::optimizer::Optimizer;
use reprise_model::{Result, Zone};

use crate::{exact, from_engine, json_value, to_timestamp, without_dependencies};

pub const CATALOG: &str = "reprise";

/// It has no tables.
pub fn engine_state(zone: &Zone) -> Result<SessionState> {
    engine_state_from(SessionStateBuilder::new().with_default_features(), zone)
}

pub fn engine_state_from(mut builder: SessionStateBuilder, zone: &Zone) -> Result<SessionState> {
    let mut config = (builder.config().take().unwrap_or_default())
        .with_default_catalog_and_schema(CATALOG, "public")
        .with_round_robin_repartition(false);
    let options = config.options_mut();
    options.execution.time_zone = Some(zone.to_string());
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.explain.physical_plan_only = true;
    let mut state = builder
        .with_config(config)
        .with_analyzer_rules(exact::analyzer_rules(zone))
        .with_optimizer_rules(without_dependencies(Optimizer::new().rules))
        .build();
    for function in to_timestamp::functions(state.config_options()) {
        state.register_udf(function).map_err(from_engine)?;
    }
    state.register_udaf(exact::exact_sum()).map_err(from_engine)?;
    state.register_udf(json_value::function()).map_err(from_engine)?;
    state.register_expr_planner(Arc::new(exact::DerivedAggregates)).map_err(from_engine)?;
    Ok(state)
}
