//! A selection may use tokens that were issued by calls outside it, and the target would refuse it
//! without them. This module finds those logins, so that the plan can send them too.

use std::collections::{BTreeSet, HashMap, HashSet};

use reprise_model::{BusinessTime, StoredEvent};

use crate::message::Call;
use crate::secrets::Tokens;
use crate::tags;

/// Holds the tokens of the selected calls, each with the first time at which it is used or issued.
#[derive(Default)]
pub struct SelectedTokens {
    used: HashMap<String, BusinessTime>,
    issued: HashMap<String, BusinessTime>,
}

/// Maps each token to all the calls in a store that issue it.
#[derive(Default)]
pub struct Issuers(HashMap<String, Vec<Issuer>>);

#[derive(Clone)]
struct Issuer {
    position: i64,
    time: BusinessTime,
    tokens: Tokens,
}

fn tokens(stored: &StoredEvent) -> Option<Tokens> {
    let call = Call::of(&stored.event).ok()?.filter(|_| tags::is_sent(&stored.event))?;
    Some(Tokens::of(&call))
}

impl Issuers {
    pub fn add(&mut self, stored: &StoredEvent) {
        let Some(tokens) = tokens(stored) else { return };
        let issuer =
            Issuer { position: stored.position.0, time: stored.event.business_time, tokens };
        for token in &issuer.tokens.issued {
            self.0.entry(token.clone()).or_default().push(issuer.clone());
        }
    }

    /// Finds the last call that issued a token by a given time.
    fn of(&self, token: &str, time: BusinessTime) -> Option<&Issuer> {
        let all = self.0.get(token)?;
        // What many calls issue, such as the cookie `theme=dark`, is no reason to send another
        // user's order. So among those only a call counts that is not itself logged in.
        let is_login =
            |issuer: &Issuer| issuer.tokens.used.iter().all(|it| !self.0.contains_key(it));
        let fitting = all.iter().filter(|it| it.time <= time && (all.len() == 1 || is_login(it)));
        fitting.max_by_key(|issuer| issuer.time)
    }
}

impl SelectedTokens {
    pub fn add(&mut self, stored: &StoredEvent) {
        if let Some(tokens) = tokens(stored) {
            self.note(&tokens, stored.event.business_time);
        }
    }

    fn note(&mut self, tokens: &Tokens, time: BusinessTime) {
        for (times, tokens) in [(&mut self.used, &tokens.used), (&mut self.issued, &tokens.issued)]
        {
            for token in tokens {
                let first = times.entry(token.clone()).or_insert(time);
                *first = time.min(*first);
            }
        }
    }

    fn is_unmet(&self, token: &str) -> bool {
        self.issued.get(token).is_none_or(|issued| *issued > self.used[token])
    }

    pub fn lacks_any(&self) -> bool {
        self.used.keys().any(|token| self.is_unmet(token))
    }

    /// Returns the positions of the logins to add, with those that they need in turn.
    pub fn complete(&mut self, issuers: &Issuers) -> BTreeSet<i64> {
        // A token that one call alone has issued comes last, and so is taken first. That call may
        // issue the commoner ones too.
        let mut wanted: Vec<String> = self.used.keys().cloned().collect();
        wanted.sort_by_key(|token| {
            (std::cmp::Reverse(issuers.0.get(token).map(Vec::len)), token.clone())
        });
        let mut added = HashSet::new();
        while let Some(token) = wanted.pop() {
            let issuer = issuers.of(&token, self.used[&token]).filter(|_| self.is_unmet(&token));
            if let Some(issuer) = issuer.filter(|issuer| added.insert(issuer.position)) {
                self.note(&issuer.tokens, issuer.time);
                wanted.extend(issuer.tokens.used.iter().cloned());
            }
        }
        added.into_iter().collect()
    }
}
