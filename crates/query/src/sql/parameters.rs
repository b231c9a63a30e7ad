//! Puts values in the places of `$1`, `$2`… Each becomes a literal's token, so no text is read as SQL.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::names::quote;
use reprise_model::value::Number;
use reprise_model::{Error, Result};

use super::tokens;
use crate::Query;

pub enum Parameter {
    Null,
    Bool(bool),
    Number(String),
    /// The planner reads it as a time or a number where it is compared with one.
    Text(String),
    /// Text, and the SQL type that it is cast to.
    Cast(String, &'static str),
    List(Vec<Parameter>),
}

impl Parameter {
    fn tokens(&self) -> Result<Vec<Token>> {
        let words = |sql: &str| {
            tokens::tokenize(sql)
                .map(|tokens| tokens.into_iter().map(|it| it.token).collect::<Vec<_>>())
        };
        Ok(match self {
            Self::Null => words("NULL")?,
            Self::Bool(value) => words(&value.to_string())?,
            Self::Number(digits) if Number::parse(digits).is_some() => {
                vec![Token::Number(digits.clone(), false)]
            }
            Self::Number(text) => {
                return Err(Error::invalid(format!("{} is not a number", quote(text))));
            }
            Self::Text(text) => vec![Token::SingleQuotedString(text.clone())],
            Self::Cast(text, sql_type) => [
                words("CAST(")?,
                vec![Token::SingleQuotedString(text.clone())],
                words(&format!("AS {sql_type})"))?,
            ]
            .concat(),
            Self::List(items) => {
                let items: Vec<Vec<Token>> =
                    items.iter().map(Self::tokens).collect::<Result<_>>()?;
                [words("make_array(")?, items.join(&Token::Comma), vec![Token::RParen]].concat()
            }
        })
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

    pub fn bind(self, parameters: &[Parameter]) -> Result<Self> {
        let (mut bound, mut bytes) = (Vec::new(), 0);
        for token in self.0 {
            let Token::Placeholder(name) = &token.token else {
                bound.push(token);
                continue;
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
            let literal = parameter.tokens().map_err(|error| error.at(name))?;
            bytes += literal.iter().map(|token| token.to_string().len()).sum::<usize>();
            tokens::check_length("the query's parameters", bytes)?;
            bound
                .extend(literal.into_iter().map(|literal| TokenWithSpan::new(literal, token.span)));
        }
        Ok(Self(bound))
    }
}
