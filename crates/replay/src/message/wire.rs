//! This module reads HTTP/1.1 as bytes. A library's server would send its own framing, and cannot
//! pass on informational answers. So the proxy reads only enough of a message to know where it
//! ends. A replay reads its answers the same way, which takes a fraction of the time of a library's
//! client.

use std::io;

use futures::FutureExt;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{HOP_BY_HOP_HEADERS, Message};

/// The headers may have this many bytes. The first line and the trailers have the same limit.
const HEAD_BYTES: u64 = 1 << 20;

/// Holds the first line of a message, and its headers as they were spelled.
pub struct MessageHead {
    pub first_line: Vec<u8>,
    headers: Vec<(String, Vec<u8>)>,
}

/// The framing tells how the end of a body is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

pub fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Adds a line to `bytes`, and returns whether it is an empty one.
async fn read_line(
    from: &mut (impl AsyncBufRead + Unpin),
    bytes: &mut Vec<u8>,
) -> io::Result<bool> {
    let start = bytes.len();
    from.take(HEAD_BYTES.saturating_sub(start as u64)).read_until(b'\n', bytes).await?;
    match &bytes[start..] {
        b"\r\n" | b"\n" => Ok(true),
        [.., b'\n'] => Ok(false),
        _ if bytes.len() as u64 >= HEAD_BYTES => Err(malformed("the headers have more than 1 MiB")),
        _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
    }
}

impl MessageHead {
    pub async fn read(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(1024);
        // Some clients send an empty line after a body.
        while read_line(from, &mut bytes).await? {}
        let first_line = bytes.trim_ascii().to_vec();
        bytes.clear();
        let mut lines = 0;
        while !read_line(from, &mut bytes).await? {
            lines += 1;
        }
        // A value that goes on in the next line means the same with blanks for the line end.
        for index in 2..bytes.len() {
            if matches!(bytes[index - 2..=index], [b'\r', b'\n', b' ' | b'\t']) {
                bytes[index - 2..index].fill(b' ');
            }
        }
        let mut room = vec![httparse::EMPTY_HEADER; lines];
        let httparse::Status::Complete((_, headers)) =
            httparse::parse_headers(&bytes, &mut room).map_err(malformed)?
        else {
            return Err(malformed("the headers do not end"));
        };
        let headers = headers.iter().map(|it| (it.name.to_owned(), it.value.to_vec())).collect();
        Ok(Self { first_line, headers })
    }

    /// Splits the first line into its three parts. An answer's reason may be missing.
    pub fn parts(&self) -> io::Result<[&str; 3]> {
        let mut parts = self.first_line.splitn(3, |byte| *byte == b' ');
        let mut next = || std::str::from_utf8(parts.next().unwrap_or_default());
        let first = next().map_err(malformed)?;
        let second = next().map_err(malformed)?;
        Ok([first, second, next().unwrap_or_default()])
    }

    /// Returns an answer's status, its framing, and whether its connection can be used again.
    pub fn as_answer(&mut self, is_to_head: bool) -> io::Result<(u16, Framing, bool)> {
        let [version, status, _] = self.parts()?;
        let status =
            status.parse::<u16>().ok().filter(|it| version.starts_with("HTTP/") && *it >= 100);
        let status = status.ok_or_else(|| malformed("its answer is not HTTP"))?;
        let keeps_alive = self.keeps_alive(version);
        let has_no_body = is_to_head || matches!(status, ..200 | 204 | 304);
        let framing =
            if has_no_body { Framing::Length(0) } else { self.framing(Framing::UntilClose)? };
        Ok((status, framing, keeps_alive && framing != Framing::UntilClose))
    }

    /// Returns the wanted headers in the form that a [`Message`] has.
    pub fn into_pairs(self, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let wanted = self.headers.into_iter().filter_map(|(mut name, value)| {
            name.make_ascii_lowercase();
            is_wanted(&name).then(|| (name, value.into_iter().map(char::from).collect()))
        });
        wanted.collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.headers.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
    }

    pub fn remove(&mut self, name: &str) {
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
    }

    pub fn add(&mut self, name: &str, value: &str) {
        self.headers.push((name.to_owned(), value.into()));
    }

    /// Returns the comma-separated items of all headers with this name, in lower case.
    pub fn list(&self, name: &str) -> Vec<String> {
        let named = self.headers.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        let items = named.flat_map(|(_, value)| value.split(|byte| *byte == b','));
        items.map(|item| String::from_utf8_lossy(item.trim_ascii()).to_ascii_lowercase()).collect()
    }

    /// Says whether the sender will use the connection again after this message.
    pub fn keeps_alive(&self, version: &str) -> bool {
        let options = self.list("connection");
        let has = |option: &str| options.iter().any(|given| given == option);
        !has("close") && (version == "HTTP/1.1" || has("keep-alive"))
    }

    /// Returns the framing that the headers give, or `otherwise` if they give none. The two sides
    /// must never see different ends of one body, so a length beside a transfer coding is removed,
    /// and lengths that differ are refused.
    pub fn framing(&mut self, otherwise: Framing) -> io::Result<Framing> {
        if let Some(last) = self.list("transfer-encoding").last() {
            self.remove("content-length");
            return Ok(if last == "chunked" { Framing::Chunked } else { Framing::UntilClose });
        }
        let lengths = self.list("content-length");
        let Some(first) = lengths.first() else { return Ok(otherwise) };
        let is_clear = lengths.iter().all(|it| it == first) && !first.starts_with('+');
        let length = first.parse().ok().filter(|_| is_clear);
        length.map(Framing::Length).ok_or_else(|| malformed("the Content-Length is not one number"))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&self.first_line[..], b"\r\n"].concat();
        for (name, value) in &self.headers {
            for part in [name.as_bytes(), b": ", value, b"\r\n"] {
                bytes.extend(part);
            }
        }
        bytes.extend(b"\r\n");
        bytes
    }

    /// Returns the message as it is stored, so far without its body.
    pub fn to_message(&self) -> Message {
        let of_connection = self.list("connection");
        let is_stored = |name: &String| {
            name != "content-length"
                && !HOP_BY_HOP_HEADERS.contains(&name.as_str())
                && !of_connection.contains(name)
        };
        let text = |value: &[u8]| value.iter().copied().map(char::from).collect();
        let all = self.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), text(value)));
        let mut headers: Vec<_> = all.filter(|(name, _)| is_stored(name)).collect();
        // The stored bytes are still in any coding that was applied before the chunks were cut.
        let codings = self.list("transfer-encoding").into_iter().filter(|it| it != "chunked");
        headers.extend(codings.map(|coding| ("content-encoding".to_owned(), coding)));
        Message { headers, ..Message::default() }
    }
}

/// Passes a body on with its chunks and trailers as they come. `keep` gets each piece of data, and
/// whether the body ends with it. It learns of the end before the last byte is passed on.
pub async fn relay(
    framing: Framing,
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    mut keep: impl FnMut(&[u8], bool),
) -> io::Result<()> {
    match framing {
        Framing::Length(0) => keep(&[], true),
        Framing::Length(length) => relay_data(Some(length), from, to, keep).await?,
        Framing::UntilClose => {
            relay_data(None, from, to, &mut keep).await?;
            keep(&[], true);
        }
        Framing::Chunked => loop {
            let mut line = Vec::new();
            to.flush().await?;
            read_line(from, &mut line).await?;
            let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line)
            else {
                return Err(malformed("a chunk does not start with its size"));
            };
            to.write_all(&line).await?;
            relay_data(Some(size), from, to, |data, _| keep(data, false)).await?;
            line.clear();
            while !read_line(from, &mut line).await? {
                if size > 0 {
                    return Err(malformed("a chunk is longer than its size"));
                }
            }
            keep(&[], size == 0);
            to.write_all(&line).await?;
            if size == 0 {
                break;
            }
        },
    }
    to.flush().await
}

/// Passes on `length` bytes, or without a length all until the connection is closed. `keep` gets
/// each piece, and whether it completes the length.
pub async fn relay_data(
    mut length: Option<u64>,
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    mut keep: impl FnMut(&[u8], bool),
) -> io::Result<()> {
    while length != Some(0) {
        // What is written is sent before any wait for more, so that a stream is not held up.
        if from.fill_buf().now_or_never().is_none() {
            to.flush().await?;
        }
        let data = from.fill_buf().await?;
        if data.is_empty() {
            return length.map_or(Ok(()), |_| Err(io::ErrorKind::UnexpectedEof.into()));
        }
        let count = length.map_or(data.len(), |length| length.min(data.len() as u64) as usize);
        keep(&data[..count], length == Some(count as u64));
        to.write_all(&data[..count]).await?;
        from.consume(count);
        length = length.map(|length| length - count as u64);
    }
    Ok(())
}
