//! [`Objects`] are the files under a [`Location`]. Requests run on a runtime of their own, so
//! callers need none.

mod blocking;
mod stores;

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStore, ObjectStoreExt};
use reprise_model::{Error, ErrorKind, Result, innermost_cause};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};

use crate::Location;

/// The client of HDFS would wait for ever on a node that has hung.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
const BACKOFFS: [Duration; 4] = [
    Duration::from_millis(10),
    Duration::from_millis(100),
    Duration::from_millis(500),
    Duration::from_secs(2),
];
const BROKEN_CONNECTION_WORDS: [&str; 8] = [
    "connection reset",
    "connection abort",
    "broken pipe",
    "closed",
    "not connected",
    "end of file",
    "unexpected eof",
    "early eof",
];

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().map_err(Error::unavailable)
});

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Location", into = "Location")]
pub struct Objects {
    location: Location,
    store: Arc<dyn ObjectStore>,
    time_limit: Duration,
}

#[derive(Clone, Debug)]
pub struct Object {
    /// The name is relative to the location.
    pub name: String,
    pub size: u64,
    pub modified_micros: i64,
}

impl TryFrom<Location> for Objects {
    type Error = Error;

    fn try_from(location: Location) -> Result<Self> {
        let runtime = RUNTIME.as_ref().map_err(Error::clone)?;
        let store = stores::connect(&location.root, runtime.handle());
        let store = store.map_err(|error| error.at(&location))?;
        Ok(Self { store, location, time_limit: REQUEST_TIMEOUT })
    }
}

impl From<Objects> for Location {
    fn from(objects: Objects) -> Self {
        objects.location
    }
}

impl Objects {
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Returns the same objects with another time-out for each request.
    pub fn within(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Lists all objects that lie under `folder`, at any depth, in the order of their names.
    pub async fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let found: Vec<ObjectMeta> =
            self.request(folder, |store, path| async move {
                store.list(Some(&path)).try_collect().await
            })
            .await?;
        let mut objects: Vec<_> = found.into_iter().filter_map(|it| self.object(it)).collect();
        objects.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(objects)
    }

    pub async fn find(&self, name: &str) -> Result<Object> {
        let found =
            self.request(name, |store, path| async move { store.head(&path).await }).await?;
        self.object(found).ok_or_else(|| Error::bug("an object lies outside its place"))
    }

    pub async fn read(&self, name: &str) -> Result<Bytes> {
        self.request(name, |store, path| async move { store.get(&path).await?.bytes().await }).await
    }

    pub async fn read_ranges(&self, name: &str, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.request(name, |store, path| {
            let ranges = ranges.clone();
            async move { store.get_ranges(&path, &ranges).await }
        })
        .await
    }

    pub async fn read_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.request(name, |store, path| {
            let range = range.clone();
            async move { store.get_range(&path, range).await }
        })
        .await
    }

    fn object(&self, found: ObjectMeta) -> Option<Object> {
        let name = found.location.prefix_match(&self.location.path)?.collect::<Path>().into();
        Some(Object {
            name,
            size: found.size,
            modified_micros: found.last_modified.timestamp_micros(),
        })
    }

    /// Sends a request, and sends it again if its connection breaks. The first may have been
    /// carried out all the same, so a conditional write can find its own object.
    async fn request<T: Send + 'static, F>(
        &self,
        name: &str,
        start: impl Fn(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let place = self.location.join(name)?;
        let mut pauses = BACKOFFS.into_iter();
        let mut pause = Duration::ZERO;
        loop {
            let answer =
                run(pause, self.time_limit, start(self.store.clone(), place.path.clone())).await;
            match (answer.map_err(|error| error.at(&place))?, pauses.next()) {
                (Err(error), Some(next)) if is_broken_connection(&error) => pause = next,
                (answer, _) => return answer.map_err(|error| explain(error).at(&place)),
            }
        }
    }

    /// Goes on with a download or an upload. The clients mend a broken connection there themselves.
    async fn step<T: Send + 'static>(
        &self,
        name: &str,
        step: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T> {
        let place = self.location.join(name)?;
        let answer = run(Duration::ZERO, self.time_limit, step).await;
        answer.and_then(|answer| answer.map_err(explain)).map_err(|error| error.at(place))
    }
}

async fn run<T: Send + 'static>(
    pause: Duration,
    time_limit: Duration,
    request: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    let running = RUNTIME.as_ref().map_err(Error::clone)?.spawn(async move {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        tokio::time::timeout(time_limit, request).await
    });
    running.await.map_err(Error::bug)?.map_err(|_| Error::unavailable("no answer came"))
}

/// The clients wrap such an error in types of their own, and only its words come through all of them.
fn is_broken_connection(error: &StoreError) -> bool {
    let cause = innermost_cause(error).to_lowercase();
    matches!(error, StoreError::Generic { .. })
        && BROKEN_CONNECTION_WORDS.iter().any(|words| cause.contains(words))
}

fn explain(error: StoreError) -> Error {
    let cause = innermost_cause(&error);
    // S3 answers in XML, where only this is for people.
    let message = cause.split_once("<Message>").and_then(|(_, rest)| rest.split_once("</Message>"));
    let cause = message.map_or(&*cause, |(message, _)| message);
    match error {
        StoreError::NotFound { .. } if cause.contains("bucket") => Error::not_found(cause),
        StoreError::NotFound { .. } => Error::not_found("there is no such file"),
        StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
            Error::unavailable("access is denied. Check the keys, the region and their rights")
        }
        StoreError::AlreadyExists { .. } => Error::new(ErrorKind::Conflict, cause),
        _ => Error::unavailable(cause),
    }
}
