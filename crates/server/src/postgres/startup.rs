//! From an accepted connection to a session: TLS, the password, and requests to cancel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use pgwire::api::auth::protocol_negotiation;
use pgwire::api::{
    ClientInfo, ConnectionManager, PgWireConnectionState, PidSecretKeyGenerator,
    RandomPidSecretKeyGenerator,
};
use pgwire::messages::startup::{Authentication, BackendKeyData, SecretKey};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::negotiate_tls;
use reprise_model::{Error, ErrorKind, Result, limits};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::peer::Peer;
use super::session::Session;
use super::settings::Settings;
use super::socket::Socket;
use crate::access::Grant;
use crate::choices;
use crate::service::Service;

/// For each of the two steps before a client is known.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A client may also give these settings when it connects.
const AT_STARTUP: [&str; 6] = [
    "application_name",
    "client_min_messages",
    "default_transaction_isolation",
    "default_transaction_read_only",
    "search_path",
    "statement_timeout",
];

pub struct Port {
    pub service: Arc<Service>,
    pub tls: Option<TlsAcceptor>,
    pub cancels: Arc<ConnectionManager>,
    pub keys: RandomPidSecretKeyGenerator,
}

struct Greeted {
    socket: Socket,
    is_encrypted: bool,
    key: (i32, SecretKey),
    parameters: BTreeMap<String, String>,
}

/// A client gives a setting as a parameter of its own, or in `options` as `-c NAME=VALUE`.
fn setting(parameters: &BTreeMap<String, String>, name: &str) -> Option<String> {
    let options = parameters.get("options").into_iter().flat_map(|it| it.split_whitespace());
    let mut settings = options.map(|it| it.trim_start_matches("-c").trim_start_matches("--"));
    let in_options =
        settings.find_map(|it| it.split_once('=').filter(|it| it.0.eq_ignore_ascii_case(name)));
    parameters.get(name).cloned().or(in_options.map(|(_, value)| value.to_owned()))
}

impl Port {
    pub async fn serve(&self, stream: TcpStream, is_full: bool) -> Result<()> {
        let peer = Peer::of(&stream).map_err(Error::unavailable)?;
        let Some(Greeted { mut socket, is_encrypted, key: (id, secret), parameters }) =
            timeout(TIMEOUT, self.greet(stream)).await.map_err(Error::unavailable)??
        else {
            return Ok(());
        };
        let served = async {
            if is_full {
                return Err(Error::unavailable(format!(
                    "the server has its limit of {} connections",
                    limits::POSTGRES_CONNECTIONS
                )));
            } else if self.tls.is_some() && !is_encrypted {
                return Err(Error::new(
                    ErrorKind::Unauthenticated,
                    "the server wants TLS. Connect with sslmode=verify-full",
                ));
            }
            let grant = timeout(TIMEOUT, self.authenticate(&mut socket))
                .await
                .map_err(Error::unavailable)??;
            let is_stale = choices::is_stale(setting(&parameters, "read").as_deref())?;
            let mut settings = Settings::default();
            for name in AT_STARTUP {
                setting(&parameters, name).map_or(Ok(()), |value| settings.set(name, &value))?;
            }
            let branch = setting(&parameters, "branch");
            if branch.is_some() && !is_stale {
                self.service.catch_up().await?;
            }
            let grant = self.service.for_branch(grant, branch).await?;
            let (cancels, _registered) = self.cancels.register(id, secret.clone());
            socket.send(Backend::Authentication(Authentication::Ok)).await?;
            socket.send(Backend::BackendKeyData(BackendKeyData::new(id, secret))).await?;
            Session::new(&self.service, &mut socket, grant, is_stale, settings, id)
                .run(&cancels, &peer)
                .await
        };
        match served.await {
            Err(error) => socket.error("FATAL", &error).await.and(Err(error)),
            done => done,
        }
    }

    /// `None` if the client wants no session. The time zone that it names is the host's, which never matters.
    async fn greet(&self, stream: TcpStream) -> Result<Option<Greeted>> {
        let Some(mut framed) =
            negotiate_tls(stream, self.tls.clone()).await.map_err(Error::unavailable)?
        else {
            return Ok(None);
        };
        let parameters = match framed.next().await.transpose().map_err(Error::invalid)? {
            Some(Frontend::Startup(startup)) => {
                protocol_negotiation(&mut framed, &startup).await.map_err(Error::invalid)?;
                startup.parameters
            }
            Some(Frontend::CancelRequest(request)) => {
                self.cancels.cancel(request.pid, &request.secret_key).await;
                return Ok(None);
            }
            _ => return Ok(None),
        };
        framed.set_state(PgWireConnectionState::ReadyForQuery);
        Ok(Some(Greeted {
            parameters,
            is_encrypted: framed.is_secure(),
            key: self.keys.generate(&framed),
            socket: Socket::after_startup(framed),
        }))
    }

    async fn authenticate(&self, socket: &mut Socket) -> Result<Grant> {
        if self.service.access.is_open() {
            return self.service.access.grant(None);
        }
        socket.send(Backend::Authentication(Authentication::CleartextPassword)).await?;
        socket.flush().await?;
        let Some(Frontend::PasswordMessageFamily(message)) = socket.receive().await? else {
            return Err(Error::new(
                ErrorKind::Unauthenticated,
                "the server wants a token as the password",
            ));
        };
        self.service.access.grant(Some(&message.into_password().map_err(Error::invalid)?.password))
    }
}
