//! This module calls a slow function on a few rows at a time, so that its query can be stopped in
//! between.
//!
//! How slow a function is depends on its values: `levenshtein` can take a minute for one batch. So
//! the first call is small, and the calls grow while they stay short. A quick function is soon
//! called on whole batches.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arrow::array::Array;
use arrow::compute::concat;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tokio::task::block_in_place;

use super::Attempt;
use super::sizes::most_pairs_of_bytes;

const FIRST_ROWS: usize = 256;
const CHUNK_FACTOR: usize = 4;
const LONG_CALL: Duration = Duration::from_millis(200);
/// `levenshtein` compares about so many pairs of characters in a second.
const MOST_PAIRS: f64 = 1e9;

/// The number is how many rows one call may have at present.
pub struct ChunkedCalls(AtomicUsize);

impl ChunkedCalls {
    pub fn new() -> Self {
        Self(AtomicUsize::new(FIRST_ROWS))
    }

    pub fn invoke(
        &self,
        function: &ScalarUDF,
        call: ScalarFunctionArgs,
        attempt: &Attempt,
    ) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        // Nothing can stop the work on one row.
        if function.name() == "levenshtein" && most_pairs_of_bytes(&call.args)? > MOST_PAIRS {
            return exec_err!(
                "the texts of levenshtein are too long: their lengths multiply to more than {MOST_PAIRS}"
            );
        }
        let is_constant = call.args.iter().all(|it| matches!(it, ColumnarValue::Scalar(_)));
        if is_constant || rows <= self.0.load(Ordering::Relaxed) {
            return self.timed(function, call, attempt);
        }
        let mut parts = Vec::new();
        let mut done = 0;
        let started = Instant::now();
        while done < rows {
            let count = self.0.load(Ordering::Relaxed).min(rows - done);
            let invoke = || self.timed(function, part_of(&call, done, count), attempt);
            // Another thread takes over the tasks that would wait behind this one.
            let part =
                if started.elapsed() > LONG_CALL { block_in_place(invoke) } else { invoke() };
            parts.push(part?.into_array(count)?);
            done += count;
        }
        let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
        Ok(ColumnarValue::Array(concat(&parts)?))
    }

    fn timed(
        &self,
        function: &ScalarUDF,
        call: ScalarFunctionArgs,
        attempt: &Attempt,
    ) -> Result<ColumnarValue> {
        attempt.check()?;
        let rows = call.number_rows;
        let started = Instant::now();
        let result = function.inner().invoke_with_args(call);
        let took = started.elapsed();
        if took > LONG_CALL {
            self.0.store(rows.div_ceil(CHUNK_FACTOR).max(1), Ordering::Relaxed);
        } else if took * (CHUNK_FACTOR as u32) < LONG_CALL {
            self.0.fetch_max(rows * CHUNK_FACTOR, Ordering::Relaxed);
        }
        result
    }
}

fn part_of(call: &ScalarFunctionArgs, first: usize, rows: usize) -> ScalarFunctionArgs {
    let arguments = call.args.iter().map(|argument| match argument {
        ColumnarValue::Array(array) => ColumnarValue::Array(array.slice(first, rows)),
        constant => constant.clone(),
    });
    ScalarFunctionArgs {
        args: arguments.collect(),
        arg_fields: call.arg_fields.clone(),
        number_rows: rows,
        return_field: call.return_field.clone(),
        config_options: call.config_options.clone(),
    }
}
