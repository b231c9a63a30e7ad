//! `--to` names where a replay goes: standard output, a file, another store, a URL or a topic. This
//! module reads that flag, and shapes the URL and the body for each event. It sends nothing itself.

mod body;
mod template;
mod url;

use std::path::PathBuf;
use std::str::FromStr;

use reprise_model::{Error, Result};
use reprise_remote::{Address, System};

pub use self::body::BodyForm;
pub use self::template::Template;
pub use self::url::Url;

#[derive(Clone, Debug)]
pub enum Destination {
    Output,
    File(PathBuf),
    Store(PathBuf),
    Url(Url),
    Topic(Address),
}

impl Destination {
    pub fn topic(&self) -> Option<&Address> {
        if let Self::Topic(address) = self { Some(address) } else { None }
    }

    pub fn url(&self) -> Option<&Url> {
        if let Self::Url(url) = self { Some(url) } else { None }
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let looks_like_address = text
            .split('/')
            .next()
            .and_then(|host| host.rsplit_once(':'))
            .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        Ok(match text.strip_prefix("store:") {
            Some(_) if text.contains("://") => {
                return Err(Error::invalid("a server's store is grpc://HOST:PORT"));
            }
            Some(folder) => Self::Store(folder.into()),
            None if text == "-" => Self::Output,
            None if System::of(text).is_some_and(System::is_broker) => {
                let address: Address = text.parse()?;
                address.topic()?;
                Self::Topic(address)
            }
            None if text.contains("://") => Self::Url(text.parse()?),
            None if looks_like_address => {
                return Err(Error::invalid(format!("write http://{text}, or for a file ./{text}")));
            }
            None if std::path::Path::new(text).join("format").is_file() => Self::Store(text.into()),
            None => Self::File(text.into()),
        })
    }
}
