//! Finds values by their labels in bodies that are neither JSON nor a form: multipart forms, XML,
//! HTML, YAML, GraphQL, CSV, JSON Lines, and JSON that is broken.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{names, table};
use crate::message::edit::spliced;
use crate::placeholder;

/// Each pattern captures a name and then its value. The first two patterns also apply within JSON.
static FORMS: LazyLock<[Regex; 9]> = LazyLock::new(|| {
    [
        // These are an argument in GraphQL, and a pair in a list of fields.
        r#"(?-u)\b(\w+)\s*:\s*\\"([^"\\]+)\\""#,
        r#"(?-u)"(?:name|key)"\s*:\s*"([\w.-]+)"\s*,\s*"value"\s*:\s*"((?:[^"\\]|\\.)+)"#,
        r#"(?-u)"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)"#,
        r#"(?i-u)form-data;\s*name="([^"\r\n]+)"\r\n(?:[^\r\n]+\r\n)*\r\n([^\r\n]+)\r\n--"#,
        r"(?-u)<(?:[\w.-]+:)?([\w.-]+)(?:\s[^<>]*[^<>/])?>([^<>]+)</",
        r#"(?i-u)\sname="([\w.\[\]-]+)"[^<>\r\n]*?\s(?:value|content)="([^"<>]+)""#,
        r#"(?-u)(?:^|[?&\s])([\w.-]+)=([^&\s"'<>]+)"#,
        // This is the same argument outside JSON.
        r#"(?-u)[(,]\s*(\w+)\s*:\s*"([^"\\,:}\]\s][^"\\]*)""#,
        // This is a line of YAML.
        r#"(?m-u)^[ \t-]*([\w.-]+):[ \t]+'?([^\s'"][^\r\n']*)"#,
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

/// Gives `edit` each name with its value, for which it may return another. Returns `None` if
/// nothing changed.
pub fn edit(bytes: &[u8], mut edit: impl FnMut(&str, &str) -> Option<String>) -> Option<Vec<u8>> {
    let edited = table::edit(bytes, &mut edit);
    edit_forms(&*FORMS, edited.as_deref().unwrap_or(bytes), edit).or(edited)
}

/// Does the same for those values in JSON whose label is not the name of their member.
pub fn edit_in_json(
    bytes: &[u8],
    edit: impl FnMut(&str, &str) -> Option<String>,
) -> Option<Vec<u8>> {
    edit_forms(&FORMS[..2], bytes, edit)
}

fn edit_forms(
    forms: &[Regex],
    bytes: &[u8],
    mut edit: impl FnMut(&str, &str) -> Option<String>,
) -> Option<Vec<u8>> {
    let mut edited: Option<Vec<u8>> = None;
    for form in forms {
        let text = edited.as_deref().unwrap_or(bytes);
        let changes = form.captures_iter(text).filter_map(|found| {
            let name = found.get(1)?;
            let value = found.get(2)?;
            let [name_text, value_text] =
                [name, value].map(|it| String::from_utf8_lossy(it.as_bytes()));
            Some((value.range(), edit(&name_text, &value_text)?))
        });
        edited = spliced(text, changes.collect()).or(edited);
    }
    edited
}

/// Replaces each credential and each placeholder with one fixed word, so that a call with real
/// credentials can be compared with its recording.
pub fn without_credentials(text: &str) -> String {
    let blank = |name: &str, value: &str| {
        names::is_credential(name, value, false).then(|| placeholder::PREFIX.to_owned())
    };
    let edited = edit(text.as_bytes(), blank).and_then(|bytes| String::from_utf8(bytes).ok());
    placeholder::ANY
        .replace_all(edited.as_deref().unwrap_or(text), placeholder::PREFIX)
        .into_owned()
}
