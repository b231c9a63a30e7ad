//! Drops the spaces that a typed CSV file has after its separators, as in `1, "Smith, J.", 5`.

use std::io::{self, Read};

pub struct Unpadded<R> {
    input: R,
    delimiter: u8,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeCell,
    InCell,
    InQuotes,
    /// A second quote here goes back inside.
    AfterQuotes,
}

impl<R> Unpadded<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self { input, delimiter, place: Place::BeforeCell }
    }

    fn keeps(&mut self, byte: u8) -> bool {
        self.place = match (self.place, byte) {
            (Place::BeforeCell, b' ') => return false,
            (Place::InQuotes, b'"') => Place::AfterQuotes,
            (Place::InQuotes, _) | (Place::BeforeCell | Place::AfterQuotes, b'"') => {
                Place::InQuotes
            }
            _ if byte == self.delimiter || matches!(byte, b'\n' | b'\r') => Place::BeforeCell,
            _ => Place::InCell,
        };
        true
    }
}

impl<R: Read> Read for Unpadded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.input.read(buffer)?, 0);
            for index in 0..read {
                buffer[kept] = buffer[index];
                kept += usize::from(self.keeps(buffer[index]));
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
