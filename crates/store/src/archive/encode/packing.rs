//! Packs integers in the ways that Parquet's specification of encodings gives.

use prost::encoding::encode_varint;

/// Deltas come in blocks, and each group of a block has its own width.
const BLOCK: usize = 128;
const GROUP: usize = 32;

/// Returns how many bits a number needs.
pub fn width_of(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// Writes each number in `width` bits, from the lowest bit of a byte on, and pads the last byte.
#[inline]
pub fn bits(numbers: impl Iterator<Item = u64>, width: u32, output: &mut Vec<u8>) {
    let mut word = 0u64;
    let mut used = 0;
    for number in numbers {
        word |= number << used;
        used += width;
        if used >= u64::BITS {
            output.extend_from_slice(&word.to_le_bytes());
            used -= u64::BITS;
            word = number.checked_shr(width - used).unwrap_or(0);
        }
    }
    output.extend_from_slice(&word.to_le_bytes()[..used.div_ceil(8) as usize]);
}

/// Writes a number that is repeated `count` times, in the encoding `RLE`.
pub fn run(number: u64, count: usize, width: u32, output: &mut Vec<u8>) {
    encode_varint((count as u64) << 1, output);
    output.extend_from_slice(&number.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// Writes numbers in the encoding `RLE`. Runs within them are left to the compression.
pub fn hybrid<T: Copy + PartialEq + Into<u64>>(numbers: &[T], width: u32, output: &mut Vec<u8>) {
    let Some(first) = numbers.first() else { return };
    if numbers.iter().all(|number| number == first) {
        return run((*first).into(), numbers.len(), width, output);
    }
    let eights = numbers.len().div_ceil(8);
    encode_varint((eights as u64) << 1 | 1, output);
    let end = output.len() + eights * width as usize;
    bits(numbers.iter().map(|number| (*number).into()), width, output);
    output.resize(end, 0);
}

fn signed(number: i64, output: &mut Vec<u8>) {
    encode_varint(((number << 1) ^ (number >> 63)) as u64, output);
}

/// Writes numbers in the encoding `DELTA_BINARY_PACKED`. Their differences wrap at `type_bits`.
pub fn deltas(numbers: &[i64], type_bits: u32, output: &mut Vec<u8>) {
    for size in [BLOCK, BLOCK / GROUP, numbers.len()] {
        encode_varint(size as u64, output);
    }
    let Some((first, later)) = numbers.split_first() else { return signed(0, output) };
    signed(*first, output);
    let unused = i64::BITS - type_bits;
    let mut block = [0; BLOCK];
    for (before, after) in numbers.chunks(BLOCK).zip(later.chunks(BLOCK)) {
        let block = &mut block[..after.len()];
        for (delta, (before, after)) in block.iter_mut().zip(before.iter().zip(after)) {
            *delta = after.wrapping_sub(*before) << unused >> unused;
        }
        let lowest = block.iter().copied().fold(i64::MAX, i64::min);
        signed(lowest, output);
        let widths = output.len();
        output.extend_from_slice(&[0; BLOCK / GROUP]);
        for (number, group) in block.chunks(GROUP).enumerate() {
            let above = || group.iter().map(|delta| delta.wrapping_sub(lowest) as u64);
            let width = width_of(above().fold(0, |all, delta| all | delta));
            output[widths + number] = width as u8;
            if width > 0 {
                let end = output.len() + GROUP / 8 * width as usize;
                bits(above(), width, output);
                output.resize(end, 0);
            }
        }
    }
}
