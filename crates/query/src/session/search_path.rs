//! Finds the tables that a query names without a schema, after `SET search_path`.
//!
//! With the path `history, public`, `FROM orders` becomes `FROM history.orders` before the query is
//! parsed. A view's own query is left alone, since it must mean the same to every reader.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::Result;

use crate::sql::references::{Reference, references_among};
use crate::tables::postgres::{relations, search_path};
use crate::tables::{Point, Tables};

pub fn qualify(
    tokens: Vec<TokenWithSpan>,
    tables: &Tables,
    point: Point,
) -> Result<Vec<TokenWithSpan>> {
    let path = search_path(tables);
    if path == ["public"] || tables.depth > 0 {
        return Ok(tokens);
    }
    let named = references_among(tokens.clone())?;
    let known = relations(tables, point);
    // The catalog does not list external tables, which are in `public`.
    let fallback = if path.contains(&"public") { "public" } else { path[0] };
    let mut qualified = Vec::new();
    for token in tokens {
        if let Some(Reference { name, .. }) = named.iter().find(|it| it.is_only(&token)) {
            let found = known.iter().find(|it| it.is_visible && it.name.to_lowercase() == *name);
            let schema = found.map_or(fallback, |it| it.schema);
            qualified.push(TokenWithSpan::wrap(Token::make_word(schema, None)));
            qualified.push(TokenWithSpan::wrap(Token::Period));
        }
        qualified.push(token);
    }
    Ok(qualified)
}
