//! This module counts the values behind one `DISTINCT`, for groups whose windows do not overlap.
//!
//! A piece's values are added up first, and then looked up in their spine in one pass.

use hashbrown::HashMap;
use reprise_model::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::pending::{Cell, compact_key};
use super::totals::Argument;
use crate::state::{Batch, Space, Spine};

/// A longer value is kept as a hash of 128 bits.
const LONGEST_VALUE: usize = 32;

/// A change of one row, with the index of the cell that it counts in.
#[derive(Clone, Copy)]
pub struct Counted {
    pub row: u32,
    pub cell: u32,
    pub weight: i64,
}

/// Gives one change for each value that appears in a cell or vanishes from it. If values are only
/// added, the spine is not updated for a value that it already has.
pub fn transitions(
    spine: &mut Spine,
    (changes, cells): (&[Counted], &[Cell]),
    argument: &Argument<'_>,
    only_adds: bool,
) -> Result<Vec<Counted>> {
    let sums = sums(changes, argument);
    let mut keys = Batch::with_capacity(sums.len(), 48 * sums.len());
    for Counted { row, cell, weight } in &sums {
        let cell = &cells[*cell as usize];
        let value = argument.value(*row as usize);
        let group = compact_key(&cell.group).to_le_bytes();
        let header = |length: usize| Space::IN_SPINE.header(cell.windows.start, length);
        if value.len() <= LONGEST_VALUE {
            // Many values are ids that rise with time. With those first, few layers can hold a new one.
            keys.push([&header(value.len() + group.len()), value, &group], *weight);
        } else {
            let both = xxh3_128([compact_key(value).to_le_bytes(), group].as_flattened());
            keys.push([&header(size_of_val(&both)), &both.to_le_bytes()], *weight);
        }
    }
    let (keys, places) = keys.consolidated();
    let mut probe = spine.probe();
    let mut transitions = Vec::new();
    let mut added = Batch::with_capacity(keys.len(), keys.key_bytes());
    for ((key, change), place) in keys.iter().zip(places) {
        let mut old = 0;
        probe.group(key, |_, count| {
            old = count;
            Ok(false)
        })?;
        let weight = (old + change).signum() - old.signum();
        if weight != 0 {
            transitions.push(Counted { weight, ..sums[place as usize] });
        }
        if weight != 0 || !only_adds {
            added.push([key], change);
        }
    }
    spine.add(added)?;
    Ok(transitions)
}

/// Adds up the changes, leaving one for each value in each cell.
fn sums(changes: &[Counted], argument: &Argument<'_>) -> Vec<Counted> {
    let mut places = HashMap::with_capacity(changes.len() / 4);
    let mut sums = Vec::<Counted>::new();
    for change in changes.iter().filter(|change| !argument.is_null(change.row as usize)) {
        let value = compact_key(argument.value(change.row as usize));
        let place = *places.entry((change.cell, value)).or_insert(sums.len() as u32);
        match sums.get_mut(place as usize) {
            Some(sum) => sum.weight += change.weight,
            None => sums.push(*change),
        }
    }
    sums
}
