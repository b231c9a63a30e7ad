//! Reads the value of a flag that gives a size, such as `--memory 2GB`.

use bytesize::ByteSize;

const LEAST_MEMORY: u64 = 1_000_000;

pub fn parse(text: &str) -> Result<u64, String> {
    let bytes =
        text.parse::<ByteSize>().ok().map(|size| size.0).filter(|bytes| *bytes >= LEAST_MEMORY);
    bytes.ok_or_else(|| "expected a size of 1MB or more, such as 512MB or 2GB".to_owned())
}
