//! Takes a target's present answers as the ones that a case expects.

use reprise_model::{Error, Result};

use super::masks::CaseMasks;
use super::verdict::{Answered, answered, new_failures};
use super::{Bench, Case, Expected, Trial, Verdict};
use crate::diff::Comparer;
use crate::message::{Body, Call, Content, Message, Pattern, Substitutes};
use crate::tags;

impl Bench<'_> {
    /// Tries a case that was read from `text`. Also returns its new text, unless the trial has the
    /// bug or is unclear.
    pub fn accept(&self, case: &Case, text: &str) -> Result<(Trial, Option<String>)> {
        let mut case = case.clone();
        case.entries.iter_mut().for_each(|entry| entry.expected = Expected::default());
        let mut trial = self.try_case(&case)?;
        match std::mem::replace(&mut trial.verdict, Verdict::Fixed) {
            Verdict::Fixed => {}
            Verdict::Changed(_) => trial.notes.extend(new_failures(&case, &trial.rows)),
            verdict => return Ok((Trial { verdict, ..trial }, None)),
        }
        let first = answered(&case, &trial.rows);
        let mut expected: Vec<Expected> = first.iter().map(Answered::as_expected).collect();
        let mut ignore = case.criteria.ignore.clone();
        // Without a reset, a second run would differ for the state that the first has left.
        if self.reset.is_some() {
            let again = self.try_case(&case)?;
            if !matches!(again.verdict, Verdict::Fixed | Verdict::Changed(_)) {
                return Ok((again, None));
            }
            for ((first, second), expected) in
                first.iter().zip(answered(&case, &again.rows)).zip(&mut expected)
            {
                for path in varying(first, &second, &Comparer::new(ignore.clone(), false), expected)
                {
                    trial.notes.push(format!("{path} differs from run to run, and is ignored"));
                    ignore.push(path.parse()?);
                }
            }
        }
        let answers: Vec<Content> = first.iter().map(Answered::answer).collect();
        let has_mocks = !case.settings.spec_for(&self.target)?.mock.is_empty();
        let expected = self.masked(&case, text, expected, &answers)?;
        let comparer = Comparer::new(ignore.clone(), false);
        let sent = case.entries.iter_mut().filter(|entry| entry.is_sent());
        for ((entry, mut expected), answer) in sent.zip(expected).zip(answers) {
            // A placeholder matches any value, but not the name of a member.
            let masked = Content { body: expected.body.clone(), ..answer.clone() };
            if case.secrets.is_empty() && !comparer.describe(&masked, &answer).is_empty() {
                expected.body = None;
                let name = tags::name(&entry.stored.event);
                trial
                    .notes
                    .push(format!("the body of {name} is not expected, as it cannot be masked"));
            }
            entry.expected = Expected { calls: expected.calls.filter(|_| has_mocks), ..expected };
        }
        case.criteria.ignore = ignore;
        Ok((trial, Some(case.write_expectations(text)?)))
    }

    /// Masks the new expectations. An answer may have credentials and personal values that the case
    /// has not, so each gets a placeholder, which any value matches.
    fn masked(
        &self,
        case: &Case,
        text: &str,
        expected: Vec<Expected>,
        given: &[Content],
    ) -> Result<Vec<Expected>> {
        let mut answers = Vec::new();
        for ((entry, expected), given) in case.sent().zip(expected).zip(given) {
            let content_type = given.content_type.clone();
            let response = Message {
                headers: Vec::from_iter(content_type.map(|it| ("content-type".to_owned(), it))),
                body: Body(expected.body.clone().unwrap_or_default().into_bytes()),
                ..Message::default()
            };
            let paths = expected.calls.iter().flatten().chain(&expected.location);
            let path = paths.fold(String::new(), |all, path| all + "/" + path);
            let mut answer = entry.clone();
            answer.stored.event.payload = Call { path, response, ..Call::default() }.payload()?;
            answer.stored.event.tags.insert(tags::CALL.to_owned(), "http".to_owned());
            answer.expected = expected;
            answers.push(answer);
        }
        let real = self.real_values(case)?;
        let hider = Substitutes::new(real.iter().map(|(stand_in, real)| (&**real, &**stand_in)));
        let mut masks = CaseMasks::new(&case.mask, &[], &Default::default());
        masks.gives_placeholders = true;
        let is_known = |value: &str| reprise_model::names::mentions(text.as_bytes(), value);
        let masked = masks.apply(&case.with_entries(answers).replacing(&hider)?, is_known)?;
        let each = masked.entries.iter().map(|entry| {
            let call = entry.parsed()?.call.ok_or_else(|| Error::bug("an answer has no call"))?;
            let body = entry
                .expected
                .body
                .as_ref()
                .map(|_| String::from_utf8_lossy(&call.response.body.0).into());
            Ok(Expected { body, ..entry.expected.clone() })
        });
        each.collect()
    }
}

/// Lists the paths at which two answers to one event differ. A part that varies and has no path is
/// removed from `expected`.
fn varying(
    first: &Answered<'_>,
    second: &Answered<'_>,
    comparer: &Comparer,
    expected: &mut Expected,
) -> Vec<String> {
    let other = second.as_expected();
    if expected.calls != other.calls {
        expected.calls = None;
    }
    if expected.location != other.location {
        expected.location = None;
    }
    if expected.status != other.status {
        expected.status = None;
        expected.body = None;
        return Vec::new();
    }
    let mut differences = comparer.compare(&first.answer(), &second.answer());
    differences.retain(|difference| difference.part == "body" && difference.ignored_by.is_none());
    if differences.iter().any(|difference| difference.path.is_empty()) {
        expected.body = None;
    }
    let paths =
        differences.iter().filter(|it| !it.path.is_empty()).map(|it| Pattern::spell(&it.path));
    Vec::from_iter(paths.collect::<std::collections::BTreeSet<_>>())
}
