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
use axum::http::header::HOST;
use axum::http::response::Parts;
use axum::http::{HeaderValue, Request, Response, Uri};
use bytes::Bytes;
use futures::FutureExt;
use http_body_util::{BodyExt, Collected, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use reprise_model::{Error, Result, innermost_cause, limits};
use tower::{Service, ServiceExt};

use super::url::Url;
use crate::message::client::{self, Client, Connector};

pub type Answer = (Parts, Collected<Bytes>);

pub enum Failure {
    Unreachable(String),
    /// The target may have seen the request.
    Broken(String),
}

pub enum Connections {
    Http1 { connector: Connector, origin: Uri, host: HeaderValue, idle: RefCell<Vec<Open>> },
    Http2(Box<Client>),
}

pub struct Open {
    sender: http1::SendRequest<Body>,
    driver: Driver,
}

type Connection = http1::Connection<<Connector as Service<Uri>>::Response, Body>;

/// `None` once the connection has ended.
struct Driver(Option<Box<Connection>>);

impl Connections {
    pub fn new(url: &Url) -> Result<Self> {
        if url.is_grpc {
            return Ok(Self::Http2(Box::new(client::new(url.is_secure(), true)?)));
        }
        Ok(Self::Http1 {
            connector: client::connector(url.is_secure(), false)?,
            origin: url.with_path("/")?,
            host: url.authority.as_str().parse().map_err(Error::bug)?,
            idle: RefCell::default(),
        })
    }

    pub async fn exchange(&self, mut request: Request<Body>) -> Result<Answer, Failure> {
        let (connector, origin, host, idle) = match self {
            Self::Http1 { connector, origin, host, idle } => (connector, origin, host, idle),
            Self::Http2(client) => return Box::pin(multiplexed(client, request)).await,
        };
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

async fn connect(connector: &Connector, origin: &Uri) -> Result<Open, Failure> {
    let stream = connector.clone().oneshot(origin.clone()).await;
    let stream = stream.map_err(|error| Failure::Unreachable(innermost_cause(&*error)))?;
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
