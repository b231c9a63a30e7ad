//! A session is a connection in PostgreSQL's replication mode. The usual client library cannot open
//! one, so this module speaks the protocol itself.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use reprise_model::{Error, ErrorKind, Result};
use rustls::{ClientConnection, StreamOwned};

use super::values::{NO_TIMEOUTS, SETTINGS};
use crate::connection::{CONNECT_TIMEOUT, roots, server};
use crate::{Address, tls};

/// One read waits this long at most.
const POLL: Duration = Duration::from_millis(20);
/// Either side gives the other up after this long without a word.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
const READ_BYTES: usize = 256 << 10;
const OBJECT_IN_USE: &str = "55006";

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

pub struct Session {
    socket: Box<dyn Socket>,
    tcp: TcpStream,
    received: BytesMut,
    scratch: Vec<u8>,
}

/// A frame is one message of the server.
pub struct Frame {
    pub tag: u8,
    pub body: Bytes,
}

pub fn broken(error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("the replication connection failed: {error}"))
}

impl Session {
    pub fn open(address: &Address) -> Result<Self> {
        let mut session = Self::connect(address)?;
        let user = address.user.as_deref().unwrap_or_default();
        let silence = SILENCE_TIMEOUT.as_millis().to_string();
        let parameters = [
            ("user", user),
            ("database", address.database()?.0),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", "reprise"),
            ("wal_sender_timeout", &silence),
        ];
        session
            .send(|out| frontend::startup_message(parameters.into_iter().chain(SETTINGS), out))?;
        session.authenticate(user, &address.password()?.unwrap_or_default())?;
        session.rows()?;
        session.run(NO_TIMEOUTS)?;
        Ok(session)
    }

    fn connect(address: &Address) -> Result<Self> {
        let (host, port) = server(address);
        let mut connected = Err(io::ErrorKind::NotFound.into());
        for place in (host, port).to_socket_addrs().map_err(broken)? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&place, CONNECT_TIMEOUT));
        }
        let tcp = connected.map_err(broken)?;
        tcp.set_nodelay(true).map_err(broken)?;
        tcp.set_read_timeout(Some(CONNECT_TIMEOUT)).map_err(broken)?;
        let plain = tcp.try_clone().map_err(broken)?;
        let socket: Box<dyn Socket> = match address.uses_tls() {
            true => Box::new(secured(plain, address)?),
            false => Box::new(plain),
        };
        tcp.set_read_timeout(Some(POLL)).map_err(broken)?;
        Ok(Self { socket, tcp, received: BytesMut::new(), scratch: vec![0; READ_BYTES] })
    }

    fn authenticate(&mut self, user: &str, password: &str) -> Result<()> {
        let password = password.as_bytes();
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            let mut request = self.wait()?.body;
            // The numbers are those of the protocol's Authentication messages.
            match request.try_get_i32().map_err(broken)? {
                0 => return Ok(()),
                3 => self.send(|out| frontend::password_message(password, out))?,
                5 => {
                    let salt = request.try_get_u32().map_err(broken)?.to_be_bytes();
                    let hash = md5_hash(user.as_bytes(), password, salt);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                10 => self.send(|out| {
                    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)
                })?,
                11 => {
                    scram.update(&request).map_err(broken)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                12 => scram.finish(&request).map_err(broken)?,
                _ => return Err(Error::invalid("the server wants a login other than a password")),
            }
        }
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(Error::invalid)?;
        self.socket.write_all(&out).and_then(|()| self.socket.flush()).map_err(broken)
    }

    /// Gives the cells of a statement's rows, one after another. After `START_REPLICATION` the log
    /// follows. A slot that is in use gives an error of the kind `Conflict`.
    pub fn run(&mut self, sql: &str) -> Result<Vec<String>> {
        self.send(|out| frontend::query(sql, out))?;
        self.rows()
    }

    fn rows(&mut self) -> Result<Vec<String>> {
        let mut cells = Vec::new();
        loop {
            let Frame { tag, mut body } = self.wait()?;
            match tag {
                b'Z' | b'W' => return Ok(cells),
                b'D' => {
                    for _ in 0..body.try_get_u16().map_err(broken)? {
                        let length = body.try_get_i32().map_err(broken)?.max(0) as usize;
                        let cell = body.split_to(length.min(body.len()));
                        cells.push(String::from_utf8_lossy(&cell).into_owned());
                    }
                }
                _ => {}
            }
        }
    }

    fn wait(&mut self) -> Result<Frame> {
        let began = Instant::now();
        while began.elapsed() < SILENCE_TIMEOUT {
            if let Some(frame) = self.poll()? {
                return Ok(frame);
            }
        }
        Err(broken("no answer came. A long transaction may hold up the snapshot"))
    }

    /// Gives none if nothing comes at once.
    pub fn poll(&mut self) -> Result<Option<Frame>> {
        loop {
            if let Some((&[tag, length @ ..], _)) = self.received.split_first_chunk::<5>()
                && let end = 1 + u32::from_be_bytes(length).max(4) as usize
                && end <= self.received.len()
            {
                let mut body = self.received.split_to(end).freeze();
                body.advance(5);
                return if tag == b'E' {
                    Err(refusal(&body))
                } else {
                    Ok(Some(Frame { tag, body }))
                };
            }
            match self.socket.read(&mut self.scratch) {
                Ok(0) => return Err(broken("the server has closed it")),
                Ok(length) => self.received.extend_from_slice(&self.scratch[..length]),
                Err(error) if is_pause(&error) => return Ok(None),
                Err(error) => return Err(broken(error)),
            }
        }
    }
}

/// Dropping a session waits for the server to hang up, so that the last message has arrived and the
/// slot is free.
impl Drop for Session {
    fn drop(&mut self) {
        const HANG_UP_TIMEOUT: Duration = Duration::from_secs(2);
        let began = Instant::now();
        let _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
        let _ = self.tcp.shutdown(Shutdown::Write);
        while began.elapsed() < HANG_UP_TIMEOUT && self.poll().is_ok() {}
    }
}

fn is_pause(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    matches!(error.kind(), WouldBlock | TimedOut | Interrupted)
}

fn secured(mut tcp: TcpStream, address: &Address) -> Result<impl Socket + use<>> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    let mut answer = [0];
    tcp.write_all(&request).and_then(|()| tcp.read_exact(&mut answer)).map_err(broken)?;
    if answer != *b"S" {
        return Err(broken("the server has no TLS"));
    }
    let config = Arc::new(tls::trusting(roots(address)?)?);
    let name = server(address).0.to_owned().try_into().map_err(Error::invalid)?;
    let mut connection = ClientConnection::new(config, name).map_err(broken)?;
    connection.complete_io(&mut tcp).map_err(broken)?;
    Ok(StreamOwned::new(connection, tcp))
}

fn refusal(body: &[u8]) -> Error {
    let text = String::from_utf8_lossy(body);
    let field = |tag| text.split('\0').find_map(|it| it.strip_prefix(tag)).unwrap_or_default();
    let kind =
        if field('C') == OBJECT_IN_USE { ErrorKind::Conflict } else { ErrorKind::Unavailable };
    Error::new(kind, [field('M'), field('H')].join(". ").trim_end_matches(['.', ' ']))
}
