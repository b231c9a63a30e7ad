//! An image is a row as JSON. It is the same text whether it comes from a snapshot or from the log.

use std::borrow::Cow;

use reprise_model::json;
use reprise_model::replica::SourceTable;

#[derive(Clone)]
pub enum Cell<'a> {
    Null,
    /// The value is a number or a truth value, written as JSON.
    Plain(Cow<'a, str>),
    Text(Cow<'a, str>),
    /// The value is long and has not changed, so the database has not sent it.
    Unchanged,
    /// The database has sent only the key of this row.
    Absent,
}

pub struct Image {
    /// This object has a member for each value that was sent.
    pub json: String,
    /// These are the values of the key's columns.
    pub key: Vec<String>,
    pub unchanged: Vec<String>,
}

/// A layout has the columns that a table had at one point of the log.
pub struct Layout {
    pub names: Vec<String>,
    /// Each name is written once as JSON, with its colon, for all rows.
    members: Vec<String>,
    pub key: Vec<usize>,
}

impl Layout {
    /// Gives none if the table's key is not among these columns.
    pub fn new(names: Vec<String>, key: &[String]) -> Option<Self> {
        let key = key.iter().map(|part| names.iter().position(|name| name == part));
        let key = key.collect::<Option<_>>()?;
        let members = names.iter().map(|name| json::string(name) + ":").collect();
        Some(Self { names, members, key })
    }

    pub fn of(table: &SourceTable) -> reprise_model::Result<Self> {
        Self::new(table.column_names(), &table.key)
            .ok_or_else(|| reprise_model::Error::bug("a table's key is not among its columns"))
    }

    /// There is a cell for each column.
    pub fn image(&self, cells: &[Cell<'_>]) -> Image {
        let lengths = self.members.iter().zip(cells).map(|(name, it)| name.len() + it.text().len());
        let mut json = String::with_capacity(lengths.sum::<usize>() + 5 * cells.len() + 2);
        let mut unchanged = Vec::new();
        json.push('{');
        for (index, cell) in cells.iter().enumerate() {
            if matches!(cell, Cell::Unchanged) {
                unchanged.push(self.names[index].clone());
            }
            if matches!(cell, Cell::Unchanged | Cell::Absent) {
                continue;
            }
            if json.len() > 1 {
                json.push(',');
            }
            json.push_str(&self.members[index]);
            match cell {
                Cell::Plain(text) => json.push_str(text),
                Cell::Text(text) if needs_escapes(text) => json.push_str(&json::string(text)),
                Cell::Text(text) => json.extend(["\"", text, "\""]),
                _ => json.push_str("null"),
            }
        }
        json.push('}');
        let key = self.key.iter().map(|index| cells[*index].text().to_owned()).collect();
        Image { json, key, unchanged }
    }
}

fn needs_escapes(text: &str) -> bool {
    text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\')
}

impl Cell<'_> {
    fn text(&self) -> &str {
        match self {
            Self::Plain(text) | Self::Text(text) => text,
            _ => "",
        }
    }
}
