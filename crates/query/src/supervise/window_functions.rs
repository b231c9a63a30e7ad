//! These window functions enter each result in their operator's [`WindowMemory`], and end with
//! their query.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::{
    AccumulatorArgs, ExpressionArgs, PartitionEvaluatorArgs, StateFieldsArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, LimitEffect, PartitionEvaluator, ReversedUDAF,
    ReversedUDWF, SetMonotonicity, Signature, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;

use super::sizes::scalar_bytes;
use super::window_memory::WindowMemory;

/// These repeat one row's value in many rows. The other built-in ones give each value at most once.
const REPEATING: [&str; 5] = ["first_value", "last_value", "nth_value", "lag", "lead"];

pub fn meter_window_function(call: &mut WindowFunctionDefinition, has_filter: bool) {
    match call {
        WindowFunctionDefinition::AggregateUDF(inner) => {
            *inner = Arc::new(MeteredAggregate { inner: inner.clone(), has_filter }.into());
        }
        WindowFunctionDefinition::WindowUDF(inner) if REPEATING.contains(&inner.name()) => {
            *inner = Arc::new(MeteredWindow(inner.clone()).into());
        }
        WindowFunctionDefinition::WindowUDF(_) => {}
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MeteredAggregate {
    inner: Arc<AggregateUDF>,
    has_filter: bool,
}

impl MeteredAggregate {
    fn metered(&self, inner: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        let Some(window_memory) = WindowMemory::current() else { return inner };
        let has_filter = self.has_filter;
        Box::new(MeteredAccumulator { inner, window_memory, has_filter, new_rows: 0, paid_rows: 0 })
    }
}

impl AggregateUDFImpl for MeteredAggregate {
    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.metered(self.inner.accumulator(arguments)?))
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(self.metered(self.inner.create_sliding_accumulator(arguments)?))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.inner.reverse_udf() {
            ReversedUDAF::Reversed(inner) => {
                ReversedUDAF::Reversed(Arc::new(Self { inner, ..*self }.into()))
            }
            other => other,
        }
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn window_function_schema_name(&self, call: &WindowFunctionParams) -> Result<String> {
        self.inner.window_function_schema_name(call)
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.inner.return_type(given)
    }

    fn return_field(&self, given: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(given)
    }

    fn is_nullable(&self) -> bool {
        self.inner.is_nullable()
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.inner.state_fields(arguments)
    }

    fn default_value(&self, of: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(of)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.inner.supports_null_handling_clause()
    }

    fn set_monotonicity(&self, of: &DataType) -> SetMonotonicity {
        self.inner.inner().set_monotonicity(of)
    }
}

#[derive(Debug)]
struct MeteredAccumulator {
    inner: Box<dyn Accumulator>,
    window_memory: Arc<WindowMemory>,
    has_filter: bool,
    /// These are the rows that it has been given since its last result.
    new_rows: usize,
    /// These are the coming results that have been entered in advance.
    paid_rows: usize,
}

impl Accumulator for MeteredAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.new_rows += values.first().map_or(0, |values| values.len());
        self.inner.update_batch(values)
    }

    /// Rows that came together share their result. It is either asked for once for each of them, or
    /// asked for once and then repeated, so it is entered for all of them at once.
    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.window_memory.attempt.check()?;
        let value = self.inner.evaluate()?;
        let bytes = scalar_bytes(&value);
        if self.has_filter && self.new_rows > 1 && bytes > 0 {
            // The rows that the filter has kept from it get the result too.
            self.window_memory
                .reserve_with(bytes.saturating_mul(self.window_memory.held_rows()))?;
        }
        if self.new_rows == 0 && self.paid_rows > 0 {
            self.paid_rows -= 1;
        } else {
            let rows = std::mem::take(&mut self.new_rows).max(1);
            self.paid_rows = rows - 1;
            self.window_memory.add_results(bytes * rows)?;
        }
        Ok(value)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MeteredWindow(Arc<WindowUDF>);

impl WindowUDFImpl for MeteredWindow {
    fn partition_evaluator(
        &self,
        arguments: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let inner = self.0.partition_evaluator_factory(arguments)?;
        Ok(match WindowMemory::current() {
            Some(window_memory) => Box::new(MeteredEvaluator { inner, window_memory }),
            None => inner,
        })
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        match self.0.reverse_expr() {
            ReversedUDWF::Reversed(inner) => ReversedUDWF::Reversed(Arc::new(Self(inner).into())),
            other => other,
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn expressions(&self, arguments: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.0.expressions(arguments)
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.0.field(arguments)
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(given)
    }

    fn limit_effect(&self, arguments: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        self.0.inner().limit_effect(arguments)
    }
}

#[derive(Debug)]
struct MeteredEvaluator {
    inner: Box<dyn PartitionEvaluator>,
    window_memory: Arc<WindowMemory>,
}

impl PartitionEvaluator for MeteredEvaluator {
    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        self.window_memory.attempt.check()?;
        let value = self.inner.evaluate(values, frame)?;
        self.window_memory.add_results(scalar_bytes(&value))?;
        Ok(value)
    }

    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.inner.evaluate_all(values, rows)
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.inner.memoize(state)
    }

    fn get_range(&self, row: usize, rows: usize) -> Result<Range<usize>> {
        self.inner.get_range(row, rows)
    }

    fn is_causal(&self) -> bool {
        self.inner.is_causal()
    }

    fn supports_bounded_execution(&self) -> bool {
        self.inner.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        self.inner.uses_window_frame()
    }
}
