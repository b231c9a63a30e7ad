//! Takes the numbers for `global_sequence` from outside the store.
//!
//! The log remembers the highest that it has stored, so a source that has gone back is noticed also
//! after a restart.

mod counters;
mod snowflake;

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::{Duration, Instant};

use reprise_engine::Engine;
use reprise_model::{Error, Result};
use tokio::sync::Mutex;

use self::counters::{Address, Connection};

/// At least this many numbers are reserved from a counter at a time.
const BLOCK: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct SequencerUrl(Backend);

#[derive(Clone)]
enum Backend {
    Snowflake { worker: i64 },
    Counter(Address),
}

impl FromStr for SequencerUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("snowflake", worker) => {
                snowflake::worker(worker).map(|worker| Self(Backend::Snowflake { worker }))
            }
            _ => text.parse().map(|address| Self(Backend::Counter(address))),
        }
    }
}

impl Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snowflake { worker } => write!(f, "the sequencer snowflake:{worker}"),
            Self::Counter(address) => write!(f, "the sequencer {address}"),
        }
    }
}

pub struct Sequencer {
    source: Backend,
    engine: Engine,
    reserved: Mutex<Reserved>,
}

#[derive(Default)]
struct Reserved {
    numbers: VecDeque<i64>,
    highest: i64,
    connection: Option<Connection>,
    /// Appends that were waiting when the source failed share that failure.
    failure: Option<(Instant, Error)>,
}

impl Sequencer {
    pub fn new(url: SequencerUrl, engine: &Engine) -> Result<Self> {
        let reserved = Reserved { highest: engine.sequenced_through()?, ..Reserved::default() };
        Ok(Self { source: url.0, engine: engine.clone(), reserved: Mutex::new(reserved) })
    }

    pub async fn take(&self, count: usize) -> Result<Vec<i64>> {
        let asked = Instant::now();
        let mut reserved = self.reserved.lock().await;
        if reserved.numbers.len() < count {
            if let Some((_, error)) = reserved.failure.as_ref().filter(|(at, _)| *at > asked) {
                return Err(error.clone());
            }
            let numbers = match &self.source {
                Backend::Snowflake { worker } => snowflake::ids(
                    *worker,
                    self.engine.now().micros() / 1000,
                    reserved.highest,
                    count,
                ),
                Backend::Counter(address) => reserved.reserve(address, count.max(BLOCK)).await,
            };
            if let Err(error) = numbers.and_then(|numbers| reserved.add(numbers)) {
                let error = Error::unavailable(error).at(&self.source);
                tracing::error!(%error, "cannot number events");
                reserved.failure = Some((Instant::now(), error.clone()));
                return Err(error);
            }
        }
        Ok(reserved.numbers.drain(..count).collect())
    }
}

impl Reserved {
    async fn reserve(&mut self, address: &Address, count: usize) -> Result<Vec<i64>> {
        let reserving = async {
            // A kept connection may have died since, which says nothing about the source.
            if let Some(mut kept) = self.connection.take()
                && let Ok(numbers) = kept.reserve(count).await
            {
                return Ok((kept, numbers));
            }
            let mut connection = address.connect().await?;
            connection.reserve(count).await.map(|numbers| (connection, numbers))
        };
        let reserved = tokio::time::timeout(TIMEOUT, reserving).await;
        let (connection, numbers) =
            reserved.map_err(|_| Error::unavailable(format!("no answer within {TIMEOUT:?}")))??;
        self.connection = Some(connection);
        Ok(numbers)
    }

    fn add(&mut self, numbers: Vec<i64>) -> Result<()> {
        self.highest = numbers.iter().try_fold(self.highest, |highest, number| {
            if *number > highest {
                return Ok(*number);
            }
            Err(Error::unavailable(format!(
                "it has gone back: it gave {number} after {highest}. Set it to {highest} or more"
            )))
        })?;
        self.numbers.extend(numbers);
        Ok(())
    }
}
