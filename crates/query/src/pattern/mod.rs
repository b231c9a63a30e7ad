//! `MATCH_RECOGNIZE` runs as a window function and a `GROUP BY`.
//!
//! The [dialect](crate::dialect) rewrites the clause, so that its conditions and measures mean what
//! they mean elsewhere, and a view needs no operator of its own for it:
//!
//! ```sql
//! SELECT card, last_value(amount ORDER BY place) FILTER (WHERE symbol = 0) AS amount
//! FROM (SELECT *, unnest(MATCHES(pattern, conditions…) OVER (PARTITION BY card ORDER BY t)) FROM charges)
//! GROUP BY card, start
//! ```
//!
//! [`MATCHES`] tells each row which matches it is in, and as which symbol. Where a condition reads
//! another row of the match, it has a call of [`REFERENCE`], for which the search puts in the value.

mod arguments;
mod conditions;
mod functions;
mod partial_match;
mod program;
mod search;
pub(crate) mod spelling;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

pub(crate) use self::functions::{matches_function, reference_function};
pub(crate) use self::program::Program;

/// No query can write these names.
pub(crate) const MATCHES: &str = "\0matches";
pub const REFERENCE: &str = "\0reference";
/// This is the symbol whose definition stands for `WITHIN`, which the parser does not know.
pub(crate) const WITHIN: &str = "\0within";
/// [`MATCHES`] gives these parts for each match of a row: where in the partition the match starts,
/// the row's place in it, and the row's symbol.
pub(crate) const PARTS: [&str; 3] = ["start", "place", "symbol"];

/// This is the first argument of [`MATCHES`], as JSON. Two conditions for each symbol follow it.
/// Under `WITHIN`, the row's time comes last, and the time before which a match that starts there
/// must end.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pattern {
    pub program: Program,
    pub skip: Skip,
}

/// This tells where the search goes on after a match.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Skip {
    PastLastRow,
    ToNextRow,
    To(Reference),
}

/// This is the second argument of [`REFERENCE`], as JSON.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reference {
    /// `None` stands for all rows of the match so far.
    pub symbol: Option<usize>,
    pub pick: Pick,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Pick {
    /// `First` and `Last` pass over so many rows.
    First(usize),
    Last(usize),
    Count,
    Sum,
    Min,
    Max,
}

/// Returns whether only the search can compute an expression.
pub fn reads_match(expr: &Expr) -> bool {
    let is_reference =
        |part: &Expr| matches!(part, Expr::ScalarFunction(it) if it.name() == REFERENCE);
    expr.exists(|part| Ok(is_reference(part))).unwrap_or(true)
}
