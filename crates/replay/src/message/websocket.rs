//! A WebSocket is recorded as one call. Each side's messages are that side's body, as a JSON list,
//! so whatever finds, masks or compares values in a body also reaches them. The call's `turns` tell
//! which side sent each message.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures::{SinkExt, StreamExt};
use reprise_model::json;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
pub use tokio_tungstenite::tungstenite::Message as SocketMessage;

use super::edit;

pub const CALLER: char = '>';
pub const UPSTREAM: char = '<';
/// After its last turn, a side waits this long for the other to close too.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary {
    base64: String,
}

fn binary(element: &str) -> Option<Vec<u8>> {
    BASE64.decode(serde_json::from_str::<Binary>(element).ok()?.base64).ok()
}

/// Spells a message as an element of its side's list. A JSON object stands as itself.
pub fn element(message: &SocketMessage) -> String {
    let SocketMessage::Text(text) = message else {
        return format!(r#"{{"base64":"{}"}}"#, BASE64.encode(message.clone().into_data()));
    };
    let is_object = text.starts_with('{') && edit::as_json(text) == Some(text.as_str());
    if is_object && binary(text).is_none() { text.as_str().to_owned() } else { json::string(text) }
}

pub fn body(elements: &[String]) -> Vec<u8> {
    format!("[{}]", elements.join(",")).into_bytes()
}

pub fn elements(body: &[u8]) -> Vec<&str> {
    let parts = edit::parts(std::str::from_utf8(body).unwrap_or_default());
    parts.into_iter().map(|(_, element)| element).collect()
}

fn to_message(element: &str) -> SocketMessage {
    match (binary(element), serde_json::from_str::<String>(element)) {
        (Some(bytes), _) => SocketMessage::binary(bytes),
        (None, Ok(text)) => SocketMessage::text(text),
        (None, Err(_)) => SocketMessage::text(element),
    }
}

/// Plays one side of a recorded WebSocket again.
pub struct Playback<S> {
    pub socket: WebSocketStream<S>,
    /// It waits this long for each message of the other side.
    pub timeout: Duration,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Playback<S> {
    /// Sends the messages of `body` in the turns of `own`, and waits for one in each other turn. It
    /// ends early if none comes, or if `hear` returns false.
    pub async fn take_turns(
        &mut self,
        (turns, own): (&str, char),
        body: &[u8],
        mut hear: impl FnMut(String) -> bool,
    ) -> Option<()> {
        let mut unsent = elements(body).into_iter();
        for turn in turns.chars() {
            if turn == own {
                self.socket.send(to_message(unsent.next()?)).await.ok()?;
            } else if !hear(self.listen().await?) {
                return None;
            }
        }
        Some(())
    }

    /// Waits for the next text or binary message, and returns it as an element.
    pub async fn listen(&mut self) -> Option<String> {
        let next = async {
            loop {
                let message = self.socket.next().await?.ok()?;
                if message.is_text() || message.is_binary() {
                    return Some(element(&message));
                }
            }
        };
        tokio::time::timeout(self.timeout, next).await.ok()?
    }

    /// Returns the messages that were still on their way.
    pub async fn close(mut self) -> Vec<String> {
        let mut rest = Vec::new();
        self.timeout = CLOSE_TIMEOUT;
        let closing = async {
            self.socket.close(None).await.ok()?;
            while let Some(element) = self.listen().await {
                rest.push(element);
            }
            Some(())
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
        rest
    }
}
