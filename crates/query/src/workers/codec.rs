//! The codec encodes our operators, so that they can be sent to a worker.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, exec_err, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{ScalarUDF, ScalarUDFImpl};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use reprise_model::{RecordTime, Version};
use reprise_store::Snapshot;
use serde::{Deserialize, Serialize};

use crate::fold::{FoldExec, FoldPlan};
use crate::tables::postgres::Lookup;
use crate::tables::{ScanExec, ScanRequest};
use crate::to_engine;

#[derive(Serialize, Deserialize)]
enum Operator {
    Scan { wanted: Box<ScanRequest>, partitions: usize, history: StoreIdentity },
    Fold(Arc<FoldPlan>),
}

/// This has the store's id, and the time at which it made a version. Copies that have these in
/// common agree up to that version.
type StoreIdentity = (Option<u64>, RecordTime);

#[derive(Clone)]
pub struct Codec {
    pub snapshot: Snapshot,
    /// Messages call the process that decodes by this name.
    pub name: String,
}

fn identity_of(line: &Snapshot, version: Version) -> Result<StoreIdentity> {
    let store = line.catalog().epochs.first().map(|epoch| epoch.id);
    Ok((store, line.version(version).map_err(to_engine)?.record_time))
}

impl Codec {
    fn line(&self, wanted: &ScanRequest) -> Result<Snapshot> {
        self.snapshot.line(wanted.branch).map_err(|error| to_engine(error.at(&self.name)))
    }

    fn scan(
        &self,
        wanted: ScanRequest,
        partitions: usize,
        history: StoreIdentity,
    ) -> Result<ScanExec> {
        let line = self.line(&wanted)?;
        let version = wanted.moment.version;
        let newest = line.catalog().version;
        let name = &self.name;
        let own = identity_of(&line, version.min(newest))?;
        if own.0 != history.0 || (version <= newest && own != history) {
            return exec_err!("{name} reads another store");
        } else if version > newest {
            return exec_err!(
                "{name} sees the store only up to version {newest}, and the query reads version {version}. Give --known-at {newest}"
            );
        }
        let scan = ScanExec::new(&line, wanted, partitions)?;
        tracing::info!(version = version.0, row_groups = scan.pieces(), "scanning");
        Ok(scan)
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let operator = if let Some(scan) = node.downcast_ref::<ScanExec>() {
            let history = identity_of(&self.line(&scan.wanted)?, scan.wanted.moment.version)?;
            Operator::Scan {
                wanted: scan.wanted.clone().into(),
                partitions: scan.partitions(),
                history,
            }
        } else if let Some(fold) = node.downcast_ref::<FoldExec>() {
            Operator::Fold(fold.plan.clone())
        } else {
            return not_impl_err!("sending {}", node.name());
        };
        serde_json::to_writer(bytes, &operator).map_err(|error| internal_datafusion_err!("{error}"))
    }

    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        match function.inner().downcast_ref::<Lookup>() {
            Some(lookup) => not_impl_err!("sending {}", lookup.name()),
            None => Ok(()),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (serde_json::from_slice(bytes), inputs) {
            (Ok(Operator::Scan { wanted, partitions, history }), []) => {
                Ok(Arc::new(self.scan(*wanted, partitions, history)?))
            }
            (Ok(Operator::Fold(plan)), [events]) => {
                Ok(Arc::new(FoldExec::new(plan, events.clone(), false)))
            }
            _ => exec_err!("{} cannot read the plan. Run the same build everywhere", self.name),
        }
    }
}
