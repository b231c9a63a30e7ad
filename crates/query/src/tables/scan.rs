//! The operator that reads a scan's pieces from the store.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use reprise_store::{Column, Filter, Piece, Plan, Scan};

use super::Source;
use crate::error::to_engine;

/// Below this a second thread costs more than it saves. One thread also keeps rows in order.
const PIECES_PER_PARTITION: usize = 2;

pub struct ScanExec {
    plan: Plan,
    description: String,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn plan<'a>(
        state: &dyn Session,
        source: &Source,
        entity_types: impl Iterator<Item = &'a String>,
        columns: &[Column],
        filter: &Filter,
        schema: SchemaRef,
    ) -> Result<Self> {
        let (mut plan, mut names) = (Plan::default(), Vec::new());
        for entity_type in entity_types {
            let scan = Scan {
                entity_type: entity_type.clone(),
                moment: source.point.moment,
                columns: columns.to_vec(),
                filter: filter.clone(),
                zone: source.zone.clone(),
            };
            let of_type = source.snapshot.plan(&scan).map_err(to_engine)?;
            plan.pieces.extend(of_type.pieces);
            (plan.files, plan.files_skipped) =
                (plan.files + of_type.files, plan.files_skipped + of_type.files_skipped);
            names.push(entity_type.as_str());
        }
        plan.pieces.sort_by_key(|piece| piece.first_position);
        let rows: u64 = plan.pieces.iter().map(|piece| piece.most_rows).sum();
        let partitions = if rows < 100_000 {
            1
        } else {
            plan.pieces.len().div_ceil(PIECES_PER_PARTITION).min(state.config().target_partitions())
        };
        let description = format!(
            "entity_type={}, version={}, files={}, files_skipped={}, row_groups={}",
            if let [only] = names[..] { only } else { "*" },
            source.point.moment.version,
            plan.files,
            plan.files_skipped,
            plan.pieces.len(),
        );
        let partitioning = Partitioning::UnknownPartitioning(partitions);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self { plan, description, properties: Arc::new(properties) })
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScanExec: {}", self.description)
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

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let pieces: Vec<Piece> = self
            .plan
            .pieces
            .iter()
            .skip(partition)
            .step_by(self.properties.partitioning.partition_count())
            .cloned()
            .collect();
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
