//! This module puts queries together from names, and from the expressions of `--where` and `--set`.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::{Error, Result};

use super::statement::Query;
use super::tokens;
use super::words::Words;

/// An assignment is one `column = expression`.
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
    let tokens = tokens::tokenize(text)?;
    let mut depth = 0;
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
        let old = quoted(column);
        let new = enclosed("--set", expression)?;
        columns += &format!(", {old} AS old_{number}, {new} AS new_{number}");
    }
    let table = quoted(entity_type);
    let condition = enclosed("--where", condition)?;
    let text = format!(
        "SELECT position{columns} FROM history.{table} WHERE position <= {through} AND {condition} ORDER BY 1"
    );
    tokens::tokenize(&text).map(Query)
}

/// Gives the query of `DECLARE … CURSOR FOR query`.
pub fn query_of_cursor(text: &str) -> Result<&str> {
    let tokens = tokens::tokenize(text)?;
    let start = tokens.iter().position(|token| tokens::is_word(token, "FOR"));
    let start = start
        .ok_or_else(|| Error::invalid("a cursor is declared as DECLARE name CURSOR FOR query"))?;
    Ok(tokens::source(text, &tokens[start + 1..]))
}

/// Gives the query of `COPY … TO STDOUT`, and the words of its options. Any other `COPY` gives none.
pub fn query_of_copy(text: &str) -> Result<Option<(String, Vec<String>)>> {
    let tokens = tokens::tokenize(text)?;
    let is_target = |pair: &[TokenWithSpan]| {
        tokens::is_word(&pair[0], "TO") && tokens::is_word(&pair[1], "STDOUT")
    };
    let Some(end) = tokens.windows(2).rposition(is_target) else { return Ok(None) };
    let subject = tokens.get(1..end).unwrap_or_default();
    let (table, rest) =
        subject.split_at(subject.iter().take_while(|it| it.token != Token::LParen).count());
    let enclosed = match rest {
        [] => "*",
        [_, inner @ .., close] if close.token == Token::RParen => tokens::source(text, inner),
        _ => {
            return Err(Error::invalid(
                "COPY takes a table with perhaps its columns, or a query in parentheses",
            ));
        }
    };
    let query = match table {
        [] => enclosed.to_owned(),
        _ => format!("SELECT {enclosed} FROM {}", tokens::source(text, table)),
    };
    let word = |token: &TokenWithSpan| match &token.token {
        Token::LParen | Token::RParen | Token::Comma => None,
        Token::EscapedStringLiteral(text) => Some(text.clone()),
        other => {
            Some(Words(std::slice::from_ref(token)).text("").unwrap_or_else(|_| other.to_string()))
        }
    };
    Ok(Some((query, tokens[end + 2..].iter().filter_map(word).collect())))
}
