//! Puts placeholders in the place of a call's credentials.
//!
//! It takes two steps. The first finds credentials by the names that they stand under. The second
//! replaces those values wherever else they occur, and also the tokens of recent calls.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::bytes::Regex;
use reprise_model::{Error, Result};

use super::labelled;
use super::names::{self, TOKEN_BYTES};
use crate::message::{Call, Message, REDACTED, Step, Substitutes, edit, grpc, text};
use crate::placeholder;
use crate::recent::Recent;

/// A shorter password would be found inside other values by chance.
const SOUGHT_BYTES: usize = 6;
/// At most this many tokens with the same first bytes are remembered.
const TOKENS_WITH_ONE_START: usize = 64;
const LONGEST_REMEMBERED: usize = 512;

/// A JSON Web Token, the password in a URL, and a bearer token are credentials under any name.
static BY_SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)\b(eyJ[\w-]{8,}\.[\w-]{2,}\.[\w.-]*[\w-])|://[^\s/:@]+:([^\s/@]+)@|\bBearer ([\w.~+/-]{10,}=*)";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Concealer {
    key: [u8; 32],
    /// The headers and fields with these [`names::plain`] names stay as they are.
    kept: Vec<String>,
    /// Recent tokens are indexed by their first bytes, so that a text can be searched in one pass.
    tokens: Recent<[u8; TOKEN_BYTES], Vec<String>>,
}

/// Maps the credentials that were found in one call to their placeholders. The second step seeks
/// them in the rest of the call.
#[derive(Default)]
pub struct Found(pub BTreeMap<String, String>);

impl Concealer {
    pub fn new(store_key: &str, kept: &[String]) -> Self {
        Self {
            key: blake3::derive_key("Reprise placeholders", store_key.as_bytes()),
            kept: kept.iter().map(|name| names::plain(name)).collect(),
            tokens: Recent::default(),
        }
    }

    /// Takes note of the tokens in the JSON of a call.
    pub fn learn(&mut self, call: &str) -> Result<()> {
        let found = self.replace_named(&mut serde_json::from_str(call).map_err(Error::invalid)?);
        self.remember(&found);
        Ok(())
    }

    /// Takes both steps on the JSON of a call.
    pub fn conceal(&self, call: &str) -> Result<String> {
        let mut call: Call = serde_json::from_str(call).map_err(Error::invalid)?;
        let found = self.replace_named(&mut call);
        self.replace_elsewhere(&mut call, found);
        serde_json::to_string(&call).map_err(Error::bug)
    }

    /// Hashes a text so that nobody without the key can guess it.
    pub fn digest(&self, text: &str) -> [u8; 32] {
        blake3::keyed_hash(&self.key, text.as_bytes()).into()
    }

    /// Takes the first step, which replaces the credentials that stand under a telling name.
    pub(crate) fn replace_named(&self, call: &mut Call) -> Found {
        let mut found = Found::default();
        for message in [&mut call.request, &mut call.response] {
            self.in_headers(message, &mut found);
            self.in_body(message, &mut found);
        }
        if names::handles_credentials(&call.path) {
            self.in_grpc(&mut call.request, |_| true, &mut found);
            self.in_grpc(&mut call.response, names::is_like_a_token, &mut found);
        }
        if let Some(path) = self.in_url(&call.path, &mut found) {
            call.path = path;
        }
        found
    }

    pub(crate) fn remember(&mut self, found: &Found) {
        let is_worth_it =
            |it: &&String| names::is_like_a_token(it) && it.len() <= LONGEST_REMEMBERED;
        for token in found.0.keys().filter(is_worth_it) {
            let Some(start) = token.as_bytes().first_chunk() else { continue };
            let mut alike = self.tokens.get(start).cloned().unwrap_or_default();
            alike.retain(|other| other != token);
            alike.insert(0, token.clone());
            alike.truncate(TOKENS_WITH_ONE_START);
            self.tokens.insert(*start, alike);
        }
    }

    /// Takes the second step, which replaces known credentials wherever they stand. Returns all
    /// that it has sought.
    pub(crate) fn replace_elsewhere(&self, call: &mut Call, mut found: Found) -> Found {
        let mut search = |bytes: &[u8]| self.find_unnamed(bytes, &mut found);
        call.edit(&mut |_, value| {
            search(value.as_bytes());
            None
        });
        for message in [&call.request, &call.response] {
            if let Some(bytes) = message.unstructured() {
                search(&bytes);
            }
        }
        let pairs =
            found.0.iter().map(|(value, placeholder)| (value.as_str(), placeholder.as_str()));
        let substitutes = Substitutes::new(pairs);
        substitutes.in_call(call, |header| self.is_kept(header));
        for Message { headers, concealed, .. } in [&mut call.request, &mut call.response] {
            for (name, value) in headers.iter().filter(|(name, _)| self.is_kept(name)) {
                let is_new = concealed.iter().all(|(known, _)| known != name);
                if is_new && let Some(hidden) = substitutes.in_text(value) {
                    concealed.push((name.clone(), hidden));
                }
            }
        }
        found
    }

    /// Replaces the tokens of recent calls in any text.
    pub(crate) fn replace_in(&self, text: &str) -> Option<String> {
        let mut found = Found::default();
        self.find_unnamed(text.as_bytes(), &mut found);
        Substitutes::new(found.0.iter().map(|(value, it)| (&**value, &**it))).in_text(text)
    }

    fn find_unnamed(&self, bytes: &[u8], found: &mut Found) {
        if bytes.len() < TOKEN_BYTES {
            return;
        }
        for shaped in BY_SHAPE.captures_iter(bytes) {
            let text = |group: usize| Some(String::from_utf8_lossy(shaped.get(group)?.as_bytes()));
            let token = || text(3).filter(|token| names::is_like_a_token(token));
            if let Some(value) = text(1).or(text(2)).or_else(token) {
                self.placeholder(&value, found);
            }
        }
        for (index, start) in bytes.array_windows::<TOKEN_BYTES>().enumerate() {
            if index > 0 && bytes[index - 1].is_ascii_alphanumeric() {
                continue;
            }
            for token in self.tokens.get(start).into_iter().flatten() {
                if bytes[index..].starts_with(token.as_bytes()) {
                    self.placeholder(token, found);
                }
            }
        }
    }

    fn is_kept(&self, name: &str) -> bool {
        !self.kept.is_empty() && self.kept.contains(&names::plain(name))
    }

    /// Returns the placeholder of a value, or `None` if it is no secret, as `true` is not. A
    /// distinctive value is also added to `found`.
    fn placeholder(&self, value: &str, found: &mut Found) -> Option<String> {
        if ["", "true", "false", "null", REDACTED].contains(&value) || placeholder::is_in(value) {
            return None;
        }
        let placeholder = placeholder::of(&self.key, value);
        // Digits alone may just as well be an amount or an id, and `password` a kind of grant.
        let is_common = value.bytes().all(|byte| byte.is_ascii_digit())
            || ["password", "secret"].contains(&value);
        if value.len() >= SOUGHT_BYTES && !is_common {
            found.0.insert(value.to_owned(), placeholder.clone());
        }
        Some(placeholder)
    }

    fn named(
        &self,
        name: &str,
        value: &str,
        is_in_form: bool,
        found: &mut Found,
    ) -> Option<String> {
        if self.is_kept(name) || !names::is_credential(name, value, is_in_form) {
            return None;
        }
        match value.split_at_checked("Bearer ".len()) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("Bearer ") => {
                Some(scheme.to_owned() + &self.placeholder(token, found)?)
            }
            _ => self.placeholder(value, found),
        }
    }

    fn at_path(
        &self,
        path: &[Step],
        value: &str,
        is_in_form: bool,
        found: &mut Found,
    ) -> Option<String> {
        let is_url =
            value.contains(['?', '#']) && (value.starts_with("http") || value.starts_with('/'));
        let name = Step::last_name(path).unwrap_or_default();
        let new = self.named(name, value, is_in_form, found);
        if new.is_none() && is_url { self.in_url(value, found) } else { new }
    }

    /// A login may give its token in the fragment, as it would in a query.
    fn in_url(&self, url: &str, found: &mut Found) -> Option<String> {
        let mut edited = String::new();
        let mut is_changed = false;
        let (path, mut rest) = url.split_at(url.find(['?', '#'])?);
        edited.push_str(path);
        while let Some((mark, after)) = rest.split_at_checked(1) {
            let pairs;
            (pairs, rest) = after.split_at(after.find('#').unwrap_or(after.len()));
            let new = edit::form(pairs, &mut |path, value| self.at_path(path, value, true, found));
            is_changed |= new.is_some();
            edited.extend([mark, new.as_deref().unwrap_or(pairs)]);
        }
        is_changed.then_some(edited)
    }

    fn in_headers(&self, message: &mut Message, found: &mut Found) {
        for (name, value) in message.headers.iter_mut().chain(&mut message.trailers) {
            let mut unsought = Found::default();
            let found = if self.is_kept(name) { &mut unsought } else { &mut *found };
            let new = if names::is_cookie_header(name) {
                // The rest of a Set-Cookie are its attributes.
                let count = if name.eq_ignore_ascii_case("cookie") { usize::MAX } else { 1 };
                Some(self.in_cookies(value, count, found))
            } else if name.to_ascii_lowercase().ends_with("authorization") {
                let (scheme, credential) = names::split_scheme(value);
                self.placeholder(credential, found).map(|new| format!("{scheme}{new}"))
            } else {
                self.at_path(&[Step::Header(name.clone())], value, false, found)
            };
            match new.filter(|new| new != value) {
                Some(new) if self.is_kept(name) => message.concealed.push((name.clone(), new)),
                Some(new) => *value = new,
                None => {}
            }
        }
    }

    fn in_cookies(&self, header: &str, count: usize, found: &mut Found) -> String {
        let mut replace = |cookie: &str| {
            let (name, value) = cookie.split_at(cookie.find('=').map_or(0, |equals| equals + 1));
            let value = value.trim().trim_matches('"');
            // A cookie such as `theme=light-blue` is hidden too, but its value is not sought elsewhere.
            let mut unsought = Found::default();
            let found = if names::is_like_a_token(value) { &mut *found } else { &mut unsought };
            Some(format!("{name}{}", self.placeholder(value, found)?))
        };
        let cookies = header.split(';').enumerate().map(|(index, cookie)| {
            let new = if index < count { replace(cookie) } else { None };
            new.unwrap_or_else(|| cookie.to_owned())
        });
        cookies.collect::<Vec<_>>().join(";")
    }

    /// Nothing tells a password from the other texts of a gRPC message, so it hides all that may be one.
    fn in_grpc(&self, message: &mut Message, may_be_one: fn(&str) -> bool, found: &mut Found) {
        let mut replace = |path: &[Step], value: &str| {
            let is_kept = path.last().and_then(Step::name).is_some_and(|name| self.is_kept(name));
            if may_be_one(value) && !is_kept { self.placeholder(value, found) } else { None }
        };
        let edited = message.decoded().and_then(|bytes| {
            let messages = grpc::messages(&bytes, message.header("content-type"))?;
            grpc::edit(&messages, grpc::Reach::Texts, &mut replace)
        });
        if let Some(bytes) = edited {
            message.set_decoded(bytes);
        }
    }

    fn in_body(&self, message: &mut Message, found: &mut Found) {
        let content_type = message.header("content-type");
        let edited = match (message.unstructured(), message.decoded()) {
            (Some(bytes), _) => {
                labelled::edit(&bytes, |name, value| self.named(name, value, false, found))
            }
            (None, Some(bytes)) => std::str::from_utf8(&bytes).ok().and_then(|text| {
                let is_in_form = edit::as_json(text).is_none();
                let mut replace =
                    |path: &[Step], value: &str| self.at_path(path, value, is_in_form, found);
                text::edit(text, content_type, &mut replace).map(String::into_bytes)
            }),
            (None, None) => None,
        };
        if let Some(bytes) = edited {
            message.set_decoded(bytes);
        }
        let json =
            message.decoded().filter(|bytes| matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]));
        let edited = json.and_then(|it| {
            labelled::edit_in_json(&it, |name, value| self.named(name, value, false, found))
        });
        if let Some(bytes) = edited {
            message.set_decoded(bytes);
        }
    }
}
