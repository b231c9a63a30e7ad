//! A webhook is a URL that takes posts of JSON. It needs HTTPS unless it is on this machine.

use std::time::Duration;

use reprise_model::names::{printable, quote};
use reprise_model::{Error, Result, innermost_cause};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Url, redirect};
use tokio::runtime::{Builder, Runtime};

use crate::address::{NO_PASSWORD, password};

const TIMEOUT: Duration = Duration::from_secs(30);
/// These parts of the query are Reprise's own, and are not sent.
const OPTIONS: [&str; 3] = ["password_env", "password_file", "ca_file"];

pub struct Webhook {
    url: Url,
    options: [Option<String>; 3],
}

/// A poster is a webhook that is ready for posts.
pub struct Poster {
    url: Url,
    token: Option<String>,
    client: Client,
    runtime: Runtime,
}

impl Webhook {
    /// Gives none for the URL of anything else.
    pub fn of(text: &str) -> Result<Option<Self>> {
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !matches!(scheme.as_deref(), Some("http" | "https")) {
            return Ok(None);
        }
        let mut url = Url::parse(text).map_err(|error| Error::invalid(error).at("the URL"))?;
        if url.password().is_some() || !url.username().is_empty() {
            return Err(Error::invalid(NO_PASSWORD));
        } else if url.scheme() == "http" && !is_local(&url) {
            return Err(Error::invalid("rows leave this machine only over https://"));
        }
        let option =
            |name: &str| url.query_pairs().find(|(own, _)| own == name).map(|it| it.1.into_owned());
        let options = OPTIONS.map(option);
        let is_own = |pair: &&str| OPTIONS.contains(&pair.split('=').next().unwrap_or_default());
        let pairs = url.query().unwrap_or_default().split('&').filter(|pair| !is_own(pair));
        let query = pairs.collect::<Vec<_>>().join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        Ok(Some(Self { url, options }))
    }

    /// Returns the URL without its query.
    pub fn target(&self) -> String {
        format!("{}{}", self.origin(), self.url.path())
    }

    /// Returns the part of the URL that a message may show. Many services put a key in the path.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn open(&self) -> Result<Poster> {
        let [variable, file, authority] = self.options.each_ref().map(Option::as_deref);
        let mut client = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        if is_local(&self.url) {
            client = client.no_proxy();
        }
        if let Some(path) = authority {
            let unreadable =
                |cause: String| Error::invalid(format!("cannot read {}: {cause}", quote(path)));
            let pem = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
            let certificate =
                Certificate::from_pem(&pem).map_err(|it| unreadable(innermost_cause(&it)))?;
            client = client.add_root_certificate(certificate);
        }
        Ok(Poster {
            url: self.url.clone(),
            token: password(variable, file)?,
            client: client.build().map_err(|error| Error::invalid(innermost_cause(&error)))?,
            runtime: Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(Error::unavailable)?,
        })
    }
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Poster {
    /// A post has succeeded only if the answer has a status from 200 to 299.
    pub fn post(&self, idempotency_key: &str, json: &str) -> Result<()> {
        let mut request = self.client.post(self.url.clone()).body(json.to_owned());
        request = request
            .header(CONTENT_TYPE, "application/json")
            .header("idempotency-key", idempotency_key);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = self.runtime.block_on(async { request.send().await });
        let failed = |error: reqwest::Error| {
            Error::unavailable(printable(&innermost_cause(&error.without_url())))
        };
        match response.map_err(failed)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Error::unavailable(format!("it answered {status}"))),
        }
    }
}
