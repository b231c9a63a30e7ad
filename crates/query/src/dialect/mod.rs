//! This module makes DataFusion answer as PostgreSQL does.
//!
//! DataFusion reads most of PostgreSQL's SQL, but often means something else by it: a date is
//! midnight in UTC, a quotient is cut off, and `NOT IN` overlooks NULLs. So every query, view and
//! mapping passes through the same steps, which decide its meaning before DataFusion can.
//!
//! | Step | Works on | Decides |
//! |---|---|---|
//! | [`syntax`] | the parsed text | precedence, shorthands, and what is refused by name |
//! | [`relations`] | `FROM` and set operations | `USING`, `EXCEPT ALL`, the types of a `UNION` |
//! | [`typing`] | each expression, as it is planned | its type, and the kernel that computes it |
//! | [`rules`] | the whole plan | subqueries, equality of keys, and the order of conditions |
//! | [`kernels`] | columns of values | arithmetic, casts, calendars and patterns |
//!
//! For example, `business_time >= DATE '2024-07-02'` is parsed as usual. Typing then sees an instant
//! and a date, and converts the date with the cast kernel, in the query's zone. As the date is a
//! constant, DataFusion only ever sees a comparison of two instants.
//!
//! The judge is a real PostgreSQL: see "SQL against PostgreSQL" in `docs/testing.md`.

mod kernels;
mod keywords;
mod quoting;
mod relations;
mod rewrite_limits;
mod rules;
mod syntax;
pub mod types;
mod typing;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use reprise_model::Zone;

pub use self::kernels::{Arithmetic, Call, Interval, Kernel, Rounding, texts_of};
pub use self::keywords::{KEYWORDS, quote_ident};
pub use self::quoting::parse_ident;
pub use self::rules::{
    ALL_ROWS, SoundRelations, analyzer_for_views, is_any_value, lazy_value, optimizer,
};
pub use self::syntax::{
    GRAMMAR, all_expressions, array_items, expression, name_results, prepare, shown_name, written,
};
pub use self::typing::{OpenParameter, converted};

/// Puts the dialect's steps before DataFusion's own.
pub fn install(mut builder: SessionStateBuilder, zone: &Zone) -> SessionStateBuilder {
    let planner = Arc::new(typing::Planner { zone: zone.clone() });
    builder.expr_planners().get_or_insert_default().insert(0, planner.clone());
    builder.scalar_functions().get_or_insert_default().extend(typing::missing_functions());
    builder.scalar_functions().get_or_insert_default().extend(quoting::functions());
    builder
        .with_type_planner(planner)
        .with_relation_planners(vec![Arc::new(relations::Planner { zone: zone.clone() })])
        .with_physical_optimizer_rules(rules::physical_rules())
        .with_analyzer_rules(rules::analyzer())
}
