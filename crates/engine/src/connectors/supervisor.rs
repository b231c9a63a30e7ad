//! Keeps the declared sources and sinks running, each on a thread of its own.
//!
//! A connector that fails is started again after a back-off. Its failure is committed to the
//! catalog, where users can see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use reprise_model::backoff::Backoff;
use reprise_model::connector::{ConnectorChange, ConnectorState};
use reprise_model::{Error, Result, Version};

use super::{Monitor, Report};
use crate::Engine;
use crate::tasks::STACK_BYTES;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// Takes a connector's name, whether it has failed, and a message.
type Log = Arc<dyn Fn(&str, bool, &str) + Send + Sync>;

/// Dropping the supervisor tells all connectors to stop.
pub struct Supervisor {
    engine: Engine,
    log: Log,
    running: HashMap<String, Running>,
}

struct Running {
    defined: Version,
    /// Dropping the sender stops the thread.
    stop: Option<Sender<()>>,
    thread: JoinHandle<()>,
}

impl Supervisor {
    pub fn new(engine: Engine, log: impl Fn(&str, bool, &str) + Send + Sync + 'static) -> Self {
        Self { engine, log: Arc::new(log), running: HashMap::new() }
    }

    /// Starts what is new, and stops what was dropped or replaced. In a cluster they move with the writer.
    pub fn review(&mut self) -> Result<()> {
        let mut declared = self.engine.store.snapshot()?.catalog().connectors.clone();
        let is_writer = self.engine.is_writer();
        declared.retain(|_, state| state.connector.is_declared && is_writer);
        self.running.retain(|name, running| {
            if declared.get(name).is_none_or(|state| state.defined != running.defined) {
                running.stop = None;
            }
            !running.thread.is_finished()
        });
        declared.retain(|name, _| !self.running.contains_key(name));
        for (name, state) in declared {
            let (stop, stopped) = crossbeam_channel::bounded(0);
            let defined = state.defined;
            let failure = state.failure.clone();
            let connector = ConnectorThread {
                engine: self.engine.clone(),
                log: self.log.clone(),
                state,
                failure,
            };
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            let thread = thread
                .spawn(move || connector.keep_running(&stopped))
                .map_err(Error::unavailable)?;
            self.running.insert(name, Running { defined, stop: Some(stop), thread });
        }
        Ok(())
    }
}

struct ConnectorThread {
    engine: Engine,
    log: Log,
    state: Arc<ConnectorState>,
    /// This is the failure that was recorded last, so that the same one is not committed twice.
    failure: Option<String>,
}

impl ConnectorThread {
    fn keep_running(mut self, stopped: &Receiver<()>) {
        let engine = self.engine.clone();
        let name = self.state.connector.name.clone();
        let mut failures = 0;
        loop {
            // The first round of a source reads nothing, and so shows nothing of its health.
            let mut is_first_round = true;
            let mut listen = |report: Report| {
                match report {
                    Report::Progress { .. } => {}
                    Report::Warning(message) => (self.log)(&name, false, &message),
                    Report::Health(_) if is_first_round => is_first_round = false,
                    Report::Health(trouble) => {
                        failures = 0;
                        self.record_health(trouble);
                    }
                }
                stopped.try_recv() == Err(TryRecvError::Empty)
            };
            let ended =
                engine.run_connector(&name, &mut Monitor { follows: true, listen: &mut listen });
            if let Err(error) = ended {
                self.record_health(Some(error.to_string()));
            }
            failures += 1;
            if stopped.recv_timeout(BACKOFF.after(failures)) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn record_health(&mut self, failure: Option<String>) {
        if failure == self.failure {
            return;
        }
        let name = &self.state.connector.name;
        let log = &self.log;
        // A store that takes no writes says so itself.
        let _ = self.engine.write(|writer| {
            if writer.catalog().connector(name)?.defined == self.state.defined {
                log(name, failure.is_some(), failure.as_deref().unwrap_or("it works again"));
                writer.change_connector(name, ConnectorChange::Failure(failure.clone()))?;
            }
            Ok(())
        });
        self.failure = failure;
    }
}
