//! People type names in any letter case, and mistype them. This module matches such names, and
//! suggests the nearest when none matches.

const LISTED: usize = 30;
const SHOWN_CHARS: usize = 80;

/// Finds the name spelled exactly so, or else the only one that differs in letter case alone.
pub fn find<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let mut alike = names.enumerate().filter(|(_, name)| are_alike(name, wanted));
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}

/// Says whether two names differ at most in letter case.
pub fn are_alike(one: &str, other: &str) -> bool {
    if one.is_ascii() && other.is_ascii() {
        one.eq_ignore_ascii_case(other)
    } else {
        one.to_lowercase() == other.to_lowercase()
    }
}

/// Writes a sentence or two that name the nearest of `names` and list them, such as `Did you mean
/// 'orders'? The tables are: events, orders`.
pub fn alternatives<'a>(
    wanted: &str,
    plural: &str,
    names: impl Iterator<Item = &'a str>,
) -> String {
    let names: Vec<&str> = names.collect();
    if names.is_empty() {
        return format!("There are no {plural}");
    }
    let wanted = shorten(wanted).to_lowercase();
    let nearest = names
        .iter()
        .map(|name| (strsim::jaro_winkler(&wanted, &shorten(name).to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!("Did you mean {}? ", quote(name)));
    let mut listed: Vec<String> = names.iter().take(LISTED).map(|name| shorten(name)).collect();
    if names.len() > LISTED {
        listed.push(format!("and {} more", names.len() - LISTED));
    }
    format!("{nearest}The {plural} are: {}", listed.join(", "))
}

/// Says whether `word` is in `bytes` other than as a part of a longer word.
pub fn mentions(bytes: &[u8], word: &str) -> bool {
    let goes_on = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_alphanumeric);
    bytes.windows(word.len().max(1)).enumerate().any(|(start, found)| {
        found == word.as_bytes() && !goes_on(start.wrapping_sub(1)) && !goes_on(start + word.len())
    })
}

/// Shows a user's text in a message: quoted, short and on one line.
pub fn quote(text: &str) -> String {
    format!("'{}'", shorten(text))
}

fn shorten(text: &str) -> String {
    let mut shown = printable(&text.chars().take(SHOWN_CHARS).collect::<String>());
    if text.chars().nth(SHOWN_CHARS).is_some() {
        shown.push('…');
    }
    shown
}

/// Escapes the characters that would steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
