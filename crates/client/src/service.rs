//! This module is internal to Reprise, and may change in any release. It has what the `reprise`
//! command needs beyond the client's public calls.

use futures::Stream;
use futures::stream::BoxStream;

use crate::{Client, Result};

/// Carries a command of `reprise`, and gives its replies.
pub async fn execute(
    client: &Client,
    frames: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
    client.0.find_ready().await;
    client.0.stream("/reprise.internal.Commands/Execute", frames).await
}
