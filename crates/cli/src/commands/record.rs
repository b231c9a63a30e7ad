//! `reprise record` runs the recorder on a store, shows how many calls it has stored, and warns
//! while some are being lost.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::HumanCount;
use reprise_engine::{Engine, Event, Host, command};
use reprise_replay::{RecordSpec, Recorder, Storage};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, amount, count};
use crate::store::Store;
use crate::terminal;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Pass HTTP, gRPC and WebSocket calls on to a service or a dependency, and store them as events, until Ctrl-C
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise record --listen 8080 --upstream http://127.0.0.1:8000 --entity 'orders=path:/orders/{id}'
  reprise record --listen 9000 --upstream https://pay.example.com --dependency gateway --redact card

Passwords, tokens and cookies are stored as placeholders.
Calls pass also while the store is slow or down, and wait for it on disk.
It exits 3 if some are not stored.")]
pub struct Record {
    #[command(flatten)]
    spec: RecordSpec,
    /// The folder in which calls wait for the store [default: in the store, or for a server in ./reprise-queue]
    #[arg(long, value_name = "FOLDER")]
    queue: Option<PathBuf>,
}

impl Record {
    pub fn run(self, common: &Common) -> Result {
        let recorder = Recorder::new(self.spec)?;
        let storage = RecorderStorage(RefCell::new(common.open_or_create()?));
        let queue = self.queue.clone().unwrap_or_else(|| usual_queue(common));
        match recorder.queue_in(&queue) {
            Err(error) if self.queue.is_none() => terminal::say(format!(
                "warning: calls wait in memory. Give another --queue: {error}"
            )),
            done => done?,
        }
        let mut address = Some(recorder.address()?);
        let line = terminal::status_line("recording", false);
        let mut last_warning: Option<Instant> = None;
        let mut lost_at_warning = 0;
        let recorded = recorder.run(storage, |recorded| {
            if let Some(address) = address.take() {
                // The calls are recorded whether or not anybody reads this.
                let _ = line.suspend(|| output::line(format!("Listening on http://{address}")));
            }
            line.set_message(format!(
                "{} calls stored, {} lost",
                HumanCount(recorded.stored),
                HumanCount(recorded.lost)
            ));
            let is_time = last_warning.is_none_or(|at| at.elapsed() > WARNING_INTERVAL);
            if is_time && (recorded.failure.is_some() || recorded.lost > lost_at_warning) {
                let cause = recorded.failure.as_deref().unwrap_or("the store does not keep up");
                terminal::say(format!(
                    "warning: {cause}. Calls still pass, and {} so far are lost",
                    recorded.lost
                ));
                last_warning = Some(Instant::now());
                lost_at_warning = recorded.lost;
            }
        })?;
        drop(line);
        let sentence =
            format!("Stored {}, and lost {}.", amount(recorded.stored, "call"), recorded.lost);
        output::report(
            common.format(),
            &sentence,
            vec![("stored", count(recorded.stored)), ("lost", count(recorded.lost))],
        )?;
        if recorded.lost > 0 {
            return Err(Failure::ProblemsFound(format!(
                "the recording has a gap of {}",
                amount(recorded.lost, "call")
            )));
        }
        if recorded.waiting > 0 {
            return Err(Failure::ProblemsFound(format!(
                "{} not stored yet. The next `reprise record` takes them from {}",
                amount(recorded.waiting, "call")
                    + if recorded.waiting == 1 { " is" } else { " are" },
                queue.display()
            )));
        }
        Ok(())
    }
}

/// Each server has a folder of its own, so that no call reaches another store than its own.
fn usual_queue(common: &Common) -> PathBuf {
    if !common.is_server() {
        return common.place().join("queue");
    }
    let name =
        common.place().to_string_lossy().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    Path::new("reprise-queue").join(name)
}

struct RecorderStorage(RefCell<Store>);

impl Storage for RecorderStorage {
    fn append(&self, events: Vec<Event>) -> reprise_engine::Result<()> {
        match &mut *self.0.borrow_mut() {
            Store::Server(client, runtime) => runtime.block_on(client.append(events)).map(drop),
            Store::Folder(engine) => {
                let stored = engine.append(events).map(drop);
                // After a failed write, such as on a full disk, a store takes none until it is opened again.
                if stored.is_err() && engine.write_failure().is_some() {
                    *engine = Engine::open_existing(Host::default(), engine.folder())?;
                }
                stored
            }
        }
    }

    fn secret_key(&self) -> reprise_engine::Result<String> {
        self.0.borrow().call(command::SecretKey).finish().map_err(|failure| match failure {
            Failure::Store(error) => error,
            other => reprise_engine::Error::unavailable(other),
        })
    }
}
