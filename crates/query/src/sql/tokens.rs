//! This module turns text into tokens, and makes the changes that they need before DataFusion sees
//! them.

use std::collections::HashMap;

use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Word};
use reprise_model::{Error, Result, limits};

use crate::dialect::GRAMMAR;

pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(GRAMMAR, text.trim_start_matches('\u{feff}'))
        .tokenize_with_location()
        .map_err(|error| unreadable(error.into()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// Returns the part of `text` from the first of these tokens through the last.
pub fn source<'a>(text: &'a str, tokens: &[TokenWithSpan]) -> &'a str {
    let text = text.trim_start_matches('\u{feff}');
    let offset = |place: Location| {
        let line: usize =
            text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
        line + text[line..]
            .chars()
            .take(place.column as usize - 1)
            .map(char::len_utf8)
            .sum::<usize>()
    };
    tokens
        .first()
        .zip(tokens.last())
        .map_or("", |(first, last)| &text[offset(first.span.start)..offset(last.span.end)])
}

pub fn parser(tokens: &[TokenWithSpan]) -> Parser<'static> {
    Parser::new(GRAMMAR).with_tokens_with_locations(tokens.to_vec())
}

/// Reads one expression, with its names in lower case.
pub fn expression(text: &str) -> Result<datafusion::sql::sqlparser::ast::Expr> {
    let mut tokens = tokenize(text)?;
    check_size(&tokens)?;
    fold_case(&mut tokens, |_| false);
    let mut parser = parser(&tokens);
    let expr = parser.parse_expr().map_err(unreadable)?;
    parser.expect_token(&Token::EOF).map_err(unreadable)?;
    Ok(expr)
}

pub fn unreadable(error: ParserError) -> Error {
    crate::from_engine(error.into())
}

/// Returns whether a token is this word, without quotes and in any letter case.
pub fn is_word(token: &TokenWithSpan, word: &str) -> bool {
    matches!(&token.token, Token::Word(Word { value, quote_style: None, .. }) if value.eq_ignore_ascii_case(word))
}

/// Returns how many tokens `words` take at the start, if they are there.
pub fn starts_with(tokens: &[TokenWithSpan], words: &str) -> Option<usize> {
    let count = words.split(' ').count();
    (tokens.len() >= count
        && tokens.iter().zip(words.split(' ')).all(|(token, word)| is_word(token, word)))
    .then_some(count)
}

pub fn check_length(what: &str, bytes: usize) -> Result<()> {
    if bytes > limits::SQL_BYTES {
        return Err(Error::too_large(format!(
            "{what}: {bytes} bytes, and the limit is {}",
            limits::SQL_BYTES
        )));
    }
    Ok(())
}

/// Refuses too many operators or parentheses. Each can add a level to an expression or a plan,
/// which the planner walks by recursion.
pub fn check_size(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    let is_operator = |token: &&TokenWithSpan| match &token.token {
        Token::Word(word) => matches!(
            word.keyword,
            AND | OR
                | XOR
                | NOT
                | IS
                | IN
                | LIKE
                | ILIKE
                | BETWEEN
                | AT
                | JOIN
                | UNION
                | EXCEPT
                | INTERSECT
                | SELECT
        ),
        other => !matches!(
            other,
            Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::Comma
                | Token::Period
                | Token::LParen
                | Token::RParen
        ),
    };
    let mut depths = tokens.iter().scan(0, |depth, token| {
        *depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        Some(*depth)
    });
    if depths.any(|depth| depth > limits::SQL_DEPTH) {
        return Err(Error::invalid(format!(
            "the SQL is nested more than {} deep",
            limits::SQL_DEPTH
        )));
    } else if tokens.iter().filter(is_operator).count() > limits::SQL_OPERATORS {
        return Err(Error::invalid(format!(
            "the statement has more than {} operators. For many values, use IN (…)",
            limits::SQL_OPERATORS
        )));
    }
    Ok(())
}

/// Puts names in lower case, and returns how the quoted ones were spelled. A quoted name for which
/// `keeps_case` holds is left as it is.
pub fn fold_case(
    tokens: &mut [TokenWithSpan],
    keeps_case: impl Fn(&str) -> bool,
) -> HashMap<String, String> {
    let mut spellings = HashMap::new();
    for token in tokens {
        let Token::Word(word) = &mut token.token else { continue };
        if word.quote_style.is_some() && keeps_case(&word.value) {
            continue;
        }
        let lower = word.value.to_lowercase();
        let spelled = std::mem::replace(&mut word.value, lower.clone());
        if word.quote_style.is_some() {
            spellings.entry(lower).or_insert(spelled);
        } else if word.keyword == Keyword::USER {
            // There are no accounts, and many files have a column of this name.
            word.keyword = Keyword::NoKeyword;
            word.quote_style = Some('"');
        }
    }
    spellings
}

/// Refuses a table that is named by a keyword without quotes, as in `FROM order`.
pub fn check_quoting(tokens: &[TokenWithSpan], is_table: impl Fn(&str) -> bool) -> Result<()> {
    for pair in
        tokens.windows(2).filter(|pair| is_word(&pair[0], "FROM") || is_word(&pair[0], "JOIN"))
    {
        if let Token::Word(Word { value, keyword, .. }) = &pair[1].token
            && (RESERVED_FOR_TABLE_ALIAS.contains(keyword)
                || matches!(keyword, Keyword::TABLE | Keyword::VALUES))
            && is_table(value)
        {
            return Err(Error::invalid(format!(
                "{value} is an SQL keyword. To name the table, quote it: \"{value}\""
            )));
        }
    }
    Ok(())
}
