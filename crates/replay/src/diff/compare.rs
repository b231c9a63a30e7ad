//! Two requests, or two answers, are compared part by part as documents, so spelling does not
//! count. Each difference names the path at which it lies.

use std::collections::{BTreeMap, BTreeSet};

use crate::given::Given;
use crate::message::{Content, Document, Pattern, Step};
use crate::placeholder;

const SHOWN_CHARACTERS: usize = 200;

#[derive(Clone)]
pub struct Comparer {
    ignored: Vec<Given<Pattern>>,
    ignores_order: bool,
}

pub struct Difference {
    /// The part is `body`, `query`, `path`, `method`, `status`, `location` or `content-type`, or is
    /// empty for the whole.
    pub part: &'static str,
    pub path: Vec<Step>,
    /// A value is `None` where its side has nothing.
    pub values: [Option<String>; 2],
    /// If the difference does not count, this is the pattern that ignores it.
    pub ignored_by: Option<String>,
}

impl Difference {
    pub fn of_whole(part: &'static str, values: [Option<String>; 2]) -> Self {
        Self {
            part,
            path: Vec::new(),
            values: values.map(|value| value.map(shortened)),
            ignored_by: None,
        }
    }

    pub fn field(&self) -> String {
        match self.part {
            "body" => Pattern::spell(&self.path),
            "query" => format!("query {}", Pattern::spell(&self.path)),
            part => part.to_owned(),
        }
    }
}

fn shortened(text: String) -> String {
    text.char_indices()
        .nth(SHOWN_CHARACTERS)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// A credential that a recording has only as a placeholder is not known to differ. Both are JSON.
fn may_be_equal(recorded: &str, other: &str) -> bool {
    placeholder::is_in(recorded)
        && placeholder::may_stand_for(recorded.trim_matches('"'), other.trim_matches('"'))
}

/// Splits a request or an answer into its parts, each with the path at which it starts.
fn parts(content: &Content) -> Vec<(&'static str, Vec<Step>, Option<Document>)> {
    let text = |text: Option<&str>| text.map(Document::of_text);
    let header = |name: &str| vec![Step::Header(name.to_owned())];
    let body = (
        "body",
        Vec::new(),
        content.body.as_ref().map(|body| Document::of_body(body, content.content_type.as_deref())),
    );
    if content.method.is_none() {
        let [location, media_type] =
            [("location", &content.path), ("content-type", &content.content_type)]
                .map(|(name, value)| (name, header(name), text(value.as_deref())));
        return vec![location, media_type, body];
    }
    let url = content.path.as_deref().unwrap_or_default();
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let fixed = |part, value| (part, vec![Step::Segment(String::new())], text(value));
    vec![
        fixed("method", content.method.as_deref()),
        fixed("path", Some(path)),
        ("query", Vec::new(), Some(Document::of_form(query))),
        body,
    ]
}

impl Comparer {
    pub fn new(ignored: Vec<Given<Pattern>>, ignores_order: bool) -> Self {
        Self { ignored, ignores_order }
    }

    fn ignoring(&self, path: &[Step]) -> Option<&Given<Pattern>> {
        self.ignored.iter().find(|pattern| pattern.matches(path))
    }

    fn reduced(&self, document: &Document, path: &[Step]) -> Option<Document> {
        document.without(path, &|path| self.ignoring(path).is_some(), self.ignores_order)
    }

    /// Returns a form that is equal for two contents that differ only in what is ignored.
    pub fn canonical_form(&self, content: &Content) -> Vec<Option<Document>> {
        parts(content)
            .iter()
            .map(|(_, path, document)| self.reduced(document.as_ref()?, path))
            .collect()
    }

    pub fn compare(&self, left: &Content, right: &Content) -> Vec<Difference> {
        let mut found = Vec::new();
        if left == right {
            return found;
        }
        for ((part, path, left), (.., right)) in parts(left).into_iter().zip(parts(right)) {
            // A body that was not recorded is not known to differ.
            if part != "body" || (left.is_some() && right.is_some()) {
                self.walk(part, &path, [left.as_ref(), right.as_ref()], &mut found);
            }
        }
        found
    }

    /// Describes in words each difference that is not ignored.
    pub fn describe(&self, recorded: &Content, made: &Content) -> Vec<String> {
        let describe = |difference: Difference| {
            let [recorded, made] =
                difference.values.each_ref().map(|value| value.as_deref().unwrap_or("missing"));
            format!("{} is {made}, and was {recorded}", difference.field())
        };
        self.compare(recorded, made)
            .into_iter()
            .filter(|difference| difference.ignored_by.is_none())
            .map(describe)
            .collect()
    }

    fn walk(
        &self,
        part: &'static str,
        path: &[Step],
        sides: [Option<&Document>; 2],
        found: &mut Vec<Difference>,
    ) {
        match (sides, self.ignoring(path)) {
            ([left, right], _) if left == right => {}
            ([Some(Document::Value(left)), Some(Document::Value(right))], _)
                if may_be_equal(left, right) || may_be_equal(right, left) => {}
            ([Some(Document::Object(left)), Some(Document::Object(right))], None) => {
                for name in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
                    self.walk(
                        part,
                        &[path, &Document::steps(name)].concat(),
                        [left.get(name), right.get(name)],
                        found,
                    );
                }
            }
            ([Some(Document::List(left)), Some(Document::List(right))], None) => {
                let inside = |index| [path, &[Step::Index(index)]].concat();
                let pairs = match self.ignores_order {
                    true => pair_up(left, right, |element| self.reduced(element, &inside(0))),
                    false => (0..left.len().max(right.len()))
                        .map(|index| [left.get(index), right.get(index)])
                        .collect(),
                };
                for (index, pair) in pairs.into_iter().enumerate() {
                    self.walk(part, &inside(index), pair, found);
                }
            }
            (_, pattern) => found.push(Difference {
                path: path.to_vec(),
                ignored_by: pattern.map(ToString::to_string),
                ..Difference::of_whole(part, sides.map(|side| side.map(Document::to_json)))
            }),
        }
    }
}

/// Pairs each item with one of the other side that has the same key, and the rest in their order.
pub fn pair_up<'a, T, K: Ord>(
    left: &'a [T],
    right: &'a [T],
    key: impl Fn(&T) -> K,
) -> Vec<[Option<&'a T>; 2]> {
    let mut waiting: BTreeMap<K, Vec<usize>> = BTreeMap::new();
    for (index, item) in right.iter().enumerate().rev() {
        waiting.entry(key(item)).or_default().push(index);
    }
    let partners: Vec<Option<usize>> =
        left.iter().map(|item| waiting.get_mut(&key(item))?.pop()).collect();
    let mut rest = waiting.into_values().flatten().collect::<BTreeSet<usize>>().into_iter();
    let pairs = left.iter().zip(partners).map(|(item, partner)| {
        [Some(item), partner.or_else(|| rest.next()).map(|index| &right[index])]
    });
    let mut pairs: Vec<_> = pairs.collect();
    pairs.extend(rest.map(|index| [None, Some(&right[index])]));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(left: &str, right: &str, ignored: &[&str], ignores_order: bool) -> Vec<String> {
        let comparer = Comparer::new(
            ignored.iter().map(|text| text.parse().unwrap()).collect(),
            ignores_order,
        );
        let [left, right] =
            [left, right].map(|body| Content { body: Some(body.to_owned()), ..Content::default() });
        let counted: Vec<String> = comparer
            .compare(&left, &right)
            .iter()
            .filter(|it| it.ignored_by.is_none())
            .map(Difference::field)
            .collect();
        assert_eq!(
            comparer.canonical_form(&left) == comparer.canonical_form(&right),
            counted.is_empty()
        );
        counted
    }

    #[test]
    fn lists_differ_by_how_often_they_have_a_value_also_when_order_is_ignored() {
        for ignores_order in [false, true] {
            assert_eq!(fields("[1,1,1]", "[1,2,3]", &[], ignores_order), ["$[*]", "$[*]"]);
            assert_eq!(fields("[1,1,2]", "[1,2,2]", &[], ignores_order), ["$[*]"]);
            assert_eq!(fields("[1,2]", "[2,1]", &[], ignores_order).is_empty(), ignores_order);
        }
    }

    #[test]
    fn ignoring_a_time_does_not_hide_a_changed_price() {
        let left = r#"{"items":[{"at":1,"price":5},{"at":1,"price":6}]}"#;
        let right = r#"{"items":[{"at":2,"price":5},{"at":2,"price":7}]}"#;
        for ignores_order in [false, true] {
            assert_eq!(
                fields(left, right, &["$.items[*].at"], ignores_order),
                ["$.items[*].price"]
            );
        }
    }

    #[test]
    fn spelling_does_not_count_and_type_and_absence_do() {
        assert!(
            fields(r#"{"a":1.50,"b":"\u0041"}"#, r#" {"b":"A", "a":15e-1}"#, &[], false).is_empty()
        );
        assert_eq!(
            fields(
                r#"{"a":1,"b":null,"c":9007199254740993}"#,
                r#"{"a":"1","c":9007199254740992}"#,
                &[],
                false
            ),
            ["$.a", "$.b", "$.c"]
        );
    }
}
