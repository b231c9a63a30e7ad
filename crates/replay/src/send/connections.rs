//! The connections to a target, and one exchange on them.
//!
//! An HTTP/1 connection is driven by the delivery that uses it. With a task for each, as in a
//! general pool, handing over costs more than the exchange.

use std::cell::RefCell;
use std::error::Error as StdError;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::http::header::{CONNECTION, HOST, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use axum::http::response::Parts;
use axum::http::{HeaderValue, Request, Response, Uri};
use bytes::Bytes;
use futures::FutureExt;
use http_body_util::{BodyExt, Collected, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use reprise_model::{Error, Result, innermost_cause, limits};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::{WebSocketStream, tungstenite};
use tower::{Service, ServiceExt};

use super::url::Url;
use crate::message::client::{self, Client, Connector};

pub type Answer = (Parts, Collected<Bytes>);

pub enum Failure {
    Unreachable(String),
    /// The target may have seen the request.
    Broken(String),
}

pub struct Connections {
    connector: Connector,
    origin: Uri,
    host: HeaderValue,
    idle: RefCell<Vec<Open>>,
    http2: Client,
}

pub type Socket = WebSocketStream<TokioIo<<Connector as Service<Uri>>::Response>>;

pub struct Open {
    sender: http1::SendRequest<Body>,
    driver: Driver,
}

type Connection = http1::Connection<<Connector as Service<Uri>>::Response, Body>;

/// `None` once the connection has ended.
struct Driver(Option<Box<Connection>>);

impl Connections {
    pub fn new(url: &Url) -> Result<Self> {
        Ok(Self {
            connector: client::connector(url.is_secure(), false)?,
            origin: url.with_path("/")?,
            host: url.authority.as_str().parse().map_err(Error::bug)?,
            idle: RefCell::default(),
            http2: client::new(url.is_secure(), true)?,
        })
    }

    pub async fn exchange_by_http2(&self, request: Request<Body>) -> Result<Answer, Failure> {
        Box::pin(multiplexed(&self.http2, request)).await
    }

    /// The target's answer to the handshake, and the socket if that has accepted it.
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
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
        headers.insert(SEC_WEBSOCKET_KEY, generate_key().parse().map_err(|error| broken(&error))?);
        let stream = TokioIo::new(stream_to(&self.connector, &self.origin).await?);
        match tokio_tungstenite::client_async(request, stream).await {
            Ok((socket, answer)) => Ok((answer, Some(socket))),
            Err(tungstenite::Error::Http(answer)) => Ok((*answer, None)),
            Err(error) => Err(broken(&error)),
        }
    }

    pub async fn exchange(&self, mut request: Request<Body>) -> Result<Answer, Failure> {
        let Self { connector, origin, host, idle, .. } = self;
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        request.headers_mut().entry(HOST).or_insert_with(|| host.clone());
        let usable = poll_fn(|context| {
            let mut idle = idle.borrow_mut();
            // The target may have closed one in the meantime.
            Poll::Ready(std::iter::from_fn(|| idle.pop()).find_map(|mut open| {
                open.driver.poll(context);
                (open.driver.0.is_some() && open.sender.is_ready()).then_some(open)
            }))
        });
        let mut open = match usable.await {
            Some(open) => open,
            None => Box::pin(connect(connector, origin)).await?,
        };
        let sent = open.sender.send_request(request);
        let mut answer = pin!(async { read(sent.await.map_err(|error| broken(&error))?).await });
        let answer = poll_fn(|context| {
            open.driver.poll(context);
            answer.as_mut().poll(context)
        })
        .await?;
        idle.borrow_mut().push(open);
        Ok(answer)
    }
}

impl Driver {
    /// An error reaches the request that is under way.
    fn poll(&mut self, context: &mut Context<'_>) {
        self.0.take_if(|connection| connection.poll_unpin(context).is_ready());
    }
}

async fn stream_to(
    connector: &Connector,
    origin: &Uri,
) -> Result<<Connector as Service<Uri>>::Response, Failure> {
    let stream = connector.clone().oneshot(origin.clone()).await;
    stream.map_err(|error| Failure::Unreachable(innermost_cause(&*error)))
}

async fn connect(connector: &Connector, origin: &Uri) -> Result<Open, Failure> {
    let stream = stream_to(connector, origin).await?;
    // Bodies are small, so one write of a copy is cheaper than a write of two parts.
    let handshake = http1::Builder::new().writev(false).handshake(stream);
    let (sender, connection) = handshake.await.map_err(|error| broken(&error))?;
    Ok(Open { sender, driver: Driver(Some(Box::new(connection))) })
}

async fn multiplexed(client: &Client, request: Request<Body>) -> Result<Answer, Failure> {
    match client.request(request).await {
        Ok(response) => read(response).await,
        Err(error) if error.is_connect() => Err(Failure::Unreachable(innermost_cause(&error))),
        Err(error) => Err(broken(&error)),
    }
}

async fn read(response: Response<Incoming>) -> Result<Answer, Failure> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, limits::CALL_BYTES).collect().await.map_err(|error| {
        Failure::Broken(format!("cannot read the answer: {}", innermost_cause(&*error)))
    })?;
    Ok((head, body))
}

fn broken(error: &dyn StdError) -> Failure {
    Failure::Broken(innermost_cause(error))
}
