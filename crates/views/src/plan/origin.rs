//! A column's origin is what the planner knows of its values. It tells what a watermark closes, and
//! which state may be forgotten.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;

use crate::operators::closing::{Buckets, Frontier};

#[derive(Clone, Default)]
pub enum Origin {
    #[default]
    Other,
    BusinessTime,
    RecordTime,
    /// The column is the start or the end of windows that close.
    Final(Frontier),
    /// This and the next two are columns of an entity's states over time.
    EntityId,
    ValidFrom,
    ValidTo,
}

impl Origin {
    pub fn of(expr: &Expr, schema: &DFSchema, origins: &[Self]) -> Self {
        column_index(expr, schema).map_or(Self::Other, |index| origins[index].clone())
    }

    /// Returns the origin of a column that has the values of both.
    pub fn merge(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Final(one), Self::Final(other)) => {
                Self::Final(Frontier([&one.0[..], &other.0].concat()))
            }
            (Self::BusinessTime, Self::BusinessTime) | (Self::RecordTime, Self::RecordTime) => {
                self.clone()
            }
            _ => Self::Other,
        }
    }

    /// Keeps only an origin that still holds where any other row can change this one, as in a join.
    pub fn if_clock(&self) -> Self {
        if matches!(self, Self::BusinessTime | Self::RecordTime) {
            self.clone()
        } else {
            Self::Other
        }
    }
}

/// Finds the column that an expression gives unchanged. A cast to another zone does not change a
/// time.
pub fn column_index(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Column(column) => schema.maybe_index_of_column(column),
        Expr::Alias(alias) => column_index(&alias.expr, schema),
        Expr::Cast(cast) if is_instant(cast.field.data_type()) => column_index(&cast.expr, schema)
            .filter(|index| is_instant(schema.field(*index).data_type())),
        _ => None,
    }
}

pub fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, Some(_)))
}

/// Files state under the first of some key columns that is final. `first` is the index of the first key.
pub fn buckets(keys: &[Origin], first: usize) -> Buckets {
    Buckets(keys.iter().zip(first..).find_map(|(origin, column)| match origin {
        Origin::Final(frontier) => Some((column, frontier.clone())),
        _ => None,
    }))
}
