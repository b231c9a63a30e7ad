//! This module evaluates the conditions of `DEFINE` in one partition.
//!
//! Most look at one row, and have been computed for all rows at once. One that reads the match is
//! computed whenever the search asks, on a single row that has the values of its references.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, Int64Array, PrimitiveArray, RecordBatch, UInt64Array,
    make_comparator, new_null_array,
};
use arrow::compute::{SortOptions, cast, sum_checked, take};
use arrow::datatypes::{
    ArrowNumericType, DataType, Decimal256Type, Field, Float64Type, Schema, SchemaRef,
};
use datafusion::common::Result as EngineResult;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use reprise_model::Result;

use super::arguments::{constant, result_type};
use super::partial_match::PartialMatch;
use super::{Pick, REFERENCE, Reference};
use crate::from_engine;

type Physical = Arc<dyn PhysicalExpr>;

/// A condition on the match takes as long as so many other tries.
const TRIES_OF_A_CONDITION: u64 = 20;

fn as_reference(part: &Physical) -> Option<&[Physical]> {
    let call = part.downcast_ref::<ScalarFunctionExpr>()?;
    (call.name() == REFERENCE).then(|| call.args())
}

fn is_leaf(part: &Physical) -> bool {
    part.downcast_ref::<Column>().is_some() || as_reference(part).is_some()
}

fn reads_match(argument: &Physical) -> bool {
    argument.exists(|part| Ok(as_reference(part).is_some())).unwrap_or(true)
}

/// Returns what is computed of an argument for all rows: itself, or else the values that it reads.
pub fn inputs_of(argument: &Physical) -> Vec<Physical> {
    fn add_leaves(part: &Physical, inputs: &mut Vec<Physical>) {
        if is_leaf(part) {
            inputs.push(as_reference(part).map_or(part, |it| &it[0]).clone());
        } else {
            for child in part.children() {
                add_leaves(child, inputs);
            }
        }
    }
    let mut inputs = Vec::new();
    if reads_match(argument) {
        add_leaves(argument, &mut inputs)
    } else {
        inputs.push(argument.clone())
    }
    inputs
}

struct Condition<'a> {
    argument: &'a Physical,
    inputs: &'a [ArrayRef],
    reads_match: bool,
    /// This is built at its first use, because in most partitions the search never needs it.
    on_one_row: Option<OnOneRow>,
}

struct OnOneRow {
    expr: Physical,
    schema: SchemaRef,
    /// There is one reference for each input.
    references: Vec<Reference>,
}

pub struct Conditions<'a> {
    /// There are two conditions for each symbol.
    each: Vec<Condition<'a>>,
    read_match: bool,
    /// This compares a row's time with another row's deadline.
    deadlines: Option<DynComparator>,
}

impl<'a> Conditions<'a> {
    /// The `inputs` are those of all `arguments`.
    pub fn new(
        arguments: &'a [Physical],
        mut inputs: &'a [ArrayRef],
        symbols: usize,
    ) -> EngineResult<Self> {
        let mut each = Vec::new();
        for argument in &arguments[..2 * symbols] {
            let (own, rest) = inputs.split_at(inputs_of(argument).len());
            inputs = rest;
            let reads_match = reads_match(argument);
            each.push(Condition { argument, inputs: own, reads_match, on_one_row: None });
        }
        let deadlines = match inputs {
            [times, deadlines] => {
                Some(make_comparator(times, deadlines, SortOptions::new(false, false))?)
            }
            _ => None,
        };
        Ok(Self { read_match: each.iter().any(|it| it.reads_match), each, deadlines })
    }

    pub fn read_match(&self) -> bool {
        self.read_match
    }

    pub fn has_deadlines(&self) -> bool {
        self.deadlines.is_some()
    }

    /// Returns whether the last row of the partial match can be this symbol.
    pub fn hold(&mut self, symbol: usize, partial: &mut PartialMatch) -> Result<bool> {
        let row = partial.end() - 1;
        if self.deadlines.as_ref().is_some_and(|compare| compare(row, partial.start).is_ge()) {
            return Ok(false);
        }
        for condition in &mut self.each[2 * symbol..][..2] {
            let holds = match condition.reads_match {
                true => condition.evaluate(partial).map_err(from_engine)?,
                false => is_true(&condition.inputs[0], row),
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn is_true(results: &ArrayRef, row: usize) -> bool {
    results.is_valid(row) && results.as_boolean().value(row)
}

impl Condition<'_> {
    fn evaluate(&mut self, partial: &mut PartialMatch) -> EngineResult<bool> {
        let OnOneRow { expr, schema, references } = match &mut self.on_one_row {
            Some(known) => known,
            unknown => unknown.insert(OnOneRow::new(self.argument, self.inputs)?),
        };
        partial.tries += TRIES_OF_A_CONDITION;
        let values =
            references.iter().zip(self.inputs).map(|(it, input)| value(*it, input, partial));
        let row = RecordBatch::try_new(schema.clone(), values.collect::<EngineResult<_>>()?)?;
        Ok(is_true(&expr.evaluate(&row)?.into_array(1)?, 0))
    }
}

impl OnOneRow {
    fn new(argument: &Physical, inputs: &[ArrayRef]) -> EngineResult<Self> {
        let mut references = Vec::new();
        let mut fields = Vec::new();
        let rewritten = argument.clone().transform_down(|part| {
            if !is_leaf(&part) {
                return Ok(Transformed::no(part));
            }
            let own_row = Reference { symbol: None, pick: Pick::Last(0) };
            let reference = as_reference(&part).map_or(Ok(own_row), |it| constant(&it[1]))?;
            let place = references.len();
            fields.push(Field::new(
                "",
                result_type(reference.pick, inputs[place].data_type())?,
                true,
            ));
            references.push(reference);
            let column: Physical = Arc::new(Column::new("", place));
            Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
        })?;
        Ok(Self { expr: rewritten.data, schema: Arc::new(Schema::new(fields)), references })
    }
}

/// Returns the value of a reference, as an array of one item.
fn value(
    reference: Reference,
    input: &ArrayRef,
    partial: &mut PartialMatch,
) -> EngineResult<ArrayRef> {
    let Reference { symbol, pick } = reference;
    let at = |row: Option<usize>| {
        row.map_or_else(|| new_null_array(input.data_type(), 1), |row| input.slice(row, 1))
    };
    if matches!(pick, Pick::First(_) | Pick::Last(_)) {
        return Ok(at(partial.row(reference)));
    }
    let count = partial.count(symbol);
    let nulls = input.logical_nulls();
    partial.tries += count as u64 / 8;
    let rows = (0..count).map(|number| partial.nth(symbol, number));
    let rows = rows.filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
    if pick == Pick::Count {
        return Ok(Arc::new(Int64Array::from(vec![rows.count() as i64])));
    } else if pick == Pick::Sum {
        let values = take(input, &UInt64Array::from_iter_values(rows.map(|row| row as u64)), None)?;
        return match result_type(pick, input.data_type())? {
            DataType::Float64 => sum::<Float64Type>(&cast(&values, &DataType::Float64)?),
            exact => sum::<Decimal256Type>(&cast(&values, &exact)?),
        };
    }
    let compare = make_comparator(input, input, SortOptions::new(pick == Pick::Max, false))?;
    Ok(at(rows.reduce(|best, row| if compare(row, best) == Ordering::Less { row } else { best })))
}

fn sum<T: ArrowNumericType>(values: &ArrayRef) -> EngineResult<ArrayRef> {
    let total: PrimitiveArray<T> = [sum_checked(values.as_primitive::<T>())?].into_iter().collect();
    Ok(Arc::new(total.with_data_type(values.data_type().clone())))
}
