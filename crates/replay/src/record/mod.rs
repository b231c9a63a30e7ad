//! A reverse proxy that stores the calls that pass through it as events.

mod proxy;
mod queue;
mod spec;
mod storing;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use futures::FutureExt;
use reprise_model::{Error, Result};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::proxy::Proxy;
pub use self::spec::RecordSpec;
pub use self::storing::Recorded;
use self::storing::Storing;
use crate::Appender;
use crate::message::{client, server};

/// For the calls under way, and then as long again for the store.
const GRACE: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

pub struct Recorder {
    proxy: Arc<Proxy>,
    listener: TcpListener,
    runtime: Runtime,
    signals: [Signal; 2],
}

impl Recorder {
    pub fn new(spec: RecordSpec) -> Result<Self> {
        let listener = server::listen(spec.listen)?;
        if spec.upstream.is_grpc || spec.upstream.path.contains('{') {
            return Err(Error::invalid(
                "--upstream is an http:// or https:// URL without placeholders",
            ));
        } else if server::address(spec.upstream.authority.as_str()).ok()
            == listener.local_addr().ok()
        {
            return Err(Error::invalid("--upstream is the recorder's own address"));
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .build()
            .map_err(Error::unavailable)?;
        let listen = |kind| runtime.block_on(async { signal(kind) }).map_err(Error::unavailable);
        let signals = [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?];
        let client = client::new(spec.upstream.is_secure(), false)?;
        Ok(Self {
            proxy: Arc::new(Proxy { spec, client, queue: Default::default() }),
            listener,
            runtime,
            signals,
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().map_err(Error::unavailable)
    }

    /// Runs until SIGINT or SIGTERM. `watch` is told twice a second how it goes.
    pub fn run(self, append: Appender, mut watch: impl FnMut(&Recorded)) -> Result<Recorded> {
        let Self { proxy, listener, runtime, signals: [mut interrupt, mut terminate] } = self;
        let storing = Storing::start(proxy.clone(), append);
        let stop = async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        };
        let (stop, routes) = (
            stop.shared(),
            Router::new().fallback(move |request: Request| proxy.clone().pass(request)),
        );
        let reporting = async {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                watch(&storing.report());
            }
        };
        runtime.block_on(async {
            tokio::select! {
                served = server::serve(listener, routes, stop.clone()) => served,
                () = stop.then(|()| tokio::time::sleep(GRACE)) => Ok(()),
                never = reporting => never,
            }
        })?;
        runtime.shutdown_timeout(GRACE);
        Ok(storing.finish(GRACE))
    }
}
