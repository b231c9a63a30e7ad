//! This operator reads a scan's pieces from the store.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use reprise_model::Position;
use reprise_store::{Column, Filter, Moment, Piece, Plan, Scan, Snapshot};
use serde::{Deserialize, Serialize};

use super::ScanContext;
use crate::error::to_engine;
use crate::schema_in_bytes;
use crate::workers::Workers;

/// Below this a second thread costs more than it saves. One thread also keeps rows in order.
const PIECES_PER_PARTITION: usize = 2;
/// A scan of no more rows or entities never waits for the memory that readers share.
const SMALL_SCAN: usize = 4096;

/// This says what a scan reads. It names no file, so it means the same on any later snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct ScanRequest {
    pub branch: Option<u64>,
    entity_types: Vec<String>,
    pub moment: Moment,
    columns: Vec<Column>,
    filter: Filter,
    zone: String,
    #[serde(with = "schema_in_bytes")]
    schema: SchemaRef,
}

impl ScanRequest {
    fn plan(&self, snapshot: &Snapshot) -> Result<Plan> {
        let mut plan = Plan::default();
        for entity_type in &self.entity_types {
            let scan = Scan {
                entity_type: entity_type.clone(),
                moment: self.moment,
                columns: self.columns.clone(),
                filter: self.filter.clone(),
                zone: self.zone.clone(),
            };
            let of_type = snapshot.plan(&scan).map_err(to_engine)?;
            plan.pieces.extend(of_type.pieces);
            plan.files += of_type.files;
            plan.files_skipped += of_type.files_skipped;
        }
        plan.pieces.sort_by_key(|piece| piece.first_position);
        Ok(plan)
    }
}

pub struct ScanExec {
    pub wanted: ScanRequest,
    plan: Plan,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn plan<'a>(
        state: &dyn Session,
        source: &ScanContext,
        entity_types: impl Iterator<Item = &'a String>,
        columns: &[Column],
        filter: &Filter,
        schema: SchemaRef,
    ) -> Result<Self> {
        let wanted = ScanRequest {
            branch: source.snapshot.catalog().branch_id(),
            entity_types: entity_types.cloned().collect(),
            moment: source.point.moment,
            columns: columns.to_vec(),
            filter: filter.clone(),
            zone: source.zone.clone(),
            schema,
        };
        let plan = wanted.plan(&source.snapshot)?;
        let threads = state.config().target_partitions();
        let partitions = match plan.pieces.len() {
            2.. if state.config().get_extension::<Workers>().is_some() => threads,
            _ if rows_of(&plan) < 100_000 => 1,
            pieces => pieces.div_ceil(PIECES_PER_PARTITION).min(threads),
        };
        Ok(Self::of(wanted, plan, partitions))
    }

    pub fn new(snapshot: &Snapshot, wanted: ScanRequest, partitions: usize) -> Result<Self> {
        let plan = wanted.plan(snapshot)?;
        Ok(Self::of(wanted, plan, partitions))
    }

    fn of(wanted: ScanRequest, plan: Plan, partitions: usize) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(wanted.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { wanted, plan, properties: Arc::new(properties) }
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    pub fn is_large(&self) -> bool {
        let entities = self.wanted.filter.entity_ids.as_ref();
        rows_of(&self.plan) > SMALL_SCAN as u64 && entities.is_none_or(|ids| ids.len() > SMALL_SCAN)
    }

    pub fn pieces(&self) -> usize {
        self.plan.pieces.len()
    }

    /// Cuts the scan into ranges of positions with about as many rows each. Sets of files would not
    /// do, as two workers may see the same events in other files.
    pub fn split(&self, count: usize) -> Vec<ScanRequest> {
        let filter = &self.wanted.filter;
        let total = rows_of(&self.plan);
        let end = filter.through.unwrap_or(self.wanted.moment.position);
        let cut_before = |share: usize| {
            let mut rows = 0;
            let first = self.plan.pieces.iter().find(|piece| {
                rows += piece.most_rows;
                (rows - piece.most_rows / 2) * count as u64 > total * share as u64
            });
            first
                .map_or(end, |piece| Position(piece.first_position.0 - 1))
                .min(end)
                .max(filter.after)
        };
        let cuts: Vec<Position> =
            [filter.after].into_iter().chain((1..count).map(cut_before)).chain([end]).collect();
        let share = |cuts: &[Position]| ScanRequest {
            filter: Filter { after: cuts[0], through: Some(cuts[1]), ..filter.clone() },
            ..self.wanted.clone()
        };
        cuts.windows(2).map(share).collect()
    }
}

fn rows_of(plan: &Plan) -> u64 {
    plan.pieces.iter().map(|piece| piece.most_rows).sum()
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ScanExec: entity_type={}, version={}, files={}, files_skipped={}, row_groups={}",
            if let [only] = &self.wanted.entity_types[..] { only } else { "*" },
            self.wanted.moment.version,
            self.plan.files,
            self.plan.files_skipped,
            self.pieces(),
        )
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let pieces: Vec<Piece> =
            self.plan.pieces.iter().skip(partition).step_by(self.partitions()).cloned().collect();
        let schema = self.schema();
        let rename = move |rows: RecordBatch| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
            Ok(RecordBatch::try_new_with_options(
                schema.clone(),
                rows.columns().to_vec(),
                &options,
            )?)
        };
        let batches = pieces.into_iter().flat_map(move |piece| match piece.read() {
            Ok(batches) => batches.into_iter().map(&rename).collect(),
            Err(error) => vec![Err(to_engine(error))],
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }
}
