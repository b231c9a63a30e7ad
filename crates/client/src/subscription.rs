//! A subscription remembers the cursor of the last response. When its stream breaks, it subscribes
//! again from that cursor, so the caller sees one unbroken feed.

use futures::TryStreamExt;
use futures::stream::BoxStream;
use reprise_model::proto::subscribe_request::Start;
use reprise_model::proto::{SubscribeRequest, SubscribeResponse};
use reprise_model::{Error, Result};

use crate::connection::Connection;

/// Follows events or a view's changes. After a lost connection it resumes at its last cursor.
pub struct Subscription {
    connection: Connection,
    request: SubscribeRequest,
    responses: Option<BoxStream<'static, Result<SubscribeResponse>>>,
}

impl Subscription {
    pub(crate) async fn start(connection: Connection, request: SubscribeRequest) -> Result<Self> {
        let mut subscription = Self { connection, request, responses: None };
        // The first response holds only a cursor.
        subscription.next().await.map(|_| subscription)
    }

    /// Waits for the next response, which may hold nothing but a cursor. If the connection was lost
    /// inside a commit's changes, that commit starts again after a response with only a cursor.
    pub async fn next(&mut self) -> Result<SubscribeResponse> {
        let mut retries = self.connection.retries();
        loop {
            match self.receive().await {
                Ok(response) => return Ok(response),
                Err(error) => {
                    self.responses = None;
                    retries.wait(error).await?;
                }
            }
        }
    }

    async fn receive(&mut self) -> Result<SubscribeResponse> {
        let responses = match &mut self.responses {
            Some(responses) => responses,
            none => none.insert(
                self.connection
                    .server_streaming("/replay.v1.EventStore/Subscribe", self.request.clone())
                    .await?,
            ),
        };
        let response = responses
            .try_next()
            .await?
            .ok_or_else(|| Error::unavailable("the server ended the subscription"))?;
        if !response.cursor.is_empty() {
            self.request.start = Some(Start::Cursor(response.cursor.clone()));
        }
        Ok(response)
    }
}
