//! Passes a call on as it comes, and keeps a copy. Nothing here waits for the store.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, HOST};
use axum::http::{HeaderMap, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use reprise_model::clock::{Clock, SystemClock};
use reprise_model::{BusinessTime, innermost_cause};
use tokio::runtime::Handle;

use super::RecordSpec;
use super::queue::Queue;
use crate::message::client::Client;
use crate::message::{Call, Message, remove_connection_headers, trace};

const REST_PATIENCE: Duration = Duration::from_secs(5);

pub struct Proxy {
    pub spec: RecordSpec,
    pub client: Client,
    pub queue: Queue,
}

/// It is queued when the last of its bodies is dropped, however the call ends.
struct Copy {
    proxy: Arc<Proxy>,
    started: (Instant, BusinessTime),
    call: Mutex<Call>,
}

impl Drop for Copy {
    fn drop(&mut self) {
        let mut call = std::mem::take(self.call.get_mut());
        if call.duration_micros == 0 {
            call.duration_micros = self.started.0.elapsed().as_micros() as u64;
        }
        self.proxy.queue.push(call, self.started.1);
    }
}

impl Proxy {
    pub async fn pass(self: Arc<Self>, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        let path = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        head.uri = match self.spec.upstream.under(&path) {
            Ok(uri) => uri,
            Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()).into_response(),
        };
        head.version = Version::HTTP_11;
        remove_connection_headers(&mut head.headers);
        let is_inbound = self.spec.dependency.is_none();
        if !is_inbound || self.spec.upstream.is_secure() {
            head.headers.remove(HOST);
        }
        // An application that passes it on ties its own calls to this one.
        if is_inbound
            && self.spec.trace_from.is_none()
            && let Ok(parent) = trace::parent(rand::random(), rand::random()).parse()
        {
            head.headers.entry(trace::HEADER).or_insert(parent);
        }
        let copy = self.spec.wants(&path).then(|| {
            let call =
                Mutex::new(Call { method: head.method.to_string(), path, ..Call::default() });
            Arc::new(Copy {
                proxy: self.clone(),
                started: (Instant::now(), SystemClock.now().into()),
                call,
            })
        });
        let body = Tee::wrap(body, &head.headers, copy.clone(), |call| &mut call.request);
        let (mut head, body) = match self.client.request(Request::from_parts(head, body)).await {
            Ok(response) => response.map(Body::new).into_parts(),
            Err(error) => (
                StatusCode::BAD_GATEWAY,
                format!("no answer from the upstream: {}\n", innermost_cause(&error)),
            )
                .into_response()
                .into_parts(),
        };
        head.version = Version::HTTP_11;
        remove_connection_headers(&mut head.headers);
        if let Some(copy) = &copy {
            let mut call = copy.call.lock();
            (call.http_status, call.duration_micros) =
                (Some(head.status.as_u16()), copy.started.0.elapsed().as_micros() as u64);
        }
        let body = Tee::wrap(body, &head.headers, copy, |call| &mut call.response);
        Response::from_parts(head, body)
    }
}

/// A body that copies what passes.
struct Tee {
    inner: Body,
    copy: Arc<Copy>,
    message: fn(&mut Call) -> &mut Message,
    bytes: Vec<u8>,
    length: usize,
    has_ended: bool,
    /// If its reader leaves, the rest is still to be read.
    is_wanted_whole: bool,
}

impl Tee {
    fn wrap(
        inner: Body,
        headers: &HeaderMap,
        copy: Option<Arc<Copy>>,
        message: fn(&mut Call) -> &mut Message,
    ) -> Body {
        let Some(copy) = copy else { return inner };
        let mut kept = headers.clone();
        kept.remove(CONTENT_LENGTH);
        *message(&mut copy.call.lock()) = Message::new(&kept, Vec::new());
        Body::new(Self {
            inner,
            copy,
            message,
            bytes: Vec::new(),
            length: 0,
            has_ended: false,
            is_wanted_whole: true,
        })
    }
}

impl HttpBody for Tee {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(context));
        self.has_ended =
            frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
        self.is_wanted_whole &= !matches!(frame, Some(Err(_)));
        if let Some(data) = frame.iter().flatten().find_map(Frame::data_ref) {
            self.length += data.len();
            if self.length <= self.copy.proxy.spec.max_body {
                self.bytes.extend(data);
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl Tee {
    fn is_too_large(&self) -> bool {
        self.length > self.copy.proxy.spec.max_body
    }

    async fn read_rest(mut self) {
        let reading = async {
            while !self.is_too_large()
                && let Some(Ok(_)) = self.frame().await
            {}
        };
        let _ = tokio::time::timeout(REST_PATIENCE, reading).await;
    }
}

impl Drop for Tee {
    fn drop(&mut self) {
        let (is_whole, bytes) =
            (self.has_ended || self.inner.is_end_stream(), std::mem::take(&mut self.bytes));
        // Many callers hang up once they have the status, and a mock needs the body all the same.
        if !is_whole
            && self.is_wanted_whole
            && let Ok(runtime) = Handle::try_current()
        {
            let (inner, copy) = (std::mem::take(&mut self.inner), self.copy.clone());
            runtime.spawn(Self { inner, copy, bytes, is_wanted_whole: false, ..*self }.read_rest());
            return;
        }
        let mut call = self.copy.call.lock();
        let message = (self.message)(&mut call);
        if self.is_too_large() {
            message.omit_body("it was larger than --max-body");
        } else if is_whole {
            message.body.0 = bytes;
        } else {
            message.omit_body("it was cut short");
        }
    }
}
