//! Plays a dependency's side of a recorded WebSocket.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use axum::response::Response;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{LONGEST_DELAY, Mocks};
use crate::message::websocket::{self, Playback};
use crate::message::{Call, Content};
use crate::runs::{Outcome, Row};

pub struct Upgrade {
    connection: OnUpgrade,
    accept_key: HeaderValue,
}

pub fn wanted_by(request: &mut Request) -> Option<Upgrade> {
    let accept_key = derive_accept_key(request.headers().get(SEC_WEBSOCKET_KEY)?.as_bytes());
    Some(Upgrade { accept_key: accept_key.parse().ok()?, connection: hyper::upgrade::on(request) })
}

impl Upgrade {
    /// Accepts the handshake, whose row is `row`, and plays the recording. A message that is not
    /// the recorded one gets a row like it, and ends the connection.
    pub fn accept(self, response: &mut Response, mocks: Arc<Mocks>, recorded: Call, row: Row) {
        let headers = response.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_ACCEPT, self.accept_key);
        tokio::spawn(async move {
            let stream = TokioIo::new(self.connection.await.ok()?);
            let socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
            let mut playback = Playback { socket, timeout: LONGEST_DELAY };
            let mut expected = websocket::elements(&recorded.request.body.0).into_iter();
            let mut hear = |element: String| is_expected(&mocks, &row, expected.next(), element);
            let turns = (recorded.turns.as_str(), websocket::UPSTREAM);
            if playback.take_turns(turns, &recorded.response.body.0, &mut hear).await.is_some()
                && let Some(extra) = playback.listen().await
            {
                hear(extra);
            }
            Some(playback.close().await)
        });
    }
}

fn is_expected(mocks: &Mocks, handshake: &Row, expected: Option<&str>, heard: String) -> bool {
    let request = handshake.request.clone().unwrap_or_default();
    let with_body = |body: String| Content { body: Some(body), ..(*request).clone() };
    let mut heard = with_body(heard);
    mocks.ids.secrets.hide_in(&mut heard);
    let differences = match expected {
        Some(expected) => {
            let comparer = &mocks.state.lock().recordings.comparer;
            comparer.describe(&with_body(expected.to_owned()), &heard)
        }
        None => vec!["the recording has no more messages".to_owned()],
    };
    if !differences.is_empty() {
        let dependency = handshake.dependency.as_deref().unwrap_or_default();
        let how = differences.join("; ");
        mocks.journal.add(&Row {
            outcome: Outcome::Unmatched,
            error: Some(format!(
                "a WebSocket message to {dependency} is not the recorded one: {how}"
            )),
            request: Some(Box::new(heard)),
            ..handshake.clone()
        });
    }
    differences.is_empty()
}
