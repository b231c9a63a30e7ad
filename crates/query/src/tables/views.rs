//! Materialized views are built on this crate, so it reaches them through [`ViewProvider`].

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::LogicalPlan;
use reprise_model::Result;

use super::{Point, Tables};
use crate::window::WindowCall;

/// These tables tell about views.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewFunction {
    /// This is `system.views`.
    Status,
    PeriodChanges,
    Changes,
    Changelog,
    LateEvents,
    Errors,
    Lateness,
}

impl ViewFunction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "system.views",
            Self::PeriodChanges => "system.period_changes",
            Self::Changes => "changes",
            Self::Changelog => "changelog",
            Self::LateEvents => "late_events",
            Self::Errors => "view_errors",
            Self::Lateness => "lateness",
        }
    }
}

pub trait ViewProvider: Send + Sync {
    fn view(&self, tables: &Tables, name: &str, point: Point) -> Result<Arc<dyn TableProvider>>;

    fn call(
        &self,
        function: ViewFunction,
        tables: &Tables,
        point: Point,
        arguments: &[String],
    ) -> Result<Arc<dyn TableProvider>>;

    /// A view's own query keeps its windows whole, to run them incrementally.
    fn window(&self, call: WindowCall) -> EngineResult<LogicalPlan> {
        call.into_plan()
    }
}
