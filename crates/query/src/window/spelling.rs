//! This module brings every spelling of a window call into one that the parser reads:
//!
//! ```text
//! TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), gap))
//!       SESSION((SELECT * FROM t), k, (ts), gap)
//! ```

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::FUNCTIONS;
use crate::sql::tokens::is_word;

pub fn unify(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    // The search goes from the end, so that a change moves no token that is still to be looked at.
    for name in (1..tokens.len().saturating_sub(2)).rev() {
        let is_call = FUNCTIONS.iter().any(|(function, _)| is_word(&tokens[name], function))
            && tokens[name + 1].token == Token::LParen;
        if !is_call {
            continue;
        }
        let before = &tokens[name - 1];
        let is_wrapped =
            name >= 2 && before.token == Token::LParen && is_word(&tokens[name - 2], "TABLE");
        if is_wrapped
            || is_word(before, "FROM")
            || is_word(before, "JOIN")
            || before.token == Token::Comma
        {
            let end = unify_arguments(&mut tokens, name + 2);
            if is_wrapped && tokens.get(end + 1).is_some_and(|next| next.token == Token::RParen) {
                tokens.remove(end + 1);
                tokens.drain(name - 2..name);
            }
        }
    }
    tokens
}

/// Returns the place of the parenthesis that ends the arguments.
fn unify_arguments(tokens: &mut Vec<TokenWithSpan>, start: usize) -> usize {
    let keyword = |word: &str| TokenWithSpan::wrap(Token::make_keyword(word));
    let mut unified = vec![
        TokenWithSpan::wrap(Token::LParen),
        keyword("SELECT"),
        TokenWithSpan::wrap(Token::Mul),
        keyword("FROM"),
    ];
    let mut place = start;
    let mut depth = 0;
    let mut is_in_table = true;
    place += usize::from(is_word(&tokens[start], "TABLE"));
    while let Some(token) =
        tokens.get(place).filter(|token| depth > 0 || token.token != Token::RParen)
    {
        let next = tokens.get(place + 1);
        let is_partition =
            is_word(token, "PARTITION") && next.is_some_and(|next| is_word(next, "BY"));
        if depth == 0 && is_in_table && (is_partition || token.token == Token::Comma) {
            unified.extend([Token::RParen, Token::Comma].map(TokenWithSpan::wrap));
            is_in_table = false;
            place += usize::from(is_partition);
        } else if depth == 0
            && is_word(token, "DESCRIPTOR")
            && next.is_some_and(|next| next.token == Token::LParen)
        {
            // The word is dropped. Its parentheses stay, and mean nothing.
        } else {
            depth +=
                i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            unified.push(token.clone());
        }
        place += 1;
    }
    if is_in_table {
        unified.push(TokenWithSpan::wrap(Token::RParen));
    }
    let end = start + unified.len();
    tokens.splice(start..place, unified);
    end
}
