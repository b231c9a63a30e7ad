//! Gives placeholders the values that `replay --secret` names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::OnceLock;

use parking_lot::Mutex;
use regex::Captures;
use reprise_model::names::{alternatives, quote};
use reprise_model::{Error, Result};

use super::{labelled, names, placeholder};
use crate::given::Given;
use crate::message::{Call, Message, Step, Substitutes};

/// So many names are kept for a message.
const MOST_NAMES: usize = 100;

/// Where a secret is, so that it never stands in a command line or a file of options.
#[derive(Clone, Debug)]
pub enum SecretPlace {
    Variable(String),
    File(String),
}

/// No message repeats the text, which may be a secret by mistake.
impl FromStr for SecretPlace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some(("env", name)) => Ok(Self::Variable(name.to_owned())),
            Some(("file", path)) => Ok(Self::File(path.to_owned())),
            _ => Err(Error::invalid("say where the value is, as env:VARIABLE or file:PATH")),
        }
    }
}

impl Display for SecretPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if matches!(self, Self::Variable(_)) { "env" } else { "file" };
        write!(f, "{kind}:{}", self.name())
    }
}

impl SecretPlace {
    pub fn name(&self) -> &str {
        match self {
            Self::Variable(name) | Self::File(name) => name,
        }
    }

    /// A file's value is its text without the line end.
    pub fn read(&self) -> Result<String> {
        let value = match self {
            Self::Variable(name) => std::env::var(name).map_err(Error::invalid),
            Self::File(path) => std::fs::read_to_string(path).map_err(Error::invalid),
        };
        Ok(value.map_err(|error| error.at(self))?.trim_end_matches(['\r', '\n']).to_owned())
    }
}

/// One `--secret`. Its name is a field's, a header's, a cookie's, or a placeholder.
#[derive(Clone, Debug)]
pub struct Secret {
    name: String,
    place: SecretPlace,
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, place) = text.split_once('=').ok_or_else(|| {
            Error::invalid("give a name and where its value is, as in password=env:PASSWORD")
        })?;
        Ok(Self { name: name.trim().to_owned(), place: place.parse()? })
    }
}

#[derive(Default)]
pub struct Secrets {
    given: Vec<Value>,
    /// The value of each placeholder.
    bound: BTreeMap<String, String>,
    hider: OnceLock<Substitutes>,
    /// The names under which the selected calls have placeholders.
    names: BTreeSet<String>,
    /// The names under which placeholders were sent, or left out, for want of a value.
    missing: Mutex<BTreeSet<String>>,
}

struct Value {
    name: String,
    text: String,
    is_used: bool,
}

impl Secrets {
    pub fn new(secrets: &[Given<Secret>]) -> Result<Self> {
        let read = |secret: &Given<Secret>| {
            let text = secret.place.read().map_err(|error| error.at("--secret"))?;
            Ok(Value { name: secret.name.clone(), text, is_used: false })
        };
        Ok(Self { given: secrets.iter().map(read).collect::<Result<_>>()?, ..Self::default() })
    }

    /// Binds the placeholders of a call that is to be sent. It has to see all before the first is.
    pub fn survey(&mut self, call: &mut Call) {
        for (name, placeholder) in placeholders(call) {
            let is_own = |value: &&mut Value| placeholder::plain(&value.name) == placeholder;
            if let Some(value) = self.given.iter_mut().find(is_own) {
                value.is_used = true;
                self.bound.insert(placeholder.clone(), value.text.clone());
            }
            let is_named = |value: &&mut Value| names::plain(&value.name) == names::plain(&name);
            if let Some(value) = self.given.iter_mut().find(is_named) {
                value.is_used = true;
                // The recording has kept the scheme, which the user may give again.
                let is_header = names::plain(&name).ends_with("authorization");
                let text = if is_header { names::split_scheme(&value.text).1 } else { &value.text };
                self.bound.entry(placeholder).or_insert_with(|| text.to_owned());
            }
            if self.names.len() < MOST_NAMES {
                self.names.insert(name);
            }
        }
    }

    /// Fails for a secret that no call needs, which is most likely misspelled.
    pub fn check(&self) -> Result<()> {
        let Some(unused) = self.given.iter().find(|value| !value.is_used) else { return Ok(()) };
        Err(Error::invalid(format!(
            "--secret: no selected call has a placeholder for {}. {}",
            quote(&unused.name),
            alternatives(&unused.name, "names", self.names.iter().map(String::as_str))
        )))
    }

    /// Puts the values into a call's request. A header or a cookie whose value is not known is left
    /// out. `has_own` says whether the replay has its own header of a name.
    pub fn fill(&self, call: &mut Call, has_own: impl Fn(&str) -> bool) {
        call.request.headers.retain(|(name, _)| !has_own(name));
        let wanted = placeholders(call);
        if wanted.is_empty() {
            return;
        }
        let fill = |text: &str| {
            let value = |found: &Captures<'_>| {
                self.bound
                    .get(placeholder::plain(&found[0]))
                    .cloned()
                    .unwrap_or(found[0].to_owned())
            };
            Some(placeholder::ANY.replace_all(text, value).into_owned()).filter(|new| new != text)
        };
        call.edit(&mut |_, text| fill(text));
        let pairs = wanted.iter().filter_map(|(_, it)| Some((&**it, &**self.bound.get(it)?)));
        Substitutes::new(pairs).in_call(call, |_| true);
        call.request.headers.retain_mut(|(name, value)| {
            if names::is_cookie_header(name) && placeholder::is_in(value) {
                let known = value.split(';').filter(|cookie| !placeholder::is_in(cookie));
                *value = known.collect::<Vec<_>>().join(";").trim().to_owned();
                return !value.is_empty();
            }
            !(placeholder::is_in(value) && names::is_credential(name, value, false))
        });
        let mut missing = self.missing.lock();
        let unbound = wanted.into_iter().filter(|(_, it)| !self.bound.contains_key(it));
        let room = MOST_NAMES.saturating_sub(missing.len());
        missing.extend(unbound.map(|(name, _)| name).take(room));
    }

    /// Takes the given values out of what a target has said, before a run keeps it.
    pub fn hide(&self, text: &mut Option<String>) {
        let Some(said) = text.as_deref().filter(|_| !self.bound.is_empty()) else { return };
        let hider = self.hider.get_or_init(|| {
            let pairs = self.bound.iter().filter(|(_, value)| !value.is_empty());
            let by_value: BTreeMap<&str, &str> =
                pairs.map(|(it, value)| (&**value, &**it)).collect();
            Substitutes::new(by_value.into_iter())
        });
        if let Some(hidden) = hider.in_text(said) {
            *text = Some(hidden);
        }
    }

    pub fn note(&self) -> Option<String> {
        let missing = self.missing.lock();
        let first = missing.first()?;
        Some(format!(
            "the recording has only placeholders for {}. To send a value, give --secret {first}=env:VARIABLE",
            missing.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ")
        ))
    }
}

/// Each placeholder in a call's request, with the name that it stands under.
fn placeholders(call: &mut Call) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut note = |name: &str, text: &str| {
        let each = placeholder::ANY.find_iter(text).map(|it| placeholder::plain(it.as_str()));
        found.extend(each.map(|placeholder| (name.to_owned(), placeholder.to_owned())));
        None
    };
    let Message { headers, body, .. } = &call.request;
    let is_plain_body = call.request.header("content-encoding").is_none()
        && !placeholder::is_in(&String::from_utf8_lossy(&body.0));
    if is_plain_body
        && !placeholder::is_in(&call.path)
        && !headers.iter().any(|it| placeholder::is_in(&it.1))
    {
        return Vec::new();
    }
    let response = std::mem::take(&mut call.response);
    call.edit(&mut |path, value| match path.iter().filter_map(Step::name).next_back() {
        Some(header) if names::is_cookie_header(header) => {
            let cookies = value.split(';').filter_map(|cookie| cookie.split_once('='));
            cookies.filter_map(|(name, value)| note(name.trim(), value)).last()
        }
        name => note(name.unwrap_or("body"), value),
    });
    call.response = response;
    if let Some(bytes) = call.request.unstructured() {
        labelled::edit(&bytes, &mut note);
    }
    found
}
