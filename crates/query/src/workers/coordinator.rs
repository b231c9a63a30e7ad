//! The coordinator plans a query, and hands its stages to workers.

use std::net::IpAddr;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result as EngineResult};
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::DataFrame;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse as Tasks, DistributedExt,
    DistributedLeafExec, GetWorkerInfoRequest, NetworkBoundaryExt, ScaleUpLeafNodeEvent,
    ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, WorkerResolver, display_plan_ascii,
};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};
use reprise_store::Snapshot;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderMap, HeaderValue, Request};
use tonic::{Code, Status};
use tower::ServiceExt;
use url::Url;

use super::channels::Channels;
use super::codec::Codec;
use super::{RELEASE, ZONE_HEADER, calls};
use crate::supervise::Running;
use crate::tables::{ScanExec, Tables};
use crate::{from_engine, to_engine};

/// So much of a result is held back, so that the query can start again without anyone noticing.
const HELD_BYTES: usize = 32 << 20;

/// Workers are the processes that share queries.
#[derive(Clone)]
pub struct Workers {
    urls: Vec<Url>,
    authorization: HeaderValue,
    channels: Channels,
}

/// A bare `HOST:PORT` has TLS unless it is on this machine, so that no token leaves it in the clear.
fn url_of(address: &str) -> Result<Url> {
    let address = address.trim().trim_end_matches('/');
    let (scheme, server) = address.split_once("://").unwrap_or(("", address));
    let (host, port) = server.rsplit_once(':').unwrap_or_default();
    let is_local = host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let scheme = match scheme {
        "" if is_local => "http",
        "" => "https",
        given => given,
    };
    let is_plain = matches!(scheme, "http" | "https")
        && port.parse::<u16>().is_ok()
        && !server.contains(['/', '@']);
    Url::parse(&format!("{scheme}://{server}")).ok().filter(|_| is_plain).ok_or_else(|| {
        Error::invalid(format!("a worker is at HOST:PORT, and {} is not that", quote(address)))
    })
}

impl Workers {
    pub fn new(addresses: &[String], token: &str, authority: Option<String>) -> Result<Self> {
        let mut urls = addresses.iter().map(|it| url_of(it)).collect::<Result<Vec<_>>>()?;
        urls.sort();
        urls.dedup();
        if urls.len() < 2 {
            return Err(Error::invalid("sharing a query takes two workers or more"));
        }
        let authorization = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Error::invalid("a token must be one word of printable ASCII"))?;
        Ok(Self { urls, authorization, channels: Channels::new(authority) })
    }

    /// Gives nothing if the query is to run in this process, and notes why.
    pub(crate) async fn plan(
        self: &Arc<Self>,
        frame: &DataFrame,
        tables: &Tables,
    ) -> Result<Option<(Arc<dyn ExecutionPlan>, TaskContext)>> {
        let stays = |why: &str| {
            tables.note(format!("the workers were not used, as {why}"));
            Ok(None)
        };
        let (state, query) = frame.clone().into_parts();
        if may_have_too_many_values(&query).map_err(from_engine)? {
            return stays("a subquery that stands for one value has no aggregate or LIMIT 1");
        }
        let codec = Codec { snapshot: tables.snapshot.clone(), name: "the caller".to_owned() };
        let mut state =
            self.distributed_state(state, codec.clone(), tables).map_err(from_engine)?;
        let optimized = state.optimize(&query).map_err(from_engine)?;
        let headers = self.headers(tables, &optimized).map_err(from_engine)?;
        state.set_distributed_passthrough_headers(headers).map_err(from_engine)?;
        let whole =
            DefaultPhysicalPlanner::default().create_physical_plan(&optimized, &state).await;
        let whole = whole.map_err(from_engine)?;
        if !whole.exists(|node| Ok(node.is::<ScanExec>())).map_err(from_engine)? {
            return Ok(None);
        } else if physical_plan_to_bytes_with_extension_codec(whole, &codec).is_err() {
            return stays(
                "they cannot read views, runs, external tables or the larger system tables, or recurse",
            );
        }
        self.check().await?;
        let shared = state.query_planner().create_physical_plan(&optimized, &state).await;
        let shared = shared.map_err(from_engine)?;
        if !shared.exists(|node| Ok(node.is_network_boundary())).map_err(from_engine)? {
            return stays("the query has too little work to share");
        }
        Ok(Some((shared, TaskContext::from(&state))))
    }

    fn headers(&self, tables: &Tables, plan: &LogicalPlan) -> EngineResult<HeaderMap> {
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, self.authorization.clone())]);
        let zone = HeaderValue::try_from(tables.zone.to_string());
        headers.insert(ZONE_HEADER, zone.map_err(|error| to_engine(Error::bug(error)))?);
        headers.insert(calls::HEADER, calls::header(plan)?);
        Ok(headers)
    }

    fn distributed_state(
        self: &Arc<Self>,
        mut state: SessionState,
        codec: Codec,
        tables: &Tables,
    ) -> EngineResult<SessionState> {
        state.config_mut().set_extension(self.clone());
        let options = state.config_mut().options_mut();
        // With one partition, a plan would not bring an entity's or a group's rows together.
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
        let snapshot = tables.snapshot.clone();
        Ok(SessionStateBuilder::new_from_existing(state)
            .with_distributed_worker_resolver((**self).clone())
            .with_distributed_channel_resolver(self.channels.clone())
            .with_distributed_user_codec(codec)
            .with_distributed_desired_task_count_handler(task_count)
            .with_distributed_scale_up_leaf_node_handler(move |event: ScaleUpLeafNodeEvent<'_>| {
                Some(split(event.plan, event.plan.downcast_ref()?, event.task_count, &snapshot))
            })
            .with_distributed_planner()
            .build())
    }

    /// Gives nothing if the query is to run in this process. If a worker dies before the result is
    /// complete, or too large to hold back, the others run the query again.
    pub(crate) async fn execute(
        self: &Arc<Self>,
        frame: &DataFrame,
        tables: &Tables,
    ) -> Result<Option<SendableRecordBatchStream>> {
        let mut workers = self.clone();
        loop {
            let failure = match workers.try_executing(frame, tables).await {
                Err(failure) => failure,
                done => return done,
            };
            let mut gone = Vec::new();
            for url in &workers.urls {
                match workers.check_one(url).await {
                    Err(error) if error.kind() == ErrorKind::Unavailable => gone.push((url, error)),
                    _ => {}
                }
            }
            let mut urls = workers.urls.clone();
            urls.retain(|url| gone.iter().all(|(other, _)| *other != url));
            if gone.is_empty() || urls.is_empty() {
                return Err(gone.pop().map_or(failure, |(_, error)| error));
            }
            for (_, error) in &gone {
                tables.note(format!("{error}. Its part was run elsewhere"));
            }
            if urls.len() < 2 {
                return Ok(None);
            }
            workers = Arc::new(Self { urls, ..(**self).clone() });
        }
    }

    async fn try_executing(
        self: &Arc<Self>,
        frame: &DataFrame,
        tables: &Tables,
    ) -> Result<Option<SendableRecordBatchStream>> {
        let Some((plan, mut task)) = self.plan(frame, tables).await? else { return Ok(None) };
        if let Some(runtime) = Running::current_memory() {
            task = task.with_runtime(runtime);
        }
        let mut rows = execute_stream(plan, Arc::new(task)).map_err(from_engine)?;
        let schema = rows.schema();
        let mut held = Vec::new();
        let mut bytes = 0;
        while bytes < HELD_BYTES {
            let Some(batch) = rows.try_next().await.map_err(from_engine)? else {
                return Ok(Some(Box::pin(RecordBatchStreamAdapter::new(
                    schema,
                    stream::iter(held),
                ))));
            };
            bytes += batch.get_array_memory_size();
            held.push(Ok(batch));
        }
        let workers = self.clone();
        // An error names the worker that has gone, if one has.
        let rest = rows.or_else(move |error| {
            let workers = workers.clone();
            async move { Err(workers.check().await.err().map_or(error, to_engine)) }
        });
        Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(held).chain(rest)))))
    }

    async fn check(&self) -> Result<()> {
        let checks: Vec<_> = self.urls.iter().map(|url| self.check_one(url)).collect();
        try_join_all(checks).await?;
        Ok(())
    }

    async fn check_one(&self, url: &Url) -> Result<()> {
        let named =
            |error: Error| error.at(format!("the worker {}", url.as_str().trim_end_matches('/')));
        match self.release_of(url).await.map_err(|error| named(refusal(error)))? {
            release if release == RELEASE => Ok(()),
            other => Err(named(Error::invalid(format!(
                "it runs Reprise {other}, and this is {RELEASE}"
            )))),
        }
    }

    async fn release_of(&self, url: &Url) -> EngineResult<String> {
        let authorization = self.authorization.clone();
        let channel =
            self.channels.to(url)?.map_request(move |mut request: Request<tonic::body::Body>| {
                request.headers_mut().insert(AUTHORIZATION, authorization.clone());
                request
            });
        let mut client = create_worker_client(BoxCloneSyncChannel::new(channel));
        Ok(client.get_worker_info(GetWorkerInfoRequest {}).await?.version)
    }
}

impl WorkerResolver for Workers {
    fn get_urls(&self) -> EngineResult<Vec<Url>> {
        Ok(self.urls.clone())
    }
}

fn refusal(error: DataFusionError) -> Error {
    let DataFusionError::External(cause) = &error else { return from_engine(error) };
    match cause.downcast_ref::<Status>() {
        Some(status) if status.code() == Code::Unauthenticated => {
            Error::new(ErrorKind::Unauthenticated, "it has another token")
        }
        Some(status) if status.code() == Code::Unimplemented => {
            Error::invalid("something else than `reprise worker` listens there")
        }
        Some(status) => Error::unavailable(format!("it does not answer: {}", status.message())),
        None => from_engine(error),
    }
}

/// Returns whether a subquery that stands for one value may have several rows. The library turns
/// such a subquery into a join, which would give more rows where SQL wants an error.
fn may_have_too_many_values(query: &LogicalPlan) -> EngineResult<bool> {
    let is_unbounded = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarSubquery(it)
            if it.outer_ref_columns.is_empty() && it.subquery.max_rows().is_none_or(|rows| rows > 1)))
    };
    let search = query.apply_with_subqueries(|plan| {
        plan.apply_expressions(|expr| {
            Ok(if expr.exists(is_unbounded)? {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// What lies above a single partition counts on seeing all rows, so it must not be spread.
fn task_count(event: DesiredTaskCountEvent<'_>) -> Option<EngineResult<Tasks>> {
    let merges =
        event.plan.is::<CoalescePartitionsExec>() || event.plan.is::<SortPreservingMergeExec>();
    match event.plan.downcast_ref::<ScanExec>() {
        Some(scan) if scan.partitions() > 1 => Some(Ok(Tasks::desired(scan.pieces()))),
        scan => (merges || scan.is_some()).then(|| Ok(Tasks::maximum(1))),
    }
}

fn split(
    whole: &Arc<dyn ExecutionPlan>,
    scan: &ScanExec,
    count: usize,
    snapshot: &Snapshot,
) -> EngineResult<ScaleUpLeafNodeEventResponse> {
    let shares = scan.split(count).into_iter().map(|share| {
        Ok(Arc::new(ScanExec::new(snapshot, share, scan.partitions())?) as Arc<dyn ExecutionPlan>)
    });
    let leaf =
        DistributedLeafExec::try_new(whole.clone(), shares.collect::<EngineResult<Vec<_>>>()?)?;
    Ok(ScaleUpLeafNodeEventResponse::new(Arc::new(leaf)))
}

/// Shows a plan, stage by stage.
pub fn display(plan: &dyn ExecutionPlan) -> String {
    display_plan_ascii(plan, false)
}
