//! `ROLLUP`, `CUBE` and `GROUPING SETS` are compiled as the union of one `GROUP BY` for each set.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, lit};
use reprise_model::{Error, Result};
use reprise_query::from_engine;

use super::compiler::{Compiled, Compiler, columns_of};

/// This is PostgreSQL's limit too.
const MOST_CUBED: usize = 12;

/// Lists the keys of each set, as indexes into [`GroupingSet::distinct_expr`].
fn places(sets: &GroupingSet) -> Result<Vec<Vec<usize>>> {
    let keys = sets.distinct_expr();
    let all = || 0..keys.len();
    Ok(match sets {
        GroupingSet::Rollup(_) => (0..=keys.len()).map(|count| (0..count).collect()).collect(),
        GroupingSet::Cube(_) if keys.len() > MOST_CUBED => {
            return Err(Error::invalid(format!("a CUBE has at most {MOST_CUBED} keys")));
        }
        GroupingSet::Cube(_) => {
            let subset = |bits: usize| all().filter(|key| bits >> key & 1 == 1).collect();
            (0..1 << keys.len()).map(subset).collect()
        }
        GroupingSet::GroupingSets(sets) => {
            let of_set = |set: &Vec<Expr>| all().filter(|key| set.contains(keys[*key])).collect();
            sets.iter().map(of_set).collect()
        }
    })
}

impl Compiler {
    /// The output has all keys, the number that `grouping(…)` reads, and the results.
    pub fn grouping_sets(&mut self, whole: &Aggregate, sets: &GroupingSet) -> Result<Compiled> {
        let keys = sets.distinct_expr();
        let mut parts = Vec::new();
        for set in places(sets)? {
            let own = set.iter().map(|key| keys[*key].clone()).collect();
            let part = Aggregate::try_new(whole.input.clone(), own, whole.aggr_expr.clone());
            let part = LogicalPlan::Aggregate(part.map_err(from_engine)?);
            let mut given = columns_of(part.schema()).into_iter();
            let mut columns = Vec::new();
            let mut left_out = 0u64;
            for key in 0..keys.len() {
                let column = if set.contains(&key) { given.next() } else { None };
                left_out = left_out << 1 | u64::from(column.is_none());
                columns.push(column.unwrap_or(lit(ScalarValue::Null)));
            }
            columns.push(lit(left_out));
            columns.extend(given);
            let rows = self.compile(&part)?;
            parts.push(self.project_as(rows, part.schema(), &columns, &whole.schema)?);
        }
        Ok(Compiled::union(parts))
    }
}
