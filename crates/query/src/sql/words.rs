//! This module reads the tokens of one of Reprise's own statements, from the left.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::definition::Setting;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::tokens;

pub struct Words<'a>(pub &'a [TokenWithSpan]);

impl Words<'_> {
    pub fn skip(&mut self, words: &str) -> bool {
        let Some(count) = tokens::starts_with(self.0, words) else { return false };
        self.0 = &self.0[count..];
        true
    }

    pub fn skip_token(&mut self, token: &Token) -> bool {
        let is_next = self.0.first().is_some_and(|first| first.token == *token);
        if is_next {
            self.0 = &self.0[1..];
        }
        is_next
    }

    pub fn expect(&mut self, token: &Token) -> Result<()> {
        if self.skip_token(token) { Ok(()) } else { Err(self.expected(&format!("'{token}'"))) }
    }

    pub fn expected(&self, what: &str) -> Error {
        Error::invalid(match self.0.first() {
            Some(found) => format!(
                "expected {what}, found {}{}",
                quote(&found.token.to_string()),
                found.span.start
            ),
            None => format!("expected {what}, but the statement ends"),
        })
    }

    /// Reads a name, a text in quotes or a number.
    pub fn text(&mut self, what: &str) -> Result<String> {
        let text = match self.0.first().map(|first| &first.token) {
            Some(Token::Word(word)) => word.value.clone(),
            Some(Token::SingleQuotedString(text) | Token::Number(text, _)) => text.clone(),
            _ => return Err(self.expected(what)),
        };
        self.0 = &self.0[1..];
        Ok(text)
    }

    pub fn dotted_name(&mut self, what: &str) -> Result<String> {
        let mut name = self.text(what)?;
        while self.skip_token(&Token::Period) {
            name = format!("{name}.{}", self.text(what)?);
        }
        Ok(name)
    }

    /// Reads a list of items between parentheses.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect(&Token::LParen)?;
        let mut items = Vec::new();
        while !self.skip_token(&Token::RParen) {
            if !items.is_empty() {
                self.expect(&Token::Comma)?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn settings(&mut self) -> Result<Vec<Setting>> {
        let sets = self.skip("SET");
        if !sets && !self.skip("RESET") {
            return Err(self.expected("SET (option = 'value') or RESET (option)"));
        }
        self.options(sets)
    }

    pub fn options(&mut self, sets: bool) -> Result<Vec<Setting>> {
        let settings = self.list(|words| {
            let name = words.dotted_name("an option")?;
            if !sets {
                return Ok(Setting { name, value: None });
            }
            words.expect(&Token::Eq)?;
            Ok(Setting { name, value: Some(words.text("a value")?) })
        })?;
        if settings.is_empty() {
            Err(Error::invalid("name at least one option between the parentheses"))
        } else {
            Ok(settings)
        }
    }
}

/// This tells what a `CREATE` does if its name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Replace,
    Keep,
}
