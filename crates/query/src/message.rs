//! This module puts DataFusion's messages into the words of SQL.

use std::sync::LazyLock;

use datafusion::error::DataFusionError;
use regex::Regex;

/// Each pair has how DataFusion writes a value, a type or a complaint, and how a user would write
/// it.
const TRANSLATIONS: [(&str, &str); 14] = [
    // A syntax tree is cut off whole, from the name of its outermost node.
    (r"(?s):?\s*(\b[A-Z]\w*\(|\[)*\b[A-Z]\w* \{ .*", ""),
    (r"Some\(ScalarSubquery\(<subquery>\)\)", "a subquery"),
    (
        r#"(?s).*While expanding wildcard, column "([^"]*)" must appear in the GROUP BY.*"#,
        "the column $1 must be in GROUP BY, or inside an aggregate",
    ),
    (r"\b(U?Int\d+|Float\d+|Boolean)\(([^()]*)\)", "$2"),
    (r#"\bUtf8\("([^"]*)"\)"#, "'$1'"),
    (r"\bDecimal\d+\((\d+), (\d+)\)", "DECIMAL($1, $2)"),
    (r#"\bTimestamp\(\w+, "[^"]*"\)"#, "TIMESTAMP WITH TIME ZONE"),
    (r"\bTimestamp\(\w+\)", "TIMESTAMP"),
    (r"\bInterval\(\w+\)", "INTERVAL"),
    (r"\b(Large)?Utf8(View)?\b", "VARCHAR"),
    (r"\bInt64\b", "BIGINT"),
    (r"\bInt32\b", "INTEGER"),
    (r"\bFloat64\b", "DOUBLE"),
    (r"\bDate32\b", "DATE"),
];

pub fn in_sql(message: &str) -> String {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let compile = |(pattern, words)| Some((Regex::new(pattern).ok()?, words));
        TRANSLATIONS.into_iter().filter_map(compile).collect()
    });
    let message = message.split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default();
    let mut message = wrong_arguments(message).unwrap_or_else(|| message.trim().replace('\0', ""));
    for (pattern, words) in PATTERNS.iter() {
        message = pattern.replace_all(&message, *words).into_owned();
    }
    message
}

/// Words the error of a call whose arguments do not fit. DataFusion buries it among its failed
/// attempts, and calls some of those its own bugs.
fn wrong_arguments(message: &str) -> Option<String> {
    let (attempts, rest) =
        message.split_once(". No function matches the given name and argument types '")?;
    let (call, candidates) = rest.split_once("'. You might need")?;
    let advice = match attempts.split_once("coercion failed with: ") {
        Some((_, cause)) => cause.split_once(" error: ").map_or(cause, |(_, cause)| cause),
        None => "Cast them, as in try_cast(x AS DECIMAL(18, 2))",
    };
    let advice = advice.trim_start_matches("Error during planning: ");
    let forms = candidates.lines().skip(2).map(str::trim);
    let forms: Vec<&str> = forms.filter(|form| !form.contains("UserDefined")).take(8).collect();
    let forms =
        if forms.is_empty() { String::new() } else { format!(". It takes {}", forms.join(", ")) };
    Some(format!("the arguments of {call} do not fit. {advice}{forms}"))
}
