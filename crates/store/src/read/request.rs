//! A reader asks for some columns of one entity type, at a moment and through a filter. A [`Scan`]
//! describes that, and [`super::scan`] reads it.

use std::sync::Arc;

use reprise_model::{BusinessTime, Position, time_in_parts};
use serde::{Deserialize, Serialize};

use super::logical::Column;
use super::snapshot::Moment;
use crate::archive::columns::{Header, UTC};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub after: Position,
    pub through: Option<Position>,
    /// This bound is inclusive, as is [`Self::happened_by`].
    #[serde(with = "time_in_parts")]
    pub happened_from: Option<BusinessTime>,
    #[serde(with = "time_in_parts")]
    pub happened_by: Option<BusinessTime>,
    /// The positions must be sorted.
    pub positions: Option<Arc<[i64]>>,
    pub entity_ids: Option<Vec<String>>,
    pub event_ids: Option<Vec<String>>,
    /// Leaves out voids, and events that were superseded by the scan's moment.
    pub current_only: bool,
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub entity_type: String,
    pub moment: Moment,
    pub columns: Vec<Column>,
    pub filter: Filter,
    /// The zone that time columns are labelled with.
    pub zone: String,
}

impl Scan {
    /// Asks for some header columns of all events, with times in UTC.
    pub fn of_headers(
        entity_type: &str,
        moment: Moment,
        headers: &[Header],
        filter: Filter,
    ) -> Self {
        let columns = headers.iter().copied().map(Column::Header).collect();
        Self { entity_type: entity_type.to_owned(), moment, columns, filter, zone: UTC.to_owned() }
    }
}
