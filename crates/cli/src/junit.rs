//! `diff` and `case run` can write their results as JUnit XML, which CI systems show as tests.

use std::path::Path;

use quick_xml::events::BytesText;

use crate::failure::{Failure, Result};
use crate::terminal::printable;

/// A test that did not pass has a message.
pub enum Outcome {
    Passed,
    Failed(String),
    /// The test could not tell.
    Error(String),
}

/// Replaces what XML cannot hold: control characters, U+FFFE and U+FFFF.
fn plain(text: &str) -> String {
    let lines =
        text.lines().map(|line| printable(line).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn write(path: &Path, suite: &str, tests: &[(String, Outcome)], output: &str) -> Result {
    let count =
        |is: fn(&Outcome) -> bool| tests.iter().filter(|(_, it)| is(it)).count().to_string();
    let suite = plain(suite);
    let mut writer = quick_xml::Writer::new_with_indent(Vec::new(), b' ', 2);
    let attributes = [
        ("name", suite.clone()),
        ("tests", count(|_| true)),
        ("failures", count(|outcome| matches!(outcome, Outcome::Failed(_)))),
        ("errors", count(|outcome| matches!(outcome, Outcome::Error(_)))),
    ];
    let element = writer.create_element("testsuite");
    let shown = attributes.iter().filter(|(name, count)| (*name, &**count) != ("errors", "0"));
    let element = element.with_attributes(shown.map(|(name, value)| (*name, &**value)));
    let written = element.write_inner_content(|writer| {
        for (name, outcome) in tests {
            let test = writer.create_element("testcase");
            let test = test.with_attributes([("classname", &*suite), ("name", &plain(name))]);
            test.write_inner_content(|writer| {
                let (kind, message) = match outcome {
                    Outcome::Passed => return Ok(()),
                    Outcome::Failed(message) => ("failure", plain(message)),
                    Outcome::Error(message) => ("error", plain(message)),
                };
                writer
                    .create_element(kind)
                    .with_attribute(("message", &*message))
                    .write_empty()
                    .map(drop)
            })?;
        }
        writer
            .create_element("system-out")
            .write_text_content(BytesText::new(&plain(output)))
            .map(drop)
    });
    let written = written.map(drop).and_then(|()| std::fs::write(path, writer.into_inner()));
    written.map_err(|error| Failure::with_file("write", path, &error))
}
