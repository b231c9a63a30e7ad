//! Passes calls on as they come, and keeps a copy of each. Nothing here waits for the store.
//!
//! Each caller's connection has one to the upstream of its own. So whatever the two sides agree on
//! for their connection holds for both, and no header about it needs to change.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_rustls::MaybeHttpsStream;
use hyper_util::rt::TokioIo;
use reprise_model::innermost_cause;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, ReadHalf,
    WriteHalf,
};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tower::ServiceExt;

use super::copy::{CallCopy, Half};
use super::http2;
use super::queue::Queue;
use crate::message::client::{Client, Connector};
use crate::message::wire::{Framing, MessageHead, malformed, relay, relay_data};
use crate::message::{Call, Protocol, trace};

/// One side may go on for this long with a call that the other has left.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 32 << 10;

pub struct Proxy {
    pub connector: Connector,
    pub http2: Client,
    pub queue: Queue,
}

struct Side<S> {
    input: BufReader<ReadHalf<S>>,
    output: BufWriter<WriteHalf<S>>,
}

type Caller = Side<TcpStream>;
type Upstream = Side<TokioIo<MaybeHttpsStream<TokioIo<TcpStream>>>>;

/// Says what becomes of the two connections after a call.
#[derive(PartialEq, Eq)]
enum After {
    KeepAlive,
    Close,
    /// The two sides have agreed on another protocol, such as WebSocket.
    Tunnel,
}

/// Holds a request that is ready to be passed on.
struct Request {
    head: MessageHead,
    framing: Framing,
    is_head: bool,
    keeps_alive: bool,
    copy: CallCopy,
}

impl<S: AsyncRead + AsyncWrite> Side<S> {
    fn new(stream: S) -> Self {
        let (input, output) = tokio::io::split(stream);
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, input),
            output: BufWriter::new(output),
        }
    }
}

impl Proxy {
    /// Serves one caller's connection. Once `stop` changes, it takes no further call.
    pub async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        mut stop: watch::Receiver<()>,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut caller = Caller::new(stream);
        let mut upstream = None::<Upstream>;
        loop {
            let hangs_up = async {
                match &mut upstream {
                    Some(upstream) => {
                        let _ = upstream.input.fill_buf().await;
                    }
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = hangs_up => {
                    upstream = None;
                    continue;
                }
                more = caller.input.fill_buf() => if more?.is_empty() { return Ok(()) },
                _ = stop.changed() => return Ok(()),
            }
            if caller.input.buffer().starts_with(http2::PREFACE) {
                let stream = tokio::io::join(caller.input, caller.output.into_inner());
                return http2::serve(self, stream, stop).await;
            }
            let request =
                MessageHead::read(&mut caller.input).await.and_then(|head| self.prepare(head));
            let request = match request {
                Ok(request) => request,
                Err(error) => {
                    refuse(&mut caller, "400 Bad Request", &error.to_string()).await?;
                    return close(caller).await;
                }
            };
            match (self.pass(&request, &mut caller, &mut upstream).await?, upstream.take()) {
                (After::KeepAlive, same) => upstream = same,
                (After::Tunnel, Some(upstream)) => {
                    return tunnel(caller, upstream, &request.copy).await;
                }
                _ => {
                    drop(request);
                    return close(caller).await;
                }
            }
        }
    }

    async fn pass(
        &self,
        request: &Request,
        caller: &mut Caller,
        upstream: &mut Option<Upstream>,
    ) -> io::Result<After> {
        let is_reused = upstream.is_some();
        let passed = async {
            let upstream = match &mut *upstream {
                Some(upstream) => upstream,
                none => none.insert(self.connect().await?),
            };
            exchange(request, caller, upstream).await
        };
        match passed.await {
            // An upstream may close an idle connection at any moment. Callers know that, and try again.
            Err(error)
                if request.copy.has_answer()
                    || (is_reused && error.kind() != io::ErrorKind::InvalidData) =>
            {
                Ok(After::Close)
            }
            Err(error) => {
                let message = format!("no answer from the upstream: {}", innermost_cause(&error));
                let Request { framing, copy, .. } = request;
                copy.begin_answer(502, Default::default());
                copy.keep(Half::Answer, message.as_bytes());
                copy.end(Half::Answer);
                let refused = refuse(caller, "502 Bad Gateway", &message).await;
                if upstream.is_none() {
                    let mut nowhere = tokio::io::sink();
                    let rest = relay(
                        *framing,
                        &mut caller.input,
                        &mut nowhere,
                        copy.keeper(Half::Request),
                    );
                    let _ = timeout(DRAIN_TIMEOUT, rest).await;
                }
                refused
            }
            passed => passed,
        }
    }

    async fn connect(&self) -> io::Result<Upstream> {
        let address = self.queue.spec.upstream.with_path("/").map_err(io::Error::other)?;
        let stream = self.connector.clone().oneshot(address).await;
        Ok(Upstream::new(TokioIo::new(
            stream.map_err(|error| io::Error::other(innermost_cause(&*error)))?,
        )))
    }

    fn prepare(self: &Arc<Self>, mut head: MessageHead) -> io::Result<Request> {
        let [method, target, version] = head.parts()?.map(str::to_owned);
        let has_controls = head.first_line.iter().any(u8::is_ascii_control);
        if has_controls || !["HTTP/1.1", "HTTP/1.0"].contains(&version.as_str()) {
            return Err(malformed("the request is not HTTP/1.1"));
        }
        let framing = head.framing(Framing::Length(0))?;
        if framing == Framing::UntilClose {
            return Err(malformed("the request's last transfer coding is not chunked"));
        }
        // A caller that takes this for a forward proxy gives a whole URL, whose host does not count.
        let path = match target.split_once("://").filter(|_| !target.starts_with('/')) {
            Some((_, rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
            None => &target,
        };
        let passed_on = match path {
            "*" => path.to_owned(),
            _ => self.queue.spec.upstream.path_under(path).map_err(malformed)?,
        };
        head.first_line = format!("{method} {passed_on} {version}").into_bytes();
        let is_inbound = self.queue.spec.dependency.is_none();
        let names_upstream =
            !is_inbound || self.queue.spec.upstream.is_secure() || !head.has("host");
        if names_upstream {
            head.remove("host");
        }
        if self.queue.spec.adds_trace() && !head.has(trace::HEADER) {
            head.add(trace::HEADER, &trace::parent(rand::random(), rand::random()));
        }
        let protocol = (head.list("upgrade") == ["websocket"]).then_some(Protocol::WebSocket);
        if protocol.is_some() {
            // Without an offer to compress them, the messages can be read as they pass.
            head.remove("sec-websocket-extensions");
        }
        let path = path.to_owned();
        let request = head.to_message();
        let call = Call { method: method.clone(), path, request, protocol, ..Call::default() };
        let copy = CallCopy::new(self, call);
        if names_upstream {
            head.add("host", self.queue.spec.upstream.authority.as_str());
        }
        let is_head = method == "HEAD";
        let keeps_alive = head.keeps_alive(&version);
        Ok(Request { head, framing, is_head, keeps_alive, copy })
    }
}

/// Passes the request up while its answers come down, as either may begin before the other ends.
async fn exchange(
    request: &Request,
    caller: &mut Caller,
    upstream: &mut Upstream,
) -> io::Result<After> {
    let Request { head, framing, is_head, keeps_alive, copy } = request;
    let (sent, mut is_sent) = watch::channel(false);
    let (answered, has_answer) = watch::channel(false);
    let mut up = pin!(async {
        let mut output = IgnoreWriteErrors::new(&mut upstream.output);
        output.write_all(&head.to_bytes()).await?;
        relay(*framing, &mut caller.input, &mut output, copy.keeper(Half::Request)).await?;
        sent.send_replace(true);
        // It ends only if the caller hangs up.
        match caller.input.fill_buf().await? {
            [] => Ok::<_, io::Error>(()),
            _ => std::future::pending().await,
        }
    });
    let down = pass_answers(*is_head, &mut upstream.input, &mut caller.output, copy, answered);
    let mut down = pin!(down);
    tokio::select! {
        biased;
        after = &mut down => {
            let after = after?;
            let is_through = tokio::select! {
                biased;
                done = timeout(DRAIN_TIMEOUT, is_sent.wait_for(|is_sent| *is_sent)) => done.is_ok(),
                _ = &mut up => false,
            };
            let goes_on = is_through && (*keeps_alive || after == After::Tunnel);
            Ok(if goes_on { after } else { After::Close })
        }
        _ = &mut up => {
            // Many callers hang up once they have the status, and a mock needs the body all the same.
            if *has_answer.borrow() {
                let _ = timeout(DRAIN_TIMEOUT, down).await;
            }
            Ok(After::Close)
        }
    }
}

/// Passes on the informational answers and then the final one. `answered` is told when that begins.
async fn pass_answers(
    is_head: bool,
    from: &mut (impl AsyncBufReadExt + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    copy: &CallCopy,
    answered: watch::Sender<bool>,
) -> io::Result<After> {
    let mut to = IgnoreWriteErrors::new(to);
    loop {
        let mut head = MessageHead::read(from).await?;
        let (status, framing, keeps_alive) = head.as_answer(is_head)?;
        to.write_all(&head.to_bytes()).await?;
        if status < 200 && status != 101 {
            to.flush().await?;
            continue;
        }
        copy.begin_answer(status, head.to_message());
        answered.send_replace(true);
        let relayed = relay(framing, from, &mut to, copy.keeper(Half::Answer)).await;
        to.flush().await?;
        relayed?;
        return Ok(match status {
            101 => After::Tunnel,
            _ if keeps_alive => After::KeepAlive,
            _ => After::Close,
        });
    }
}

async fn refuse(caller: &mut Caller, status: &str, message: &str) -> io::Result<After> {
    let length = message.len() + 1;
    let answer = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain; charset=utf-8\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{message}\n"
    );
    caller.output.write_all(answer.as_bytes()).await?;
    caller.output.flush().await.map(|()| After::Close)
}

/// Closing a connection with unread input would reset it, and the caller might lose its answer.
async fn close(mut caller: Caller) -> io::Result<()> {
    caller.output.shutdown().await?;
    let mut nowhere = tokio::io::sink();
    let _ = timeout(DRAIN_TIMEOUT, tokio::io::copy_buf(&mut caller.input, &mut nowhere)).await;
    Ok(())
}

async fn tunnel(mut caller: Caller, mut upstream: Upstream, copy: &CallCopy) -> io::Result<()> {
    let up = pass_all(&mut caller.input, &mut upstream.output, (copy, Half::Request));
    let down = pass_all(&mut upstream.input, &mut caller.output, (copy, Half::Answer));
    tokio::try_join!(up, down).map(drop)
}

async fn pass_all(
    from: &mut (impl AsyncBufReadExt + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    (copy, half): (&CallCopy, Half),
) -> io::Result<()> {
    relay_data(None, from, to, |data, _| copy.keep(half, data)).await?;
    to.shutdown().await
}

/// This writer discards what cannot be written, so that a message is still copied whole after its
/// reader has left.
struct IgnoreWriteErrors<W> {
    inner: W,
    has_failed: bool,
}

impl<W: AsyncWrite + Unpin> IgnoreWriteErrors<W> {
    fn new(inner: W) -> Self {
        Self { inner, has_failed: false }
    }

    fn attempt<T>(
        &mut self,
        instead: T,
        poll: impl FnOnce(Pin<&mut W>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.has_failed {
            match poll(Pin::new(&mut self.inner)) {
                Poll::Ready(Err(_)) => self.has_failed = true,
                other => return other,
            }
        }
        Poll::Ready(Ok(instead))
    }
}

impl<W: AsyncWrite + Unpin> AsyncWrite for IgnoreWriteErrors<W> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().attempt(bytes.len(), |inner| inner.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().attempt((), |inner| inner.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().attempt((), |inner| inner.poll_shutdown(context))
    }
}
