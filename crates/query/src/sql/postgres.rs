//! Rewrites the catalog queries of PostgreSQL's clients, which use syntax that DataFusion lacks.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::Result;

use super::tokens::{self, is_word, starts_with};
use crate::tables::postgres::TABLES;

/// Names and numbers here are plain text and integers, so a cast to one of these changes nothing.
const CATALOG_TYPES: [&str; 6] = ["oid", "name", "regclass", "regtype", "regnamespace", "regproc"];

pub fn rewrite(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    if !tokens.iter().any(|token| is_word(token, "pg_catalog")) {
        return Ok(tokens);
    }
    if reads_absent_table(&tokens) {
        return tokens::tokenize("SELECT NULL WHERE false");
    }
    let (mut rest, mut rewritten) = (&tokens[..], Vec::new());
    while let Some(first) = rest.first() {
        let (taken, replacement) = match rest {
            [_, open, ..]
                if is_word(first, "OPERATOR") && open.token == Token::LParen && rest.len() > 5 =>
            {
                (6, vec![rest[4].clone()])
            }
            _ if starts_with(rest, "COLLATE pg_catalog").is_some() => (4, Vec::new()),
            [_, name, ..] if first.token == Token::DoubleColon && is_catalog_type(name) => {
                cast(&mut rewritten, 2)
            }
            [_, _, _, name, ..]
                if first.token == Token::DoubleColon
                    && is_catalog_type(name)
                    && is_word(&rest[1], "pg_catalog") =>
            {
                cast(&mut rewritten, 4)
            }
            [_, _, name, ..]
                if is_word(first, "pg_catalog")
                    && !TABLES.iter().any(|table| is_word(name, table)) =>
            {
                (2, Vec::new())
            }
            [_, inner @ ..] if first.token == Token::LParen && is_lookup(enclosed(inner)) => {
                (enclosed(inner).len() + 2, tokens::tokenize("NULL")?)
            }
            _ => (1, vec![first.clone()]),
        };
        rewritten.extend(replacement);
        rest = rest.get(taken..).unwrap_or_default();
    }
    Ok(rewritten)
}

fn is_catalog_type(token: &TokenWithSpan) -> bool {
    CATALOG_TYPES.iter().any(|name| is_word(token, name))
}

/// `'pg_class'::regclass` is the number of a catalog table, which nothing here refers to.
fn cast(before: &mut [TokenWithSpan], taken: usize) -> (usize, Vec<TokenWithSpan>) {
    if let Some(last) = before.last_mut()
        && matches!(&last.token, Token::SingleQuotedString(name) if name.starts_with("pg_"))
    {
        last.token = Token::Number("0".to_owned(), false);
    }
    (taken, Vec::new())
}

/// Each token with how many parentheses are open before it.
fn with_depths(tokens: &[TokenWithSpan]) -> impl Iterator<Item = (i32, &TokenWithSpan)> {
    tokens.iter().scan(0, |depth, token| {
        let before = *depth;
        *depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        Some((before, token))
    })
}

/// The tokens up to the parenthesis that closes the one before them.
fn enclosed(tokens: &[TokenWithSpan]) -> &[TokenWithSpan] {
    let length =
        with_depths(tokens).position(|(depth, token)| depth == 0 && token.token == Token::RParen);
    &tokens[..length.unwrap_or(tokens.len())]
}

/// A subquery for a column's default or collation, of which there are none.
fn is_lookup(tokens: &[TokenWithSpan]) -> bool {
    tokens.first().is_some_and(|first| is_word(first, "SELECT"))
        && catalog_tables(tokens)
            .next()
            .is_some_and(|table| is_word(table, "pg_attrdef") || is_absent(table))
}

/// A store has no indexes, triggers, policies and so on, so a query for them has no rows.
fn reads_absent_table(tokens: &[TokenWithSpan]) -> bool {
    catalog_tables(tokens).any(is_absent)
}

fn is_absent(table: &TokenWithSpan) -> bool {
    !TABLES.iter().any(|known| is_word(table, known))
}

/// The catalog's tables that a query names outside parentheses.
fn catalog_tables(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &TokenWithSpan> {
    with_depths(tokens).enumerate().filter_map(|(index, (depth, token))| {
        let name = tokens.get(index + 2).filter(|_| depth == 0 && is_word(token, "pg_catalog"))?;
        let is_call = tokens.get(index + 3).is_some_and(|next| next.token == Token::LParen);
        matches!(&name.token, Token::Word(word) if word.value.starts_with("pg_") && !is_call)
            .then_some(name)
    })
}
