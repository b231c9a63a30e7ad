//! Decides who may do what.
//!
//! A request's secret selects a [`Token`], and the request then carries a [`Grant`] with that
//! token's scopes and restriction. A server without tokens grants everything, so it listens only on
//! loopback. The host and the origin are checked too, which keeps web pages of other sites out.

use std::net::IpAddr;
use std::str::FromStr;

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use reprise_engine::{Caller, Restriction, Scope, TokenOwner};
use reprise_model::names::{alternatives, quote};
use reprise_model::{Error, ErrorKind, Result};
use reprise_replay::{SecretPlace, Spec, Url};
use subtle::ConstantTimeEq;

const SCOPES: [(&str, Scope); 4] = [
    ("read", Scope::Read),
    ("append", Scope::Append),
    ("correct", Scope::Correct),
    ("admin", Scope::Admin),
];

#[derive(Clone)]
pub struct Token {
    /// Named consumers belong to the name, so they keep their owner when the secret is changed. The
    /// name is leaked, since a server's few tokens live as long as it does.
    name: &'static str,
    secret: String,
    scopes: u8,
    restriction: Option<&'static Restriction>,
}

/// What a request may do.
#[derive(Clone, Copy)]
pub struct Grant {
    /// Each scope has one bit.
    scopes: u8,
    /// This is the index of the request's token among the server's.
    token: usize,
    /// This is the token's name. It is empty if the server has no tokens.
    pub name: &'static str,
    /// The request has asked for this branch.
    pub branch: Option<u64>,
    /// Without a restriction, the request may see every entity type and field.
    pub restriction: Option<&'static Restriction>,
}

const ALL_SCOPES: u8 = u8::MAX;

impl Grant {
    pub fn caller(self) -> Caller {
        if self.scopes == ALL_SCOPES { Caller::Admin } else { Caller::Token(self.token) }
    }

    /// Fails for a restricted token. `subject` names the route or the call that could show any
    /// entity type or field.
    pub fn require_unrestricted(self, subject: &str) -> Result<()> {
        if self.restriction.is_some() { Err(Restriction::refusal(subject)) } else { Ok(()) }
    }

    pub fn require(self, scope: Scope) -> Result<()> {
        if self.scopes & (1 << scope as u8) == 0 {
            return Err(Error::new(
                ErrorKind::Forbidden,
                format!("this needs a token with the scope {}", SCOPES[scope as usize].0),
            ));
        }
        Ok(())
    }
}

impl Token {
    pub fn admin(name: &str, secret: &str) -> Result<Self> {
        Self::new(name, secret, ALL_SCOPES)
    }

    fn new(name: &str, secret: &str, scopes: u8) -> Result<Self> {
        let secret = secret.trim().to_owned();
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid("a token must be one word of printable ASCII"));
        }
        Ok(Self { name: name.to_owned().leak(), secret, scopes, restriction: None })
    }

    pub fn name(&self) -> &str {
        self.name
    }

    pub fn restriction(&self) -> Option<&Restriction> {
        self.restriction
    }

    /// Restricts all tokens of this name. There are two while a secret is being changed.
    pub fn restrict(tokens: &mut [Self], name: &str, restriction: Restriction) -> Result<()> {
        const FOR_RESTRICTED: u8 = 1 << Scope::Read as u8 | 1 << Scope::Append as u8;
        let (named, others): (Vec<&Self>, Vec<&Self>) =
            tokens.iter().partition(|it| it.name == name);
        if named.is_empty() {
            let known = alternatives(name, "tokens", tokens.iter().map(Self::name));
            return Err(Error::invalid(format!("no token is named {}. {known}", quote(name))));
        }
        if named.iter().any(|token| token.scopes & !FOR_RESTRICTED != 0) {
            return Err(Error::invalid(format!(
                "the token {} may have only the scopes read and append, as the others reach every field",
                quote(name)
            )));
        }
        if let Some(twin) = others.iter().find(|it| named.iter().any(|own| own.secret == it.secret))
        {
            return Err(Error::invalid(format!(
                "the tokens {} and {} have the same secret, so nothing would be hidden",
                quote(name),
                quote(twin.name)
            )));
        }
        let restriction: &'static Restriction = Box::leak(Box::new(restriction));
        for token in tokens.iter_mut().filter(|token| token.name == name) {
            token.restriction = Some(restriction);
        }
        Ok(())
    }
}

/// A token is written as `NAME:SCOPES=env:VARIABLE` or `…=file:PATH`. Without `NAME:`, the variable
/// or the path is the name. No message repeats the text, which may be a secret by mistake.
impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let misspelled = || {
            Error::invalid(
                "expected scopes and where the token is, as in shop:read,append=env:VARIABLE or admin=file:PATH",
            )
        };
        let (scopes, place) = text.split_once('=').ok_or_else(misspelled)?;
        let (name, scopes) = scopes.split_once(':').unwrap_or(("", scopes));
        let mut granted = 0;
        for name in scopes.split(',') {
            let (_, scope) = SCOPES
                .iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))
                .ok_or_else(misspelled)?;
            granted |= if *scope == Scope::Admin { ALL_SCOPES } else { 1 << *scope as u8 };
        }
        let place: SecretPlace = place.parse().map_err(|_| misspelled())?;
        let name = if name.trim().is_empty() { place.name() } else { name.trim() };
        Self::new(name, &place.read()?, granted).map_err(|error| error.at(&place))
    }
}

#[derive(Default)]
pub struct Access {
    pub tokens: Vec<Token>,
    pub allowed_hosts: Vec<String>,
    pub allowed_targets: Vec<Url>,
    pub allowed_addresses: Vec<reprise_engine::Address>,
}

impl Access {
    pub fn is_open(&self) -> bool {
        self.tokens.is_empty()
    }

    pub fn grant(&self, secret: Option<&str>) -> Result<Grant> {
        if self.is_open() {
            return Ok(Grant {
                scopes: ALL_SCOPES,
                token: 0,
                name: "",
                branch: None,
                restriction: None,
            });
        }
        let unauthenticated = |message| Error::new(ErrorKind::Unauthenticated, message);
        let secret = secret.ok_or_else(|| unauthenticated("the server wants a token: set REPRISE_TOKEN, or send 'Authorization: Bearer TOKEN'"))?;
        let matching = self
            .tokens
            .iter()
            .enumerate()
            .filter(|(_, token)| token.secret.as_bytes().ct_eq(secret.as_bytes()).into());
        matching
            .map(|(place, token)| Grant {
                scopes: token.scopes,
                token: place,
                name: token.name,
                branch: None,
                restriction: token.restriction,
            })
            .reduce(|first, other| Grant { scopes: first.scopes | other.scopes, ..first })
            .ok_or_else(|| unauthenticated("the server does not know this token"))
    }

    /// Returns the secret that a request has come with.
    pub fn secret(&self, grant: Grant) -> Option<&str> {
        self.tokens.get(grant.token).map(|token| token.secret.as_str())
    }

    /// Returns the request's token as an owner of consumers, or `None` if the server has no tokens.
    pub fn holder(&self, grant: Grant) -> Option<TokenOwner> {
        let name = self.tokens.get(grant.token)?.name.to_owned();
        Some(TokenOwner { name, is_admin: grant.scopes == ALL_SCOPES })
    }

    pub fn grant_for(&self, request: &Request) -> Result<Grant> {
        let header = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        self.grant(
            header
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .map(|(_, secret)| secret.trim()),
        )
    }

    /// Another site can point a name of its own at this machine, but it cannot be served from an
    /// address or from `localhost`. So every other name has to be allowed.
    pub fn check_site(&self, request: &Request) -> Result<()> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let authority = request
            .uri()
            .authority()
            .map(Authority::as_str)
            .or_else(|| header(HOST))
            .unwrap_or_default();
        let forbidden = |message| Err(Error::new(ErrorKind::Forbidden, message));
        if !self.is_own_host(authority) {
            return forbidden(format!(
                "the server does not answer to the host {}. Start it with --allow-host",
                quote(authority)
            ));
        }
        match header(ORIGIN) {
            Some(origin)
                if !origin
                    .split_once("://")
                    .is_some_and(|(_, site)| site.eq_ignore_ascii_case(authority)) =>
            {
                forbidden(format!("pages of {} may not call this server", quote(origin)))
            }
            _ => Ok(()),
        }
    }

    /// A caller may not have the server write its files, call whom it likes, or open ports to others.
    pub fn check_replay(&self, spec: &Spec) -> Result<()> {
        let forbidden = |message| Err(Error::new(ErrorKind::Forbidden, message));
        let url = spec.destination().url();
        let topic = spec.destination().topic();
        let is_allowed_url = url
            .is_some_and(|url| self.allowed_targets.iter().any(|allowed| url.is_within(allowed)));
        let is_allowed_topic = topic
            .is_some_and(|it| self.allowed_addresses.iter().any(|allowed| it.is_within(allowed)));
        if !is_allowed_url && !is_allowed_topic {
            return forbidden("'to' must be a URL that the server's --allow-target allows");
        } else if spec.mock_addresses().any(|address| !address.ip().is_loopback()) {
            return forbidden("a server's mocks listen only on loopback");
        } else if spec.reads_secrets() {
            return forbidden(
                "'secret' would read the server's own variables and files. Replay with the command",
            );
        }
        Ok(())
    }

    fn is_own_host(&self, authority: &str) -> bool {
        authority.parse::<Authority>().is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            let mut names = self.allowed_hosts.iter().map(String::as_str).chain(["localhost"]);
            host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
        })
    }
}
