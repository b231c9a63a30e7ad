//! `UNNEST` gives a row for each item of some lists, and a column for each member of some structs.

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, UInt32Array, UInt64Array};
use arrow::compute::{cast, is_null, nullif, take as take_items};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::NullHandling;
use reprise_model::{Error, Result};

use super::{Emit, Node, Operator, PIECE_ROWS, Step};
use crate::changes::Changes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    Not,
    List,
    Struct,
}

pub struct Unnest {
    pub input: Node,
    /// What happens to each column of the input. Several lists go side by side, as far as the
    /// longest.
    pub columns: Vec<Spread>,
    pub nulls: NullHandling,
}

impl Operator for Unnest {
    fn only_adds(&self) -> bool {
        self.input.only_adds()
    }

    fn fans_out(&self) -> bool {
        true
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        self.input.run(step, &mut |step, input| {
            let lists = input.columns.iter().zip(&self.columns).map(|(column, spread)| {
                if *spread == Spread::List { as_list(column).map(Some) } else { Ok(None) }
            });
            let lists: Vec<_> = lists.collect::<Result<_, _>>().map_err(Error::bug)?;
            let items = |row: usize| (0..self.copies(&lists, row)).map(move |item| (row, item));
            let mut items = (0..input.len()).flat_map(items).peekable();
            while items.peek().is_some() {
                let piece: Vec<_> = items.by_ref().take(PIECE_ROWS).collect();
                emit(step, self.spread(&input, &lists, &piece).map_err(Error::bug)?)?;
                if items.peek().is_some() {
                    step.fit_memory()?;
                }
            }
            Ok(())
        })
    }
}

impl Unnest {
    fn copies(&self, lists: &[Option<LargeListArray>], row: usize) -> i64 {
        let length = |list: &LargeListArray| match (list.is_null(row), self.nulls) {
            (true, nulls) => i64::from(nulls != NullHandling::Drop),
            (false, NullHandling::PreserveAndExpandEmpty) => list.value_length(row).max(1),
            (false, _) => list.value_length(row),
        };
        lists.iter().flatten().map(length).max().unwrap_or(1)
    }

    /// Makes one piece of the output. Each of the `items` is a row of the input with an index into
    /// its lists.
    fn spread(
        &self,
        input: &Changes,
        lists: &[Option<LargeListArray>],
        items: &[(usize, i64)],
    ) -> Result<Changes, ArrowError> {
        let rows = UInt32Array::from_iter_values(items.iter().map(|(row, _)| *row as u32));
        let mut columns = Vec::new();
        for ((column, list), spread) in input.columns.iter().zip(lists).zip(&self.columns) {
            if let Some(list) = list {
                let place = |(row, item): &(usize, i64)| {
                    let is_there = list.is_valid(*row) && *item < list.value_length(*row);
                    is_there.then(|| (list.value_offsets()[*row] + item) as u64)
                };
                let places: UInt64Array = items.iter().map(place).collect();
                columns.push(take_items(list.values(), &places, None)?);
                continue;
            }
            let column = take_items(column, &rows, None)?;
            if *spread == Spread::Struct {
                for member in column.as_struct().columns() {
                    columns.push(nullif(member, &is_null(&column)?)?);
                }
            } else {
                columns.push(column);
            }
        }
        let pick = |values: &[i64]| items.iter().map(|(row, _)| values[*row]).collect();
        Ok(Changes { columns, weights: pick(&input.weights), causes: pick(&input.causes) })
    }
}

fn as_list(column: &ArrayRef) -> Result<LargeListArray, ArrowError> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match column.data_type() {
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => Ok(cast(column, &LargeList(item.clone()))?.as_list().clone()),
        other => Err(ArrowError::InvalidArgumentError(format!("{other} is no list"))),
    }
}
