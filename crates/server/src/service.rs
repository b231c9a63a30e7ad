//! The [`Service`] does the work that gRPC, HTTP and the PostgreSQL port share.
//!
//! The engine's calls block. So a request first waits for a turn in its lane, and then runs on a
//! thread that may block, with a handle for its own token and branch.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, future};
use reprise_engine::{
    ColumnType, Engine, QueryOptions, Rows, Scope, Script, StoredEvent, TokenOwner, Value,
    acknowledge, next_page,
};
use reprise_model::{Error, Result, Zone, proto};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Grant};
use crate::append::Appender;
use crate::cluster::Cluster;
pub use crate::jobs::{Items, STALL};
use crate::jobs::{Job, Lanes, Work};
use crate::metrics::Metrics;
use crate::threads::blocking;

pub struct Service {
    pub engine: Engine,
    pub access: Access,
    pub appender: Appender,
    pub metrics: Arc<Metrics>,
    pub stopping: CancellationToken,
    pub body_budget: Semaphore,
    /// Only a server of a shared store is in a cluster.
    pub cluster: Option<Arc<Cluster>>,
    lanes: Lanes,
}

/// A result whose first rows are known to have no error.
pub struct Table {
    pub columns: Vec<String>,
    pub types: Vec<ColumnType>,
    pub notices: Vec<String>,
    pub pages: Items<Vec<Vec<Value>>>,
}

enum Part {
    Head(Vec<String>, Vec<ColumnType>, Vec<String>),
    Rows(Vec<Vec<Value>>),
}

pub fn shutting_down() -> Error {
    Error::unavailable("the server is shutting down")
}

pub fn query_options(moment: proto::Moment) -> Result<QueryOptions> {
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let mut options = QueryOptions::default();
    options.timezone = given(moment.timezone).map(|zone| zone.parse()).transpose()?;
    options.at = given(moment.at);
    options.known_at = given(moment.known_at);
    Ok(options)
}

/// Gives the last statement's result.
pub fn run_script(
    engine: &Engine,
    grant: Grant,
    sql: &str,
    options: &QueryOptions,
) -> Result<Rows> {
    let script = Script::parse(sql)?;
    grant.require(Scope::of_script(&script))?;
    let rows = engine.query_with(sql, options);
    if script.writes() { rows.map_err(Error::with_unknown_outcome) } else { rows }
}

impl Service {
    pub fn new(
        lanes: Lanes,
        access: Access,
        appender: Appender,
        metrics: Arc<Metrics>,
        cluster: Option<Arc<Cluster>>,
    ) -> Self {
        Self {
            engine: lanes.engine.clone(),
            access,
            appender,
            metrics,
            stopping: CancellationToken::new(),
            body_budget: Semaphore::new(crate::body::BYTES_IN_FLIGHT),
            cluster,
            lanes,
        }
    }

    pub fn check_ready(&self) -> Result<()> {
        if self.stopping.is_cancelled() {
            return Err(shutting_down());
        }
        self.engine.write_failure().map_or(Ok(()), |error| Err(Error::unavailable(error)))
    }

    /// After this, reads see every commit that was acknowledged before it began.
    pub async fn catch_up(&self) -> Result<()> {
        match &self.cluster {
            Some(cluster) => cluster.catch_up().await,
            None => Ok(()),
        }
    }

    pub async fn admit(&self, grant: Grant, work: Work<'_>) -> Result<Job> {
        self.lanes.admit(grant, work).await
    }

    /// Runs short work on a thread that may block. It waits for no turn.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        blocking(move || work(&engine)).await
    }

    /// Runs short work on the line that a request is for, and within its token's restriction.
    pub async fn call_for<T: Send + 'static>(
        &self,
        grant: Grant,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.on_line(grant.branch).with_restriction(grant.restriction);
        blocking(move || work(&engine)).await
    }

    pub async fn for_branch(&self, mut grant: Grant, name: Option<String>) -> Result<Grant> {
        let Some(name) = name else { return Ok(grant) };
        grant.branch = self.call(move |engine| Ok(engine.on_branch(&name)?.branch_id())).await?;
        Ok(grant)
    }

    /// Returns the given zone, or else that of the request's line.
    pub fn zone(&self, grant: Grant, given: Option<Zone>) -> Result<Zone> {
        self.engine.on_line(grant.branch).zone_or(given)
    }

    pub async fn table(
        &self,
        grant: Grant,
        work: Work<'_>,
        start: impl FnOnce(&Engine) -> Result<Rows> + Send + 'static,
    ) -> Result<Table> {
        let mut parts = self.admit(grant, work).await?.produce(move |engine, give| {
            let mut rows = start(engine)?;
            let mut page = next_page(&mut rows)?;
            give(Part::Head(
                rows.columns().to_vec(),
                rows.exact_types().to_vec(),
                rows.notices().to_vec(),
            ))?;
            while !page.is_empty() {
                give(Part::Rows(page))?;
                page = next_page(&mut rows)?;
            }
            Ok(())
        });
        let Some(Part::Head(columns, types, notices)) = parts.try_next().await? else {
            return Err(Error::bug("a result has no head"));
        };
        let pages = parts.try_filter_map(|part| {
            future::ok(if let Part::Rows(rows) = part { Some(rows) } else { None })
        });
        Ok(Table { columns, types, notices, pages: pages.boxed() })
    }

    pub async fn query(&self, grant: Grant, sql: String, options: QueryOptions) -> Result<Table> {
        let text = sql.clone();
        self.table(grant, Work::Query(&text), move |engine| {
            run_script(engine, grant, &sql, &options)
        })
        .await
    }

    pub async fn state(&self, grant: Grant, entity: proto::EntityRequest) -> Result<Table> {
        grant.require(Scope::Read)?;
        let options = query_options(entity.moment.unwrap_or_default())?;
        self.table(grant, Work::Lookup, move |engine| {
            engine.state(&entity.entity_type, &entity.entity_id, &options)
        })
        .await
    }

    pub async fn events_of(
        &self,
        grant: Grant,
        entity: proto::EntityRequest,
    ) -> Result<Items<StoredEvent>> {
        grant.require(Scope::Read)?;
        let options = query_options(entity.moment.unwrap_or_default())?;
        Ok(self.admit(grant, Work::Lookup).await?.produce(move |engine, give| {
            engine
                .events_of(&entity.entity_type, &entity.entity_id, &options)?
                .try_for_each(|event| give(event?))
        }))
    }

    pub async fn acknowledge(
        &self,
        grant: Grant,
        request: proto::AcknowledgeRequest,
    ) -> Result<i64> {
        grant.require(Scope::Read)?;
        let failed =
            request.failed.into_iter().map(|failed| (failed.position, failed.error)).collect();
        let holder = self.access.holder(grant);
        self.call_for(grant, move |engine| {
            TokenOwner::check(holder.as_ref(), engine, &request.consumer)?;
            acknowledge(engine, &request.consumer, &request.done, failed)
        })
        .await
    }

    pub async fn add_schema(
        &self,
        grant: Grant,
        descriptor_set: Vec<u8>,
    ) -> Result<reprise_engine::Registered> {
        grant.require(Scope::Admin)?;
        self.call_for(grant, move |engine| engine.add_schema(&descriptor_set)).await
    }
}
