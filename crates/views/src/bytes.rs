//! This module writes and reads the numbers and byte strings in stored values.
//!
//! Reading never fails, because the bytes have already passed a checksum.

use smallvec::SmallVec;

pub trait Put {
    fn put_byte(&mut self, byte: u8);
    fn put_all(&mut self, bytes: &[u8]);

    /// Writes a zigzag varint, which has seven bits in each byte and the sign in the lowest bit.
    fn put_number(&mut self, number: i64) {
        let mut rest = ((number << 1) ^ (number >> 63)) as u64;
        while rest >= 0x80 {
            self.put_byte(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.put_byte(rest as u8);
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_optional(Some(bytes));
    }

    fn put_optional(&mut self, bytes: Option<&[u8]>) {
        self.put_number(bytes.map_or(-1, |bytes| bytes.len() as i64));
        self.put_all(bytes.unwrap_or_default());
    }
}

impl Put for Vec<u8> {
    fn put_byte(&mut self, byte: u8) {
        self.push(byte);
    }

    fn put_all(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Put for SmallVec<[u8; 16]> {
    fn put_byte(&mut self, byte: u8) {
        self.push(byte);
    }

    fn put_all(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

pub fn of_numbers(numbers: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.iter().for_each(|number| bytes.put_number(*number));
    bytes
}

/// A cursor over a stored value. It holds the bytes that have not been read yet.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn number(&mut self) -> i64 {
        let mut number = 0u64;
        let mut shift = 0;
        while let Some(byte) = self.0.split_off_first() {
            number |= u64::from(byte & 0x7f).wrapping_shl(shift);
            shift += 7;
            if *byte < 0x80 {
                break;
            }
        }
        (number >> 1) as i64 ^ -((number & 1) as i64)
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        self.optional().unwrap_or_default()
    }

    pub fn optional(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()).ok()?;
        self.0.split_off(..length)
    }

    pub fn text(&mut self) -> Option<String> {
        self.optional().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}
