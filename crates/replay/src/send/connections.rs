//! This module keeps the connections to a target, and makes one exchange on them.
//!
//! An HTTP/1 request is bytes that were made ahead, and its connection is driven by the delivery that
//! uses it. With a task for each, as in a general pool, handing over costs more than the exchange.

use std::cell::RefCell;
use std::error::Error as StdError;
use std::io;
use std::pin::pin;

use axum::body::Body;
use axum::http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use axum::http::{HeaderValue, Request, Response, Uri};
use futures::FutureExt;
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use reprise_model::{Result, innermost_cause, limits};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::{WebSocketStream, tungstenite};
use tower::{Service, ServiceExt};

use crate::destination::Url;
use crate::message::client::{self, Client, Connector};
use crate::message::wire::{self, MessageHead};
use crate::message::{self, Message};

/// An answer is an HTTP status and a message.
pub type Answer = (u16, Message);
type Stream = TokioIo<<Connector as Service<Uri>>::Response>;
pub type Socket = WebSocketStream<Stream>;

pub enum Failure {
    Unreachable(String),
    /// The target may have seen the request.
    Broken(String),
}

pub struct Connections {
    connector: Connector,
    origin: Uri,
    idle: RefCell<Vec<Open>>,
    http2: Client,
}

struct Open {
    input: BufReader<ReadHalf<Stream>>,
    output: WriteHalf<Stream>,
}

impl Connections {
    pub fn new(url: &Url) -> Result<Self> {
        Ok(Self {
            connector: client::connector(url.is_secure(), false)?,
            origin: url.with_path("/")?,
            idle: RefCell::default(),
            http2: client::new(url.is_secure(), true)?,
        })
    }

    async fn connect(&self) -> Result<Stream, Failure> {
        let stream = self.connector.clone().oneshot(self.origin.clone()).await;
        stream.map(TokioIo::new).map_err(|error| Failure::Unreachable(innermost_cause(&*error)))
    }

    pub async fn exchange_by_http2(&self, request: Request<Body>) -> Result<Answer, Failure> {
        let (head, body) = match self.http2.request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) if error.is_connect() => {
                return Err(Failure::Unreachable(innermost_cause(&error)));
            }
            Err(error) => return Err(broken(&error)),
        };
        let body = Limited::new(body, limits::CALL_BYTES)
            .collect()
            .await
            .map_err(|error| unreadable(&*error))?;
        let trailers = body.trailers().map(message::pairs).unwrap_or_default();
        Ok((
            head.status.as_u16(),
            Message { trailers, ..Message::new(&head.headers, body.to_bytes().into()) },
        ))
    }

    /// Returns the target's answer to the handshake, and the socket if the target has accepted it.
    pub async fn open_socket(
        &self,
        request: Request<Body>,
    ) -> Result<(Response<Option<Vec<u8>>>, Option<Socket>), Failure> {
        let mut request = request.map(drop);
        // The library insists on this scheme. It is the connector that decides about TLS.
        let path = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
        *request.uri_mut() =
            format!("ws://target{path}").parse().map_err(|error| broken(&error))?;
        let headers = request.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
        headers.insert(SEC_WEBSOCKET_KEY, generate_key().parse().map_err(|error| broken(&error))?);
        let stream = self.connect().await?;
        match tokio_tungstenite::client_async(request, stream).await {
            Ok((socket, answer)) => Ok((answer, Some(socket))),
            Err(tungstenite::Error::Http(answer)) => Ok((*answer, None)),
            Err(error) => Err(broken(&error)),
        }
    }

    /// Sends an HTTP/1.1 request, and reads its answer with only the wanted headers.
    pub async fn exchange(
        &self,
        request: &[u8],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Answer, Failure> {
        // The target may have closed an idle connection in the meantime.
        let is_quiet = |open: &mut Open| open.input.fill_buf().now_or_never().is_none();
        let mut idle = std::iter::from_fn(|| self.idle.borrow_mut().pop());
        let mut open = match idle.find_map(|mut open| is_quiet(&mut open).then_some(open)) {
            Some(open) => open,
            None => {
                let (input, output) = tokio::io::split(Box::pin(self.connect()).await?);
                Open { input: BufReader::new(input), output }
            }
        };
        let (is_sent, (answer, keeps_alive)) = {
            let sending =
                async { open.output.write_all(request).await.and(open.output.flush().await) };
            let mut reading =
                pin!(read_answer(&mut open.input, request.starts_with(b"HEAD "), is_wanted));
            // A target may answer before it has read the whole request, and then hang up.
            tokio::select! {
                biased;
                sent = sending => (sent.is_ok(), reading.await?),
                answer = &mut reading => (false, answer?),
            }
        };
        if is_sent && keeps_alive {
            self.idle.borrow_mut().push(open);
        }
        Ok(answer)
    }
}

/// Reads the final answer, and says whether the connection can be used again.
async fn read_answer(
    input: &mut BufReader<ReadHalf<Stream>>,
    is_to_head: bool,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<(Answer, bool), Failure> {
    let mut input = input.take(limits::CALL_BYTES as u64);
    loop {
        let mut head = MessageHead::read(&mut input).await.map_err(|error| broken(&error))?;
        let (status, framing, keeps_alive) =
            head.as_answer(is_to_head).map_err(|error| broken(&error))?;
        if status < 200 && status != 101 {
            continue;
        }
        let mut answer = Message { headers: head.into_pairs(is_wanted), ..Message::default() };
        let keep = |data: &[u8], _| answer.body.0.extend(data);
        let read = wire::relay(framing, &mut input, &mut tokio::io::sink(), keep).await;
        if input.limit() == 0 {
            let mebibytes = limits::CALL_BYTES >> 20;
            return Err(unreadable(&io::Error::other(format!(
                "it is beyond the limit of {mebibytes} MiB"
            ))));
        }
        read.map_err(|error| unreadable(&error))?;
        return Ok(((status, answer), keeps_alive && status != 101));
    }
}

fn unreadable(error: &dyn StdError) -> Failure {
    Failure::Broken(format!("cannot read the answer: {}", innermost_cause(error)))
}

fn broken(error: &dyn StdError) -> Failure {
    Failure::Broken(innermost_cause(error))
}
