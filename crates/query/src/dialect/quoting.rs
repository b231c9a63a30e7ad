//! These are PostgreSQL's functions that quote and unquote names, texts and patterns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::sql::sqlparser::tokenizer::Token;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::keywords::quote_ident;
use crate::sql::tokens;
use crate::to_engine;

pub fn functions() -> [Arc<ScalarUDF>; 4] {
    [
        of_texts("quote_ident", 1, DataType::Utf8, |texts| Ok(each(texts[0], quote_ident))),
        of_texts("quote_literal", 1, DataType::Utf8, |texts| Ok(each(texts[0], quote_literal))),
        of_texts("parse_ident", 1, DataType::new_list(DataType::Utf8, true), parse_idents),
        of_texts("like_escape", 2, DataType::Utf8, like_escapes),
    ]
}

fn of_texts(
    name: &str,
    count: usize,
    gives: DataType,
    compute: fn(&[&StringArray]) -> Result<ArrayRef>,
) -> Arc<ScalarUDF> {
    let call = move |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        let texts: Vec<_> = columns.iter().map(|column| column.as_string()).collect();
        compute(&texts).map(ColumnarValue::Array).map_err(to_engine)
    };
    let takes = vec![DataType::Utf8; count];
    Arc::new(create_udf(name, takes, gives, Volatility::Immutable, Arc::new(call)))
}

fn each(texts: &StringArray, convert: fn(&str) -> String) -> ArrayRef {
    Arc::new(texts.iter().map(|text| text.map(convert)).collect::<StringArray>())
}

fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

fn parse_idents(texts: &[&StringArray]) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for text in texts[0] {
        let parts = text.map(parse_ident).transpose()?;
        lists.append_option(parts.map(|parts| parts.into_iter().map(Some)));
    }
    Ok(Arc::new(lists.finish()))
}

/// Splits a name such as `public."Orders"` into its parts.
pub fn parse_ident(text: &str) -> Result<Vec<String>> {
    let no_name = || Error::invalid(format!("{} is not a name", quote(text)));
    let tokens = tokens::tokenize(text).map_err(|_| no_name())?;
    let mut parts = Vec::new();
    for part in tokens.split(|token| token.token == Token::Period) {
        let [only] = part else { return Err(no_name()) };
        let Token::Word(word) = &only.token else { return Err(no_name()) };
        parts.push(match word.quote_style {
            Some(_) => word.value.clone(),
            None => word.value.to_lowercase(),
        });
    }
    Ok(parts)
}

fn like_escapes(texts: &[&StringArray]) -> Result<ArrayRef> {
    let rows = texts[0].iter().zip(texts[1]).map(|(pattern, escape)| pattern.zip(escape));
    let patterns = rows.map(|row| row.map(|it| like_escape(it.0, it.1)).transpose());
    Ok(Arc::new(patterns.collect::<Result<StringArray>>()?))
}

/// Gives the pattern that means the same with a backslash as its escape character.
fn like_escape(pattern: &str, escape: &str) -> Result<String> {
    if escape.chars().count() > 1 {
        return Err(Error::invalid("ESCAPE takes one character, or none"));
    }
    let mut converted = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        if escape.starts_with(letter) {
            let escaped = letters.next().ok_or_else(|| {
                Error::invalid(format!("the pattern {} ends with its escape", quote(pattern)))
            })?;
            if matches!(escaped, '%' | '_' | '\\') {
                converted.push('\\');
            }
            converted.push(escaped);
        } else if letter == '\\' {
            converted.push_str(r"\\");
        } else {
            converted.push(letter);
        }
    }
    Ok(converted)
}
