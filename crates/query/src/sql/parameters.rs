//! This module puts values in the places of `$1`, `$2`… Each becomes a literal's token, so no text
//! is read as SQL.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::names::quote;
use reprise_model::value::Number;
use reprise_model::{Error, Result};

use super::tokens;
use crate::{Query, Value};

fn words(sql: &str) -> Result<Vec<Token>> {
    Ok(tokens::tokenize(sql)?.into_iter().map(|it| it.token).collect())
}

fn literal(value: &Value) -> Result<Vec<Token>> {
    let quoted = || vec![Token::SingleQuotedString(value.to_string())];
    let cast = |sql_type: &str| -> Result<Vec<Token>> {
        Ok([words("CAST(")?, quoted(), words(&format!("AS {sql_type})"))?].concat())
    };
    match value {
        Value::Null => words("NULL"),
        Value::Bool(value) => words(&value.to_string()),
        Value::Decimal(text) if Number::parse(text).is_none() => {
            Err(Error::invalid(format!("{} is not a number", quote(text))))
        }
        // A long number is a BIGINT whatever its size, so a result's types do not vary with the value.
        Value::Integer(_) => Ok(vec![Token::Number(value.to_string(), true)]),
        Value::Decimal(_) => Ok(vec![Token::Number(value.to_string(), false)]),
        Value::Float(_) => cast("DOUBLE"),
        Value::Time(_) => cast("TIMESTAMP(6) WITH TIME ZONE"),
        // The planner reads text as a time or a number where it is compared with one.
        Value::Text(_) | Value::Map(_) => Ok(quoted()),
        Value::List(items) => {
            let items: Vec<Vec<Token>> = items.iter().map(literal).collect::<Result<_>>()?;
            Ok([words("make_array(")?, items.join(&Token::Comma), vec![Token::RParen]].concat())
        }
    }
}

fn number_of(token: &TokenWithSpan) -> Option<usize> {
    let Token::Placeholder(name) = &token.token else { return None };
    name.strip_prefix('$')?.parse::<u16>().ok().map(usize::from).filter(|number| *number > 0)
}

/// This is a parameter that has no value yet, in one of the ways in which a query uses it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Open {
    pub number: usize,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Value,
    /// In `ANY($1)` the parameter is a list, and the call in its place stands for one item.
    List,
    /// After `FETCH FIRST` the parser takes no call, and the type is known.
    RowCount,
    /// It is cast to `oid` or `oid[]`. A query holds an oid as a `BIGINT`, but its client must be
    /// told `oid`: asyncpg passes an `oid[]` to learn about any other type of array.
    Oid,
}

impl Open {
    pub fn function_name(self) -> String {
        format!("${} as a {:?}", self.number, self.usage).to_lowercase()
    }

    fn stand_in(self) -> Result<Vec<Token>> {
        let call = format!("\"{}\"()", self.function_name());
        match self.usage {
            Usage::Value | Usage::Oid => words(&call),
            Usage::List => words(&format!("make_array({call})")),
            Usage::RowCount => words("1"),
        }
    }
}

impl Usage {
    fn between(before: &[TokenWithSpan], after: &[TokenWithSpan]) -> Self {
        if matches!(after, [cast, name, ..] if cast.token == Token::DoubleColon && tokens::is_word(name, "oid"))
        {
            return Self::Oid;
        }
        let [.., word, last] = before else { return Self::Value };
        let is_enclosed = last.token == Token::LParen
            && after.first().is_some_and(|next| next.token == Token::RParen);
        if is_enclosed && ["ANY", "SOME", "ALL"].iter().any(|it| tokens::is_word(word, it)) {
            Self::List
        } else if tokens::is_word(word, "FETCH") {
            Self::RowCount
        } else {
            Self::Value
        }
    }
}

impl Query {
    /// Returns the highest number among its placeholders.
    pub fn parameter_count(&self) -> usize {
        self.0.iter().filter_map(number_of).max().unwrap_or(0)
    }

    pub fn bind(self, parameters: &[Value]) -> Result<Self> {
        let values: Vec<_> = parameters.iter().cloned().map(Some).collect();
        Ok(self.bind_some(&values)?.0)
    }

    /// A parameter without a value becomes the call of a function, which the caller must provide.
    pub(crate) fn bind_some(self, parameters: &[Option<Value>]) -> Result<(Self, BTreeSet<Open>)> {
        let mut bound = Vec::new();
        let mut open = BTreeSet::new();
        let mut bytes = 0;
        let has_pattern = self.0.iter().any(|token| tokens::is_word(token, "MATCH_RECOGNIZE"));
        let mut rest = self.0.into_iter();
        while let Some(token) = rest.next() {
            let name = match &token.token {
                // In a pattern these are a quantifier and the end of the partition.
                Token::Placeholder(name)
                    if !(has_pattern && ["?", "$"].contains(&name.as_str())) =>
                {
                    name
                }
                _ => {
                    bound.push(token);
                    continue;
                }
            };
            let (number, parameter) = number_of(&token)
                .and_then(|number| Some((number, parameters.get(number - 1)?)))
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "{} has no value. Parameters are $1, $2…, and {} are given",
                        quote(name),
                        parameters.len()
                    ))
                })?;
            let literal = match parameter {
                Some(value) => literal(value).map_err(|error| error.at(name))?,
                None => {
                    let place = Open { number, usage: Usage::between(&bound, rest.as_slice()) };
                    open.insert(place);
                    place.stand_in()?
                }
            };
            bytes += literal.iter().map(|token| token.to_string().len()).sum::<usize>();
            tokens::check_length("the query's parameters", bytes)?;
            bound
                .extend(literal.into_iter().map(|literal| TokenWithSpan::new(literal, token.span)));
        }
        Ok((Self(bound), open))
    }
}
