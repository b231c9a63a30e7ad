//! Starts and stops a server.
//!
//! The ports are bound before the store is opened, so that a wrong configuration changes nothing.
//! After a signal the server lets requests finish, hands over its role in a cluster, and archives
//! the log.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use reprise_engine::{Engine, claim_for_server};
use reprise_model::{Error, Result, limits};
use tokio::signal::unix::{SignalKind, signal};

use crate::access::Access;
use crate::append::Appender;
use crate::cluster::Cluster;
use crate::jobs::Lanes;
use crate::metrics::Metrics;
use crate::sequencer::Sequencer;
use crate::service::Service;
use crate::{Config, background, postgres, router};

/// Requests under way get this long to finish, and then the log gets as long to be archived.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// Threads need a large stack, since statements are parsed by recursion.
pub const STACK_BYTES: usize = 64 << 20;

/// Serves until SIGINT or SIGTERM. `open` is called once the configuration is found good.
/// `on_ready` gets the URL, and that of the PostgreSQL port.
pub fn serve(
    config: Config,
    open: impl FnOnce() -> Result<Engine>,
    on_ready: impl FnOnce(&str, Option<&str>),
) -> Result<()> {
    let listener = bind(config.listen, &config)?;
    let postgres_listener = config.postgres.map(|address| bind(address, &config)).transpose()?;
    let web_tls = config.transport.tls(&["h2", "http/1.1"])?;
    let postgres_tls = config.transport.tls(&["postgresql"])?;
    let url_of = |scheme: &str, listener: &TcpListener| {
        listener
            .local_addr()
            .map(|address| format!("{scheme}://{address}"))
            .map_err(Error::unavailable)
    };
    let url = url_of(if web_tls.is_some() { "https" } else { "http" }, &listener)?;
    let postgres_url =
        postgres_listener.as_ref().map(|listener| url_of("postgresql", listener)).transpose()?;

    let engine = open()?.with_allowed(config.allowed.clone());
    let _claim = claim_for_server(&engine, &url)?;
    let join = |it| Cluster::new(engine.clone(), it, &config.transport, &url);
    let cluster = config.cluster.as_ref().map(join).transpose()?;
    if cluster.is_none() {
        engine.prepare_writer()?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(2 * limits::OPEN_STREAMS)
        .build()
        .map_err(Error::unavailable)?;
    let served = runtime.block_on(async {
        let service = Arc::new(new_service(&engine, &config, cluster.clone())?);
        let membership = cluster.map(|it| tokio::spawn(it.take_part(service.stopping.clone())));
        background::start(&service, &engine, &config);
        let handle = axum_server::Handle::new();
        stop_on_signal(&service, handle.clone())?;
        let postgres = postgres_listener
            .map(|listener| tokio::spawn(postgres::serve(service.clone(), listener, postgres_tls)));
        let routes = router::routes(&service)?;
        tracing::info!(url, postgres = postgres_url, store = %engine.folder().display(), "serving");
        on_ready(&url, postgres_url.as_deref());
        let served = accept(listener, web_tls, routes, handle).await;
        service.stopping.cancel();
        // The log is durable, so an archiving that takes too long is only left for the next start.
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, async {
            if let Some(membership) = membership {
                let _ = membership.await;
            }
            if let Some(postgres) = postgres {
                let _ = postgres.await;
            }
            service
                .call(background::archive)
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot archive"))
        })
        .await;
        served
    });
    runtime.shutdown_background();
    tracing::info!("stopped");
    served
}

pub async fn accept(
    listener: TcpListener,
    tls: Option<Arc<rustls::ServerConfig>>,
    routes: Router,
    handle: axum_server::Handle<SocketAddr>,
) -> Result<()> {
    let server = axum_server::from_tcp(listener).map_err(Error::unavailable)?.handle(handle);
    let routes = routes.into_make_service();
    let served = match tls {
        Some(tls) => {
            let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(tls));
            server.acceptor(acceptor.acceptor(NoDelayAcceptor)).serve(routes).await
        }
        None => server.acceptor(NoDelayAcceptor).serve(routes).await,
    };
    served.map_err(Error::unavailable)
}

fn bind(address: SocketAddr, config: &Config) -> Result<TcpListener> {
    if !address.ip().is_loopback() && config.tokens.is_empty() {
        return Err(Error::invalid(format!(
            "{address} can be reached from other machines, so it needs a token. Set REPRISE_TOKEN, or give --token"
        )));
    }
    config.transport.check(address)?;
    listen_on(address)
}

pub fn listen_on(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|error| Error::unavailable(format!("cannot listen on {address}: {error}")))
}

fn new_service(engine: &Engine, config: &Config, cluster: Option<Arc<Cluster>>) -> Result<Service> {
    let metrics = Arc::new(Metrics::default());
    let sequencer = config.sequencer.clone().map(|url| Sequencer::new(url, engine)).transpose()?;
    let appender = Appender::start(engine.clone(), sequencer, metrics.clone());
    warn_of_unmatched_fields(engine, config)?;
    let access = Access {
        tokens: config.tokens.clone(),
        allowed_hosts: config
            .allowed_hosts
            .iter()
            .cloned()
            .chain(cluster.as_ref().and_then(|it| it.host()))
            .collect(),
        allowed_targets: config.allowed.urls.clone(),
        allowed_addresses: config.allowed.addresses.clone(),
    };
    Ok(Service::new(Lanes::new(engine, config)?, access, appender, metrics, cluster))
}

/// A field may be hidden before its first event comes, so a name that matches none is no error.
fn warn_of_unmatched_fields(engine: &Engine, config: &Config) -> Result<()> {
    for token in &config.tokens {
        let Some(restriction) = token.restriction() else { continue };
        for field in engine.unmatched_fields(restriction)? {
            tracing::warn!(token = token.name(), field, "no entity type has this hidden field yet");
        }
    }
    Ok(())
}

fn stop_on_signal(service: &Service, handle: axum_server::Handle<SocketAddr>) -> Result<()> {
    let listen = |kind| signal(kind).map_err(Error::unavailable);
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let stopping = service.stopping.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tracing::info!("stopping");
        stopping.cancel();
        handle.graceful_shutdown(Some(SHUTDOWN_TIMEOUT));
    });
    Ok(())
}
