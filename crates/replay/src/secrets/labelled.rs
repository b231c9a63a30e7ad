//! Finds values by their labels in bodies that are neither JSON nor a form: multipart forms, XML,
//! HTML, JSON Lines, and JSON that is broken.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{names, placeholder};

/// Each has two groups: a name, and its value.
static FORMS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r#"(?-u)"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)"#,
        r#"(?i-u)form-data;\s*name="([^"\r\n]+)"\r\n(?:[^\r\n]+\r\n)*\r\n([^\r\n]+)\r\n--"#,
        r"(?-u)<(?:[\w.-]+:)?([\w.-]+)(?:\s[^<>]*[^<>/])?>([^<>]+)</",
        r#"(?i-u)\sname="([\w.\[\]-]+)"[^<>\r\n]*?\s(?:value|content)="([^"<>]+)""#,
        r#"(?-u)(?:^|[?&\s])([\w.-]+)=([^&\s"'<>]+)"#,
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

/// `edit` gets each name with its value, and may give another value. `None` if it gave none.
pub fn edit(bytes: &[u8], mut edit: impl FnMut(&str, &str) -> Option<String>) -> Option<Vec<u8>> {
    let mut edited: Option<Vec<u8>> = None;
    for form in &*FORMS {
        let text = edited.as_deref().unwrap_or(bytes);
        let (mut next, mut copied) = (Vec::new(), 0);
        for found in form.captures_iter(text) {
            let (Some(name), Some(value)) = (found.get(1), found.get(2)) else { continue };
            let [name_text, value_text] =
                [name, value].map(|it| String::from_utf8_lossy(it.as_bytes()));
            if let Some(new) = edit(&name_text, &value_text) {
                next.extend_from_slice(&text[copied..value.start()]);
                next.extend_from_slice(new.as_bytes());
                copied = value.end();
            }
        }
        if copied > 0 {
            edited = Some([&next, &text[copied..]].concat());
        }
    }
    edited
}

/// The text with one fixed word for each credential and each placeholder, so that a call with
/// real credentials can be compared with its recording.
pub fn without_credentials(text: &str) -> String {
    let blank = |name: &str, value: &str| {
        names::is_credential(name, value, false).then(|| placeholder::PREFIX.to_owned())
    };
    let edited = edit(text.as_bytes(), blank).and_then(|bytes| String::from_utf8(bytes).ok());
    placeholder::ANY
        .replace_all(edited.as_deref().unwrap_or(text), placeholder::PREFIX)
        .into_owned()
}
