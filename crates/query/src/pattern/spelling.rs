//! This module brings two forms of `MATCH_RECOGNIZE` into ones that the parser reads.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::WITHIN;
use crate::sql::tokens::is_word;

const ROWS: &str = "\0rows";

pub fn unify(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut place = tokens.len();
    // The search goes from the end, so that a clause inside another's subquery is still to come.
    while let Some(found) = tokens[..place].iter().rposition(|it| is_word(it, "MATCH_RECOGNIZE")) {
        place = found;
        if let Some(end) = partner(&tokens, found + 1..tokens.len()) {
            let end = within_as_symbol(&mut tokens, found, end);
            place = subquery_as_table(&mut tokens, found, end);
        }
    }
    tokens
}

/// Finds the parenthesis that pairs with the one at the first of these places.
fn partner(tokens: &[TokenWithSpan], mut places: impl Iterator<Item = usize>) -> Option<usize> {
    let mut depth = 0;
    let found = places.find(|place| {
        depth += i32::from(tokens[*place].token == Token::LParen);
        depth -= i32::from(tokens[*place].token == Token::RParen);
        depth == 0
    });
    found.filter(|place| matches!(tokens[*place].token, Token::LParen | Token::RParen))
}

fn keywords(words: &str) -> impl Iterator<Item = Token> {
    words.split(' ').map(Token::make_keyword)
}

/// `WITHIN x DEFINE` becomes `DEFINE within AS x,`. Returns where the clause then ends.
fn within_as_symbol(tokens: &mut Vec<TokenWithSpan>, start: usize, end: usize) -> usize {
    let is_within = |place: &usize| {
        tokens[place - 1].token == Token::RParen
            && is_word(&tokens[*place], "WITHIN")
            && !is_word(&tokens[place + 1], "GROUP")
    };
    let Some(within) = (start + 1..end).find(is_within) else { return end };
    let Some(define) = (within..end).find(|it| is_word(&tokens[*it], "DEFINE")) else { return end };
    tokens[define].token = Token::Comma;
    let symbol =
        keywords("DEFINE").chain([Token::make_word(WITHIN, Some('"'))]).chain(keywords("AS"));
    tokens.splice(within..=within, symbol.map(TokenWithSpan::wrap));
    end + 2
}

/// `(subquery) MATCH_RECOGNIZE (…)` becomes `(WITH rows AS (subquery) SELECT * FROM rows MATCH_RECOGNIZE (…))`.
/// Returns where the tokens before the clause then end.
fn subquery_as_table(tokens: &mut Vec<TokenWithSpan>, start: usize, end: usize) -> usize {
    let is_end = |alias: &usize| start > *alias && tokens[start - alias - 1].token == Token::RParen;
    let is_alias = |length: &usize| *length < 2 || is_word(&tokens[start - 2], "AS");
    let Some(close) = (0..3).find(is_end).filter(is_alias).map(|alias| start - alias - 1) else {
        return start;
    };
    let starts_table =
        |it: &TokenWithSpan| is_word(it, "FROM") || is_word(it, "JOIN") || it.token == Token::Comma;
    let open = partner(tokens, (0..=close).rev());
    let has_alias = tokens[close + 1..start].iter().all(|it| matches!(it.token, Token::Word(_)));
    let Some(open) = open.filter(|open| has_alias && *open > 0 && starts_table(&tokens[open - 1]))
    else {
        return start;
    };
    let rows = || [Token::make_word(ROWS, Some('"'))];
    tokens.insert(end + 1, TokenWithSpan::wrap(Token::RParen));
    let select = keywords("SELECT").chain([Token::Mul]).chain(keywords("FROM")).chain(rows());
    tokens.splice(close + 1..start, select.map(TokenWithSpan::wrap));
    let with =
        [Token::LParen].into_iter().chain(keywords("WITH")).chain(rows()).chain(keywords("AS"));
    tokens.splice(open..open, with.map(TokenWithSpan::wrap));
    close + 4
}
