//! Passes on the calls of a caller that speaks HTTP/2 from its first byte, as gRPC's do.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use reprise_model::innermost_cause;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::Proxy;
use super::copy::{CallCopy, Half};
use crate::message::{Call, HOP_BY_HOP_HEADERS, Message, Protocol, pairs, trace};

/// HTTP/2's preface starts with these bytes, which are no method of HTTP/1.1.
pub const PREFACE: &[u8] = b"PRI ";

/// Serves one caller's connection. Once `stop` changes, it takes no further call.
pub async fn serve(
    proxy: Arc<Proxy>,
    caller: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    mut stop: watch::Receiver<()>,
) -> io::Result<()> {
    let service = service_fn(move |request| {
        let proxy = proxy.clone();
        async move { Ok::<_, Infallible>(pass(&proxy, request).await) }
    });
    let builder = Builder::new(TokioExecutor::new());
    let mut connection = pin!(builder.serve_connection(TokioIo::new(caller), service));
    tokio::select! {
        done = &mut connection => return done.map_err(io::Error::other),
        _ = stop.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}

async fn pass(proxy: &Arc<Proxy>, request: Request<Incoming>) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    let path = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    head.uri = match proxy.queue.spec.upstream.under(&path) {
        Ok(uri) => uri,
        Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()).into_response(),
    };
    if proxy.queue.spec.adds_trace() && !head.headers.contains_key(trace::HEADER) {
        let parent = HeaderValue::try_from(trace::parent(rand::random(), rand::random())).ok();
        head.headers.extend(parent.map(|parent| (HeaderName::from_static(trace::HEADER), parent)));
    }
    let method = head.method.to_string();
    let request = stored(&head.headers);
    let call = Call { method, path, request, protocol: Some(Protocol::Http2), ..Call::default() };
    let copy = Arc::new(CallCopy::new(proxy, call));
    let body = Tee::around(body, &copy, Half::Request);
    match proxy.http2.request(Request::from_parts(head, body)).await {
        Ok(response) => {
            copy.begin_answer(response.status().as_u16(), stored(response.headers()));
            response.map(|body| Tee::around(body, &copy, Half::Answer))
        }
        Err(error) => {
            let message = format!("no answer from the upstream: {}", innermost_cause(&error));
            copy.begin_answer(StatusCode::BAD_GATEWAY.as_u16(), Message::default());
            copy.keep(Half::Answer, message.as_bytes());
            copy.end(Half::Answer);
            (StatusCode::BAD_GATEWAY, message).into_response()
        }
    }
}

fn stored(headers: &HeaderMap) -> Message {
    let mut headers = pairs(headers);
    headers.retain(|(name, _)| name != "content-length" && !HOP_BY_HOP_HEADERS.contains(&&**name));
    Message { headers, ..Message::default() }
}

/// This body shows its frames to a copy as they pass.
struct Tee {
    body: Incoming,
    copy: Arc<CallCopy>,
    half: Half,
}

impl Tee {
    fn around(body: Incoming, copy: &Arc<CallCopy>, half: Half) -> Body {
        if body.is_end_stream() {
            copy.end(half);
        }
        Body::new(Self { body, copy: copy.clone(), half })
    }
}

impl HttpBody for Tee {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
        let data = frame.as_ref().and_then(Frame::data_ref);
        if let Some(data) = data {
            self.copy.keep(self.half, data);
        }
        if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref) {
            self.copy.keep_trailers(self.half, pairs(trailers));
        }
        if data.is_none() || self.body.is_end_stream() {
            self.copy.end(self.half);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
