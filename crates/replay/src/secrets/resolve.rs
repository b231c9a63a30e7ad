//! A replay must put real values back for the placeholders in a request. They come from `--secret`,
//! or from the target, which issues new tokens when the recorded logins are sent again. The same
//! values are hidden again in whatever a run stores.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::OnceLock;

use parking_lot::{Mutex, RwLock};
use regex::Captures;
use reprise_model::names::{alternatives, quote};
use reprise_model::{Error, Result};

use super::issued::Issued;
use super::{Tokens, labelled, names};
use crate::given::Given;
use crate::message::{Call, Content, Message, Step, Substitutes};
use crate::placeholder;

/// At most this many names are kept for a message to the user.
const MOST_NAMES: usize = 100;

/// Says where to read a secret, so that the secret itself never stands in a command line or a file
/// of options.
#[derive(Clone, Debug)]
pub enum SecretPlace {
    Variable(String),
    File(String),
}

/// No error repeats the text, since the user may have given the secret itself by mistake.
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

    /// Reads the secret, without any line end after it.
    pub fn read(&self) -> Result<String> {
        let value = match self {
            Self::Variable(name) => std::env::var(name).map_err(Error::invalid),
            Self::File(path) => std::fs::read_to_string(path).map_err(Error::invalid),
        };
        Ok(value.map_err(|error| error.at(self))?.trim_end_matches(['\r', '\n']).to_owned())
    }
}

/// Holds one `--secret`. Its name is that of a field, a header or a cookie, or is a placeholder
/// itself.
#[derive(Clone, Debug)]
pub struct Secret {
    pub name: String,
    /// If this is set, the secret applies only to calls that have this value, such as a user's
    /// name.
    pub login: Option<String>,
    pub place: SecretPlace,
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, place) = text.split_once('=').ok_or_else(|| {
            Error::invalid("give a name and where its value is, as in password=env:PASSWORD")
        })?;
        let (name, login) =
            name.split_once('@').map_or((name, None), |(it, login)| (it, Some(login)));
        let login = login.map(|login| login.trim().to_owned());
        Ok(Self { name: name.trim().to_owned(), login, place: place.parse()? })
    }
}

impl Secret {
    /// Returns the part of the flag before its `=`.
    pub fn label(&self) -> String {
        match &self.login {
            Some(login) => format!("{}@{login}", self.name),
            None => self.name.clone(),
        }
    }
}

#[derive(Default)]
pub struct Secrets {
    given: Vec<Value>,
    /// Maps each placeholder to the value that `--secret` gives it.
    bound: BTreeMap<String, String>,
    /// Secrets for one login are also keyed by the event's position, since two users may have had
    /// the same password and so the same placeholder.
    of_logins: BTreeMap<(i64, String), String>,
    issued: RwLock<Issued>,
    /// These headers are set by `--header`, and replace the recorded ones.
    own_headers: Vec<String>,
    hider: OnceLock<Substitutes>,
    /// The selected calls have placeholders under these names.
    names: BTreeSet<String>,
    /// Placeholders under these names had no value, and so were sent as they are or left out.
    missing: Mutex<BTreeSet<String>>,
}

struct Value {
    secret: Secret,
    text: String,
    is_used: bool,
}

impl Secrets {
    /// Reads the value of each `--secret`. `own_headers` are the names that `--header` sets.
    pub fn new(secrets: &[Given<Secret>], own_headers: Vec<String>) -> Result<Self> {
        let read = |secret: &Given<Secret>| {
            let text = secret.place.read().map_err(|error| error.at("--secret"))?;
            Ok(Value { secret: (**secret).clone(), text, is_used: false })
        };
        Ok(Self {
            given: secrets.iter().map(read).collect::<Result<_>>()?,
            own_headers,
            ..Self::default()
        })
    }

    /// Binds the placeholders of a call to the given secrets. It must see every call before the
    /// first is sent.
    pub fn survey(&mut self, position: i64, call: &mut Call) {
        for (name, placeholder) in placeholders(call) {
            for value in &mut self.given {
                let is_own = placeholder::plain(&value.secret.name) == placeholder;
                let is_named = names::plain(&value.secret.name) == names::plain(&name);
                if !(is_own || is_named)
                    || value.secret.login.as_ref().is_some_and(|it| !has_value(call, it))
                {
                    continue;
                }
                value.is_used = true;
                // The recording has kept the scheme, which the user may give again.
                let has_scheme = is_named && names::plain(&name).ends_with("authorization");
                let text =
                    if has_scheme { names::split_scheme(&value.text).1 } else { &value.text };
                if value.secret.login.is_some() {
                    self.of_logins.insert((position, placeholder.clone()), text.to_owned());
                } else if is_own || !self.bound.contains_key(&placeholder) {
                    self.bound.insert(placeholder.clone(), text.to_owned());
                }
            }
            if self.names.len() < MOST_NAMES {
                self.names.insert(name);
            }
        }
    }

    /// Fails for a secret that no call needs, which is most likely misspelled.
    pub fn check(&self) -> Result<()> {
        let Some(unused) = self.given.iter().find(|value| !value.is_used) else { return Ok(()) };
        let Secret { name, login, .. } = &unused.secret;
        let advice = match login {
            Some(login) => format!("A call must also have {} as one of its values", quote(login)),
            None => alternatives(name, "names", self.names.iter().map(String::as_str)),
        };
        Err(Error::invalid(format!(
            "--secret: no selected call has a placeholder for {}. {advice}",
            quote(&unused.secret.label()),
        )))
    }

    fn is_own_header(&self, name: &str) -> bool {
        self.own_headers.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Returns the placeholders of a call whose values only the target can give.
    pub fn tokens(&self, call: &Call) -> Tokens {
        let mut tokens = Tokens::without_headers(call, |name| self.is_own_header(name));
        tokens.issued.retain(|token| !self.bound.contains_key(token));
        tokens
    }

    /// Notes what the target has issued for a placeholder. Returns whether that is new.
    pub fn bind(&self, placeholder: &str, value: &str) -> bool {
        self.issued.write().bind(placeholder, value)
    }

    pub fn is_issued(&self, placeholder: &str) -> bool {
        self.issued.read().get(placeholder).is_some()
    }

    pub fn has_issued_any(&self) -> bool {
        !self.issued.read().is_empty()
    }

    /// Puts the values into the request of the call at a position. A header or a cookie whose value
    /// is not known is left out.
    pub fn fill(&self, position: i64, call: &mut Call) {
        let issued = self.issued.read();
        let value = |token: &str| {
            let own = self.of_logins.get(&(position, token.to_owned()));
            own.or(self.bound.get(token)).or(issued.get(token))
        };
        let is_known =
            |text: &str| placeholder::all_in(text.as_bytes()).all(|it| value(&it).is_some());
        renew_kept_headers(&mut call.request, is_known);
        call.request.headers.retain(|(name, _)| !self.is_own_header(name));
        let wanted = placeholders(call);
        if wanted.is_empty() {
            return;
        }
        call.request.headers.retain_mut(|(name, text)| {
            if names::is_cookie_header(name) && !is_known(text) {
                let known = text.split(';').filter(|cookie| is_known(cookie));
                *text = known.collect::<Vec<_>>().join(";").trim().to_owned();
                return !text.is_empty();
            }
            is_known(text) || !names::is_credential(name, text, false)
        });
        let response = std::mem::take(&mut call.response);
        call.edit(&mut |_, text| {
            let filled = placeholder::ANY.replace_all(text, |found: &Captures<'_>| {
                value(placeholder::plain(&found[0])).map_or(&found[0], String::as_str).to_owned()
            });
            (filled != text).then(|| filled.into_owned())
        });
        call.response = response;
        if call.request.unstructured().is_some() {
            let pairs = wanted.iter().filter_map(|(_, it)| Some((&**it, &**value(it)?)));
            Substitutes::new(pairs).in_unstructured(&mut call.request);
        }
        let mut missing = self.missing.lock();
        let unbound = wanted.into_iter().filter(|(_, token)| value(token).is_none());
        let room = MOST_NAMES.saturating_sub(missing.len());
        missing.extend(unbound.map(|(name, _)| name).take(room));
    }

    /// Takes the given and the issued values out of what a target has said, before a run keeps it.
    pub fn hide(&self, text: &mut Option<String>) {
        let Some(said) = text else { return };
        let hider = self.hider.get_or_init(|| {
            let pairs =
                self.bound.iter().chain(self.of_logins.iter().map(|((_, it), value)| (it, value)));
            let pairs = pairs.filter(|(_, value)| !value.is_empty());
            let by_value: BTreeMap<&str, &str> =
                pairs.map(|(it, value)| (&**value, &**it)).collect();
            Substitutes::new(by_value.into_iter())
        });
        if let Some(hidden) = hider.in_text(said) {
            *said = hidden;
        }
        let issued = self.issued.read();
        if !issued.is_empty()
            && let Some(hidden) = issued.hidden(said)
        {
            *said = hidden;
        }
    }

    /// Hides the same values in the path and the body of a request or an answer.
    pub fn hide_in(&self, content: &mut Content) {
        self.hide(&mut content.path);
        self.hide(&mut content.body);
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

/// Puts placeholders into the headers that were recorded with their credentials, wherever
/// `has_value` says that a new value is known.
pub fn renew_kept_headers(request: &mut Message, has_value: impl Fn(&str) -> bool) {
    for (name, concealed) in std::mem::take(&mut request.concealed) {
        let cookie = |text: &str| text.split_once('=').map(|(name, _)| name.trim().to_owned());
        let is_its_own = |header: &&mut (String, String)| {
            header.0 == name
                && (!names::is_cookie_header(&name) || cookie(&header.1) == cookie(&concealed))
        };
        if let Some((_, kept)) = request.headers.iter_mut().find(is_its_own) {
            let parts = kept.split(';').zip(concealed.split(';'));
            let parts = parts.map(|(old, new)| if has_value(new) { new } else { old });
            *kept = parts.collect::<Vec<_>>().join(";");
        }
    }
}

fn has_value(call: &Call, wanted: &str) -> bool {
    let mut is_found = false;
    Call { response: Message::default(), ..call.clone() }.edit(&mut |_, value| {
        is_found |= value.eq_ignore_ascii_case(wanted);
        None
    });
    is_found
}

/// Lists each placeholder in a call's request, after the name that it stands under.
fn placeholders(call: &mut Call) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut note = |name: &str, text: &str| {
        let each = placeholder::ANY.find_iter(text).map(|it| placeholder::plain(it.as_str()));
        found.extend(each.map(|placeholder| (name.to_owned(), placeholder.to_owned())));
        None
    };
    if Tokens::of(call).used.is_empty() {
        return Vec::new();
    }
    let response = std::mem::take(&mut call.response);
    call.edit(&mut |path, value| match Step::last_name(path) {
        Some(header) if names::is_cookie_header(header) => {
            let cookies = value.split(';').filter_map(|cookie| cookie.split_once('='));
            cookies.filter_map(|(name, value)| note(name.trim(), value)).last()
        }
        name => note(name.unwrap_or("body"), value),
    });
    call.response = response;
    match call.request.unstructured() {
        Some(bytes) => labelled::edit(&bytes, &mut note),
        None => labelled::edit_in_json(&call.request.body.0, &mut note),
    };
    found
}
