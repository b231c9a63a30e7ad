//! Puts values in the places of `$1`, `$2`… Each becomes a literal's token, so no text is read as SQL.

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

impl Query {
    /// The highest number among its placeholders.
    pub fn parameter_count(&self) -> usize {
        self.0.iter().filter_map(number_of).max().unwrap_or(0)
    }

    pub fn bind(self, parameters: &[Value]) -> Result<Self> {
        let (mut bound, mut bytes) = (Vec::new(), 0);
        let has_pattern = self.0.iter().any(|token| tokens::is_word(token, "MATCH_RECOGNIZE"));
        for token in self.0 {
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
            let parameter = number_of(&token)
                .and_then(|number| parameters.get(number - 1))
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "{} has no value. Parameters are $1, $2…, and {} are given",
                        quote(name),
                        parameters.len()
                    ))
                })?;
            let literal = literal(parameter).map_err(|error| error.at(name))?;
            bytes += literal.iter().map(|token| token.to_string().len()).sum::<usize>();
            tokens::check_length("the query's parameters", bytes)?;
            bound
                .extend(literal.into_iter().map(|literal| TokenWithSpan::new(literal, token.span)));
        }
        Ok(Self(bound))
    }
}
