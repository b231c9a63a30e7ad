//! This module parses the statements about sources and sinks.

use datafusion::sql::sqlparser::tokenizer::Token;
use reprise_model::Result;
use reprise_model::connector::Role;

use super::words::{IfExists, Words};

pub enum ConnectorStatement {
    Create(Declaration, IfExists),
    Drop { role: Role, name: String, may_be_missing: bool },
    RetryDeadLetters(String),
    DiscardDeadLetters(String),
}

pub struct Declaration {
    pub name: String,
    pub url: String,
    /// This is a sink's view or entity type. A source has none.
    pub of: Option<String>,
    /// The names are in lower case, and some may be repeated.
    pub options: Vec<(String, String)>,
}

pub(super) fn parse(words: &mut Words<'_>) -> Result<Option<ConnectorStatement>> {
    for role in [Role::Source, Role::Sink] {
        let starts = [
            (format!("CREATE {} IF NOT EXISTS", role.name()), IfExists::Keep),
            (format!("CREATE {}", role.name()), IfExists::Fail),
            (format!("CREATE OR REPLACE {}", role.name()), IfExists::Replace),
        ];
        if let Some((_, if_exists)) = starts.into_iter().find(|(start, _)| words.skip(start)) {
            return Ok(Some(ConnectorStatement::Create(declaration(words, role)?, if_exists)));
        } else if words.skip(&format!("DROP {}", role.name())) {
            let may_be_missing = words.skip("IF EXISTS");
            let name = words.text("a name")?;
            return Ok(Some(ConnectorStatement::Drop { role, name, may_be_missing }));
        }
    }
    let statement = if words.skip("CALL retry_dead_letters") {
        ConnectorStatement::RetryDeadLetters
    } else if words.skip("CALL discard_dead_letters") {
        ConnectorStatement::DiscardDeadLetters
    } else {
        return Ok(None);
    };
    words.expect(&Token::LParen)?;
    let source = words.text("a source")?;
    words.expect(&Token::RParen)?;
    Ok(Some(statement(source)))
}

fn declaration(words: &mut Words<'_>, role: Role) -> Result<Declaration> {
    let name = words.text("a name")?;
    let mut after = |keyword: &str, what: &str| match words.skip(keyword) {
        true => words.text(what),
        false => Err(words.expected(&format!("{keyword} and {what}"))),
    };
    let (of, url) = match role {
        Role::Source => (None, after("FROM", "a URL in quotes")?),
        Role::Sink => {
            (Some(after("FROM", "a view or an entity type")?), after("INTO", "a URL in quotes")?)
        }
    };
    let options = if words.skip("WITH") { words.options(true)? } else { Vec::new() };
    let options =
        options.into_iter().map(|it| (it.name.to_lowercase(), it.value.unwrap_or_default()));
    Ok(Declaration { name, url, of, options: options.collect() })
}
