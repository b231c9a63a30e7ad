//! Runs SQL statements and prints their results, both for `reprise sql` and for its shell.

use reprise_engine::{QueryOptions, command};

use crate::failure::Result;
use crate::output::{self, Format};
use crate::store::Store;

/// Prints each statement's result, and returns how many statements there were.
pub fn run(
    store: &Store,
    text: String,
    options: &mut QueryOptions,
    format: Format,
) -> Result<usize> {
    let mut statements = 0;
    *options = store
        .call(command::Sql { text, options: options.clone(), format: None })
        .finish_tables(|table| {
            statements += 1;
            output::result(format, table)
        })?;
    Ok(statements)
}
