//! An id may be made from several values, such as an order's number and a line's.
//!
//! Different values must give different ids. So `["a|b", "c"]` gives `a\|b|c`, and `["a", "b|c"]`
//! gives `a|b\|c`.

/// The parts of a composite id are joined by `|`, with `\` before any `|` or `\` in them.
pub fn joined_id<'a>(parts: impl ExactSizeIterator<Item = &'a str>) -> String {
    let is_single = parts.len() == 1;
    let escape = |part: &str| {
        if is_single { part.to_owned() } else { part.replace('\\', "\\\\").replace('|', "\\|") }
    };
    parts.map(escape).collect::<Vec<_>>().join("|")
}
