//! Reads the messages of a WebSocket from the bytes that pass in one direction.

use std::io::Cursor;

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::message::websocket::{self, SocketMessage};

#[derive(Default)]
pub struct Frames {
    unread: Vec<u8>,
    /// Collects the data of a message whose last frame has not come yet.
    begun: Vec<u8>,
    is_text: bool,
    pub elements: Vec<String>,
}

impl Frames {
    /// Returns how many messages these bytes complete. Pings and other control frames do not count.
    pub fn read(&mut self, bytes: &[u8]) -> usize {
        let before = self.elements.len();
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend(bytes);
        let mut rest = &unread[..];
        while let Some((header, data, after)) = split_frame(rest) {
            rest = after;
            let OpCode::Data(kind) = header.opcode else { continue };
            self.is_text = kind == Data::Text || (kind == Data::Continue && self.is_text);
            let mask = header.mask.unwrap_or_default();
            self.begun.extend(data.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
            if header.is_final {
                let data = std::mem::take(&mut self.begun);
                let text = std::str::from_utf8(&data)
                    .ok()
                    .filter(|_| self.is_text)
                    .map(SocketMessage::text);
                self.elements
                    .push(websocket::element(&text.unwrap_or_else(|| SocketMessage::binary(data))));
            }
        }
        unread.drain(..unread.len() - rest.len());
        self.unread = unread;
        self.elements.len() - before
    }
}

/// Returns the first frame's header and data, and what follows it, or `None` until the frame is
/// whole.
fn split_frame(bytes: &[u8]) -> Option<(FrameHeader, &[u8], &[u8])> {
    let mut cursor = Cursor::new(bytes);
    let (header, length) = FrameHeader::parse(&mut cursor).ok()??;
    let (data, rest) =
        bytes[cursor.position() as usize..].split_at_checked(length.try_into().ok()?)?;
    Some((header, data, rest))
}
