//! What the clients of a server may have it connect to.

use std::fmt::Display;

use reprise_model::{Error, ErrorKind, Result};
use reprise_remote::mirror::rocksdb_folder;
use reprise_remote::{Address, Location, Webhook};
use reprise_replay::Url;

use crate::Engine;

#[derive(Clone, Default)]
pub struct Allowed {
    pub addresses: Vec<Address>,
    pub locations: Vec<Location>,
    pub urls: Vec<Url>,
}

impl Engine {
    /// The URL is that of a source or a sink.
    pub(crate) fn check_allowed(&self, url: &str) -> Result<()> {
        if let Some(webhook) = Webhook::of(url)? {
            let target: Url = webhook.target().parse()?;
            let is_allowed = |allowed: &Allowed| allowed.urls.iter().any(|it| target.is_within(it));
            return self.require(&webhook.origin(), is_allowed);
        } else if let Some(folder) = rocksdb_folder(url)? {
            return self.allowed_location(&folder.to_string()).map(drop);
        }
        let address: Address = url.parse()?;
        self.require(&address, |allowed| allowed.addresses.iter().any(|it| address.is_within(it)))
    }

    pub(crate) fn allowed_location(&self, given: &str) -> Result<Location> {
        let location = Location::given(given)?;
        let holds_it = |folder: &Location| location.within(folder).is_some();
        self.require(&location, |allowed| allowed.locations.iter().any(holds_it))?;
        Ok(location)
    }

    fn require(&self, url: &dyn Display, is_among: impl Fn(&Allowed) -> bool) -> Result<()> {
        self.allowed.as_deref().is_none_or(is_among).then_some(()).ok_or_else(|| {
            Error::new(
                ErrorKind::Forbidden,
                format!("the server may not connect to {url}. Start it with --allow-target {url}"),
            )
        })
    }
}
