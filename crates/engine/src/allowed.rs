//! What the clients of a server may have it connect to.
//!
//! A statement or a command can name a broker, a database, a URL or a folder. The server would
//! reach it with its own rights, so it connects only to what `--allow-target` has listed.

use reprise_remote::{Address, Location};
use reprise_replay::Url;

/// The targets that a server may use. Each also allows whatever lies within it.
#[derive(Clone, Default)]
pub struct Allowed {
    pub addresses: Vec<Address>,
    pub locations: Vec<Location>,
    pub urls: Vec<Url>,
}
