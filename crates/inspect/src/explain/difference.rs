//! This module finds the rows that one result has and another lacks, and pairs those that are one
//! changed row.

use std::collections::HashMap;

use reprise_model::Result;
use reprise_query::Value;
use reprise_query::supervise::check_stopped;

use crate::table::{Row, key, key_of};

/// The difference of two results, in which rows count as often as they occur.
pub struct Difference {
    pub removed: Vec<Row>,
    pub added: Vec<Row>,
}

impl Difference {
    pub fn between(before: &[Row], after: &[Row]) -> Result<Self> {
        let mut surplus: HashMap<String, i64> = HashMap::new();
        for (rows, sign) in [(before, -1), (after, 1)] {
            for row in rows {
                check_stopped()?;
                *surplus.entry(key(row)).or_default() += sign;
            }
        }
        let mut only_in = |rows: &[Row], sign: i64| {
            let mut found = Vec::new();
            for row in rows {
                check_stopped()?;
                if let Some(count) = surplus.get_mut(&key(row)).filter(|count| **count * sign > 0) {
                    *count -= sign;
                    found.push(row.clone());
                }
            }
            Result::Ok(found)
        };
        Ok(Self { removed: only_in(before, -1)?, added: only_in(after, 1)? })
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    pub fn signed(&self) -> impl Iterator<Item = (&Row, i64)> {
        self.removed.iter().map(|row| (row, -1)).chain(self.added.iter().map(|row| (row, 1)))
    }

    /// Pairs the rows before and after. Two belong together if no other row on their sides has
    /// their key.
    pub fn paired(self, key: &[usize]) -> Vec<(Option<Row>, Option<Row>)> {
        let mut places: HashMap<String, (Vec<usize>, usize)> = HashMap::new();
        for (index, row) in self.removed.iter().enumerate() {
            places.entry(key_of(row, key)).or_default().0.push(index);
        }
        self.added.iter().for_each(|row| places.entry(key_of(row, key)).or_default().1 += 1);
        let mut removed: Vec<Option<Row>> = self.removed.into_iter().map(Some).collect();
        let pair = |row: Row| match &places[&key_of(&row, key)] {
            (before, 1) if before.len() == 1 => (removed[before[0]].take(), Some(row)),
            _ => (None, Some(row)),
        };
        let mut pairs: Vec<_> = self.added.into_iter().map(pair).collect();
        pairs.extend(removed.into_iter().flatten().map(|row| (Some(row), None)));
        pairs
    }
}

/// Rearranges rows from their `own` columns into the `wanted` ones, with NULL for those that they
/// lack.
pub fn aligned(rows: Vec<Row>, own: &[String], wanted: &[String]) -> Vec<Row> {
    if own == wanted {
        return rows;
    }
    let place = |name: &String| own.iter().position(|it| it.to_lowercase() == name.to_lowercase());
    let places: Vec<Option<usize>> = wanted.iter().map(place).collect();
    let align = |row: Row| {
        places.iter().map(|place| place.map_or(Value::Null, |it| row[it].clone())).collect()
    };
    rows.into_iter().map(align).collect()
}
