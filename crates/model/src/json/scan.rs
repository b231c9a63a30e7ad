//! The scanner finds where the members of a JSON object are written.
//!
//! Every event in JSON passes through here. Most values are short strings and numbers, for which a
//! call of the library costs more than reading them. So the library gets only what is nested or
//! escaped, and it words the errors.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::{Error, Result};

/// A raw value is valid JSON, as it was written.
#[derive(Clone, Copy)]
pub struct Raw<'a> {
    pub text: &'a str,
    pub may_have_escapes: bool,
}

#[inline(always)]
pub fn each_member<'a>(text: &'a str, take: impl FnMut(Cow<'a, str>, Raw<'a>)) -> Result<()> {
    Scanner { text, at: 0 }.object(take).ok_or_else(|| fault(text))
}

#[cold]
fn fault(text: &str) -> Error {
    let mut reader = serde_json::Deserializer::from_str(text);
    match reader.deserialize_map(AnyObject).and_then(|()| reader.end()) {
        Err(error) => super::invalid(error),
        Ok(()) => Error::bug("valid JSON was refused"),
    }
}

struct AnyObject;

impl<'de> Visitor<'de> for AnyObject {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_entry::<String, IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

/// Each method gives none if the text is not what it reads.
struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    #[inline(always)]
    fn object(mut self, mut take: impl FnMut(Cow<'a, str>, Raw<'a>)) -> Option<()> {
        self.mark(b'{')?;
        let mut is_done = self.mark(b'}').is_some();
        while !is_done {
            let name = self.value().filter(|name| name.text.starts_with('"'))?;
            let name = match name.may_have_escapes {
                true => Cow::Owned(serde_json::from_str(name.text).ok()?),
                false => Cow::Borrowed(&name.text[1..name.text.len() - 1]),
            };
            self.mark(b':')?;
            take(name, self.value()?);
            is_done = self.mark(b',').is_none();
            if is_done {
                self.mark(b'}')?;
            }
        }
        self.next_byte().is_none().then_some(())
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Skips white space.
    #[inline(always)]
    fn next_byte(&mut self) -> Option<u8> {
        while let b' ' | b'\t' | b'\n' | b'\r' = self.byte()? {
            self.at += 1;
        }
        self.byte()
    }

    #[inline(always)]
    fn mark(&mut self, mark: u8) -> Option<()> {
        (self.next_byte()? == mark).then(|| self.at += 1)
    }

    #[inline(always)]
    fn value(&mut self) -> Option<Raw<'a>> {
        let first = self.next_byte()?;
        let start = self.at;
        let is_plain = match first {
            b'"' => self.plain_string(),
            b'-' | b'0'..=b'9' => self.number().map(|()| true)?,
            _ => false,
        };
        if !is_plain {
            self.at = start + length_of_value(&self.text[start..])?;
        }
        Some(Raw { text: &self.text[start..self.at], may_have_escapes: !is_plain })
    }

    /// Returns whether the string ends before any escape or control character.
    #[inline(always)]
    fn plain_string(&mut self) -> bool {
        const ONES: u64 = u64::MAX / 255;
        self.at += 1;
        while let Some(word) = self.text.as_bytes()[self.at..].first_chunk() {
            let word = u64::from_le_bytes(*word);
            // The top bit of a byte is set if it is below the limit, at least up to the first that is.
            let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
            let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            let special = (equal(b'"') | equal(b'\\') | below(word, 0x20)) & (ONES << 7);
            self.at += special.trailing_zeros() as usize / 8;
            if special != 0 {
                break;
            }
        }
        while self.byte().is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
            self.at += 1;
        }
        self.skip(b"\"")
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.skip(b"-");
        if !self.skip(b"0") {
            self.digits()?;
        }
        if self.skip(b".") {
            self.digits()?;
        }
        if self.skip(b"eE") {
            self.skip(b"+-");
            self.digits()?;
        }
        Some(())
    }

    #[inline(always)]
    fn skip(&mut self, any_of: &[u8]) -> bool {
        let is_there = self.byte().is_some_and(|byte| any_of.contains(&byte));
        self.at += usize::from(is_there);
        is_there
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while self.byte().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        (self.at > start).then_some(())
    }
}

fn length_of_value(text: &str) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn every_small_change_of_an_object_is_read_as_the_library_reads_it() {
        let object = r#" {"a":"eight or more é","b\n" : -0.5e+3,"c":[1,{}],"d":null, "e":10,"f":"\"","g":""} "#;
        let mut valid = 0;
        for (place, old) in object.char_indices() {
            for new in [
                "", "\"", "\\", ",", ":", "{", "}", "]", "0", "7", "-", ".", "e", " ", "\t",
                "\u{1}", "\u{c}", "ü",
            ] {
                for replaced in [0, old.len_utf8()] {
                    let text = [&object[..place], new, &object[place + replaced..]].concat();
                    let theirs: Option<BTreeMap<String, &RawValue>> =
                        serde_json::from_str(&text).ok();
                    let theirs = theirs
                        .map(|it| it.into_iter().map(|(name, raw)| (name, raw.get())).collect());
                    let mut members = BTreeMap::new();
                    let read = each_member(&text, |name, raw| {
                        assert!(raw.may_have_escapes || !raw.text.contains('\\'));
                        members.insert(name.into_owned(), raw.text);
                    });
                    assert_eq!(read.ok().map(|()| members), theirs, "{text}");
                    valid += usize::from(theirs.is_some());
                }
            }
        }
        assert!(valid > 500, "{valid}");
    }
}
