//! Queries that are put together from names and from the expressions of `--where` and `--set`.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::{Error, Result};

use super::statement::Query;
use super::tokens;
use super::words::Words;

/// One `column = expression`.
pub struct Assignment {
    pub column: String,
    pub expression: String,
}

fn quoted(name: &str) -> String {
    Ident::with_quote('"', name).to_string()
}

/// Gives every row and column of a table.
pub fn table_named(schema: &str, name: &str) -> Result<Query> {
    tokens::tokenize(&format!("SELECT * FROM {schema}.{}", quoted(name))).map(Query)
}

/// Reads assignments with commas between them.
pub fn assignments(text: &str) -> Result<Vec<Assignment>> {
    let (tokens, mut depth) = (tokens::tokenize(text)?, 0);
    let is_between = |token: &TokenWithSpan| {
        depth += i32::from(matches!(token.token, Token::LParen | Token::LBracket));
        depth -= i32::from(matches!(token.token, Token::RParen | Token::RBracket));
        depth == 0 && token.token == Token::Comma
    };
    let read = |tokens: &[TokenWithSpan]| {
        let mut words = Words(tokens);
        let column = words.text("a column, as in amount = amount / 100.0")?;
        words.expect(&Token::Eq)?;
        Ok(Assignment { column, expression: tokens::source(text, words.0).to_owned() })
    };
    tokens.split(is_between).map(read).collect()
}

/// Gives the current events of a type that meet a condition, in order and through a position. A row
/// has the event's position, and then the old and the new value of each assignment.
pub fn events_where(
    entity_type: &str,
    condition: &str,
    through: i64,
    assignments: &[Assignment],
) -> Result<Query> {
    // Each piece must be one whole expression, or it could change what stands around it.
    let enclosed = |flag: &str, text: &str| {
        tokens::check_length(flag, text.len())?;
        tokens::expression(text).map_err(|error| error.at(flag))?;
        Ok::<_, Error>(format!("({text}\n)"))
    };
    let mut columns = String::new();
    for (number, Assignment { column, expression }) in assignments.iter().enumerate() {
        let (old, new) = (quoted(column), enclosed("--set", expression)?);
        columns += &format!(", {old} AS old_{number}, {new} AS new_{number}");
    }
    let (table, condition) = (quoted(entity_type), enclosed("--where", condition)?);
    let text = format!(
        "SELECT position{columns} FROM history.{table} WHERE position <= {through} AND {condition} ORDER BY 1"
    );
    tokens::tokenize(&text).map(Query)
}
