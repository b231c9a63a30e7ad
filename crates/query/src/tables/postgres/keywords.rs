//! The table function `pg_get_keywords()` lists the keywords with their categories.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::error::Result as EngineResult;
use reprise_model::Error;
use reprise_store::column_of::texts;

use crate::dialect::KEYWORDS;
use crate::tables::in_memory;
use crate::to_engine;

#[derive(Debug)]
pub struct Keywords;

impl TableFunctionImpl for Keywords {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> EngineResult<Arc<dyn TableProvider>> {
        if !arguments.exprs().is_empty() {
            return Err(to_engine(Error::invalid("pg_get_keywords takes no arguments")));
        }
        let all: Vec<(&str, &str)> = KEYWORDS.iter().map(|(word, code)| (*word, *code)).collect();
        let columns = [("word", texts(&all, |it| it.0)), ("catcode", texts(&all, |it| it.1))];
        in_memory(RecordBatch::try_from_iter(columns)?).map_err(to_engine)
    }
}
