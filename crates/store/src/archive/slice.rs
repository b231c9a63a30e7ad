//! Events are turned into columns in slices, each of which has the rows of one batch that share an
//! entity type.

use std::sync::Arc;

use crate::numbered::NumberedBatch;

/// Some stored rows of a batch, all of one entity type and in position order.
#[derive(Clone)]
pub struct Slice {
    pub events: Arc<NumberedBatch>,
    pub rows: Vec<u32>,
}
