//! A `Client` has one method for each call of a server. Calls that are safe to repeat are retried,
//! and an append is made safe by giving its events ids first.

use futures::TryStreamExt;
use reprise_model::proto::{
    AcknowledgeRequest, AcknowledgeResponse, AddSchemaRequest, AddSchemaResponse, AppendRequest,
    AppendResponse, EntityRequest, EventEnvelope, QueryRequest, SubscribeRequest, Table,
};
use reprise_model::{Event, Result, StoredEvent};

use crate::Subscription;
use crate::connection::{Connection, Options};

/// A client is a connection to a server, or to one of a cluster's. Clones share it.
#[derive(Clone)]
pub struct Client(pub(crate) Connection);

impl Client {
    /// Takes a URL such as `http://127.0.0.1:7420`, or those of a cluster's servers with commas between
    /// them. It connects at its first call, and when a server fails it goes on to the next. It must be
    /// made within a Tokio runtime.
    pub fn new(url: &str, options: Options) -> Result<Self> {
        Connection::new(url, options).map(Self)
    }

    /// Stores events in one commit, and returns once they are durable. After a retry, events that
    /// the first try had stored are answered as duplicates.
    pub async fn append(&self, events: impl IntoIterator<Item = Event>) -> Result<AppendResponse> {
        let mut request = AppendRequest::default();
        for (index, event) in (0..).zip(events) {
            if let Some(expected) = event.expected_sequence {
                request.expected_sequences.insert(index, expected);
            }
            request.events.push(event.into());
        }
        self.append_request(request).await
    }

    /// Does [`Self::append`] with all that a request can say, such as that it corrects events.
    pub async fn append_request(&self, mut request: AppendRequest) -> Result<AppendResponse> {
        let headers = request.events.iter_mut().filter_map(|event| event.header.as_mut());
        for header in headers.filter(|header| header.event_id.is_empty()) {
            header.event_id = uuid::Uuid::now_v7().to_string();
        }
        self.0.unary("/replay.v1.EventStore/Append", request).await
    }

    /// Reads one entity's events, in entity order.
    pub async fn read_entity(&self, request: EntityRequest) -> Result<Vec<StoredEvent>> {
        self.0.find_ready().await;
        let envelopes = self
            .0
            .server_streaming::<_, EventEnvelope>("/replay.v1.EventStore/ReadEntity", request)
            .await?;
        envelopes.and_then(|envelope| async { envelope.try_into() }).try_collect().await
    }

    /// Reads one entity's row of its entity table. There is no row if it did not exist at that
    /// moment.
    pub async fn state(&self, request: EntityRequest) -> Result<Table> {
        self.0.unary("/replay.v1.EventStore/GetState", request).await
    }

    /// Runs SQL, and returns the whole result of its last statement. As SQL may write, it is not retried.
    pub async fn query(&self, request: QueryRequest) -> Result<Table> {
        self.0.find_ready().await;
        let mut parts =
            self.0.server_streaming::<_, Table>("/replay.v1.EventStore/Query", request).await?;
        let mut table = parts.try_next().await?.unwrap_or_default();
        while let Some(part) = parts.try_next().await? {
            table.rows.extend(part.rows);
        }
        Ok(table)
    }

    /// Follows events or a view. It returns once the server has fixed where the subscription starts.
    pub async fn subscribe(&self, request: SubscribeRequest) -> Result<Subscription> {
        Subscription::start(self.0.clone(), request).await
    }

    /// Says what a named consumer has done, and returns its cursor, which is durable.
    pub async fn acknowledge(&self, request: AcknowledgeRequest) -> Result<i64> {
        self.0
            .unary("/replay.v1.EventStore/Acknowledge", request)
            .await
            .map(|response: AcknowledgeResponse| response.cursor)
    }

    /// Registers the Protobuf types of a `FileDescriptorSet`.
    pub async fn add_schema(&self, descriptor_set: Vec<u8>) -> Result<AddSchemaResponse> {
        self.0.unary("/replay.v1.EventStore/AddSchema", AddSchemaRequest { descriptor_set }).await
    }
}
