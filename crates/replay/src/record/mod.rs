//! The recorder is a reverse proxy that stores the calls that pass through it as events. A call
//! never waits for the store: its copy goes into a queue on disk, and another thread takes it from
//! there.

mod copy;
mod frames;
mod http2;
mod proxy;
mod queue;
mod spec;
mod spool;
mod writer;

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::{Error, Result};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use self::proxy::Proxy;
use self::queue::Queue;
pub use self::spec::RecordSpec;
use self::spool::Spool;
use self::writer::StoreWriter;
pub use self::writer::{Recorded, Storage};
use crate::message::{client, server};

/// At the end, the calls under way get this long to finish, and then the store gets as long again.
const GRACE: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// The recorder pauses this long when it cannot accept a connection, as when no file descriptor is
/// free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Recorder {
    proxy: Arc<Proxy>,
    listener: TcpListener,
    runtime: Runtime,
    signals: [Signal; 2],
}

impl Recorder {
    pub fn new(spec: RecordSpec) -> Result<Self> {
        let listener = server::listen(spec.listen)?;
        if (spec.upstream.is_grpc && !spec.upstream.is_bare) || spec.upstream.path.contains('{') {
            return Err(Error::invalid(
                "--upstream is a URL without placeholders, and for gRPC without a method",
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
        let connector = client::connector(spec.upstream.is_secure(), false)?;
        let http2 = client::new(spec.upstream.is_secure(), true)?;
        Ok(Self {
            proxy: Arc::new(Proxy { connector, http2, queue: Queue::new(spec) }),
            listener,
            runtime,
            signals,
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().map_err(Error::unavailable)
    }

    /// Lets calls wait for the store in a folder, and takes over those that were left there.
    pub fn queue_in(&self, folder: &Path) -> Result<()> {
        let spool =
            Spool::open(folder).map_err(|error| Error::unavailable(error).at(folder.display()))?;
        *self.proxy.queue.spool.lock() = Some(spool);
        Ok(())
    }

    /// Runs until SIGINT or SIGTERM. `report` is told twice a second how it goes, and first when the
    /// recorder is ready.
    pub fn run(
        self,
        storage: impl Storage + 'static,
        mut report: impl FnMut(&Recorded),
    ) -> Result<Recorded> {
        let Self { proxy, listener, runtime, signals: [mut interrupt, mut terminate] } = self;
        let writer = StoreWriter::start(proxy.clone(), storage);
        let (stop, stopped) = watch::channel(());
        runtime.block_on(async {
            let listener =
                tokio::net::TcpListener::from_std(listener).map_err(Error::unavailable)?;
            let mut reports = tokio::time::interval(REPORT_INTERVAL);
            let accepting = tokio::spawn(accept(listener, proxy, stopped));
            loop {
                tokio::select! {
                    _ = interrupt.recv() => break,
                    _ = terminate.recv() => break,
                    _ = reports.tick() => report(&writer.report()),
                }
            }
            accepting.abort();
            stop.send_replace(());
            // Each connection holds a receiver until its call is through.
            let _ = tokio::time::timeout(GRACE, stop.closed()).await;
            Ok::<_, Error>(())
        })?;
        runtime.shutdown_timeout(GRACE);
        Ok(writer.finish(GRACE))
    }
}

async fn accept(listener: tokio::net::TcpListener, proxy: Arc<Proxy>, stop: watch::Receiver<()>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let proxy = proxy.clone();
        let stop = stop.clone();
        tokio::spawn(async move { proxy.serve(stream, stop).await });
    }
}
