use std::cell::RefCell;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::HumanCount;
use reprise_engine::{Engine, Event, Host, command};
use reprise_replay::{RecordSpec, Recorder, Storage};

use crate::arguments::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, amount, count};
use crate::store::Store;
use crate::terminal;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Pass HTTP calls on to a service or a dependency, and store them as events, until Ctrl-C
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise record --listen 8080 --upstream http://127.0.0.1:8000 --entity 'orders=path:/orders/{id}'
  reprise record --listen 9000 --upstream https://pay.example.com --dependency gateway --redact card

Passwords, tokens and cookies are stored as placeholders.
Calls pass also while the store is slow or down. It exits 3 if some could not be stored.")]
pub struct Record {
    #[command(flatten)]
    spec: RecordSpec,
}

impl Record {
    pub fn run(self, common: &Common) -> Result {
        let recorder = Recorder::new(self.spec)?;
        let storage = Recording(RefCell::new(common.open_or_create()?));
        output::line(format!("Listening on http://{}", recorder.address()?))?;
        let (line, mut warned) = (terminal::status_line("recording", false), (None, 0));
        let recorded = recorder.run(storage, |recorded| {
            line.set_message(format!(
                "{} calls stored, {} lost",
                HumanCount(recorded.stored),
                HumanCount(recorded.lost)
            ));
            let is_time = warned.0.is_none_or(|at: Instant| at.elapsed() > WARNING_INTERVAL);
            if is_time && (recorded.failure.is_some() || recorded.lost > warned.1) {
                let cause = recorded.failure.as_deref().unwrap_or("the store does not keep up");
                terminal::say(format!(
                    "warning: {cause}. Calls still pass, and {} so far are lost",
                    recorded.lost
                ));
                warned = (Some(Instant::now()), recorded.lost);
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
        Ok(())
    }
}

struct Recording(RefCell<Store>);

impl Storage for Recording {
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
