//! This module rewrites the forms that PostgreSQL's clients use in queries of the catalog, and
//! DataFusion lacks.
//!
//! No query is recognised as a whole, and no rewrite changes an answer.

mod empty_tables;
mod oid_casts;
mod untaken_branches;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::Result;

use super::tokens::is_word;

/// All of these order text by its bytes here.
const COLLATIONS: [&str; 3] = ["default", "C", "POSIX"];

/// Takes `pg_catalog.` off functions, types, operators and collations, which have no schemas here.
pub fn rewrite(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    if !tokens.iter().any(|token| is_word(token, "pg_catalog")) {
        return Ok(tokens);
    }
    let mut rewritten: Vec<TokenWithSpan> = Vec::new();
    let mut rest = &tokens[..];
    while let Some((first, after_first)) = rest.split_first() {
        let follows_cast =
            rewritten.last().is_some_and(|it| it.token == Token::DoubleColon || is_word(it, "AS"));
        rest = match (rest, qualified(rest), qualified(after_first)) {
            ([_, open, inner @ ..], ..)
                if is_word(first, "OPERATOR")
                    && open.token == Token::LParen
                    && let Some([operator, close, later @ ..]) = qualified(inner)
                    && close.token == Token::RParen =>
            {
                rewritten.push(operator.clone());
                later
            }
            (_, _, Some([name, later @ ..])) if is_word(first, "COLLATE") && is_collation(name) => {
                later
            }
            (_, Some(bare @ [_, open, ..]), _) if open.token == Token::LParen => bare,
            (_, Some(bare), _) if follows_cast => bare,
            _ => {
                rewritten.push(first.clone());
                after_first
            }
        };
    }
    Ok(rewritten)
}

/// Gives what follows `pg_catalog.`, if the tokens start so.
fn qualified(tokens: &[TokenWithSpan]) -> Option<&[TokenWithSpan]> {
    let [schema, period, rest @ ..] = tokens else { return None };
    (is_word(schema, "pg_catalog") && period.token == Token::Period).then_some(rest)
}

fn is_collation(name: &TokenWithSpan) -> bool {
    matches!(&name.token, Token::Word(word) if COLLATIONS.contains(&word.value.as_str()))
}

/// Makes the rewrites that need the parsed statement.
pub fn prepare(statement: &mut Statement) -> Result<()> {
    match statement {
        Statement::Explain(explain) => prepare(&mut explain.statement),
        Statement::Statement(statement) => {
            empty_tables::leave_out_subqueries(statement)?;
            untaken_branches::leave_out_recursions(statement);
            oid_casts::rewrite(statement)
        }
        _ => Ok(()),
    }
}
