//! One connection's messages, with a bound on their size.

use bytes::BytesMut;
use futures::{SinkExt, StreamExt};
use pgwire::error::{ErrorInfo, PgWireError};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use reprise_model::{Error, ErrorKind, Result, limits};
use tokio_util::codec::{Decoder, Encoder, Framed};

use crate::service::STALL;

const MESSAGE_BYTES: usize = 2 * limits::SQL_BYTES;

pub type Codec = PgWireMessageServerCodec<()>;

pub struct Socket(Framed<MaybeTls, Bounded>);

struct Bounded(Codec);

impl Decoder for Bounded {
    type Item = Frontend;
    type Error = PgWireError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frontend>, PgWireError> {
        match input
            .first_chunk()
            .map(|[_, length @ ..]: &[u8; 5]| u32::from_be_bytes(*length) as usize)
        {
            Some(length) if length > MESSAGE_BYTES => Err(std::io::Error::other(format!(
                "it has {length} bytes, and the limit is {MESSAGE_BYTES}"
            ))
            .into()),
            _ => self.0.decode(input),
        }
    }
}

impl Encoder<Backend> for Bounded {
    type Error = std::io::Error;

    fn encode(&mut self, message: Backend, output: &mut BytesMut) -> std::io::Result<()> {
        self.0.encode(message, output)
    }
}

impl Socket {
    /// From the startup message on, each has a type and then a length.
    pub fn after_startup(framed: Framed<MaybeTls, Codec>) -> Self {
        Self(framed.map_codec(Bounded))
    }

    pub async fn receive(&mut self) -> Result<Option<Frontend>> {
        self.0
            .next()
            .await
            .transpose()
            .map_err(|error| Error::invalid(error).at("cannot read a message"))
    }

    /// It is written when enough has gathered, or at [`Self::flush`].
    pub async fn send(&mut self, message: Backend) -> Result<()> {
        unless_stalled(self.0.feed(message)).await
    }

    pub async fn flush(&mut self) -> Result<()> {
        unless_stalled(self.0.flush()).await
    }

    pub async fn notice(&mut self, severity: &str, message: &str) -> Result<()> {
        self.send(Backend::NoticeResponse(details(severity, "01000", message).into())).await
    }

    pub async fn error(&mut self, severity: &str, error: &Error) -> Result<()> {
        let state = match error.kind() {
            ErrorKind::InvalidInput => "42000",
            ErrorKind::NotFound => "42P01",
            ErrorKind::Conflict => "23000",
            ErrorKind::Unavailable => "53000",
            ErrorKind::OutcomeUnknown => "40003",
            ErrorKind::Cancelled => "57014",
            ErrorKind::Unauthenticated => "28P01",
            ErrorKind::Forbidden => "42501",
            ErrorKind::TooLarge => "54000",
            ErrorKind::Corrupt => "XX001",
            _ => "XX000",
        };
        self.send(Backend::ErrorResponse(details(severity, state, &error.to_string()).into()))
            .await?;
        self.flush().await
    }
}

/// A zero byte would end the text, and the rest would be read as other fields.
pub fn without_zeros(text: &str) -> String {
    text.replace('\0', "\\0")
}

fn details(severity: &str, state: &str, message: &str) -> ErrorInfo {
    ErrorInfo::new(severity.to_owned(), state.to_owned(), without_zeros(message))
}

async fn unless_stalled(writing: impl Future<Output = std::io::Result<()>>) -> Result<()> {
    tokio::time::timeout(STALL, writing)
        .await
        .map_err(Error::unavailable)?
        .map_err(Error::unavailable)
}
