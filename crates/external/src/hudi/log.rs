//! This module reads the log files of a merge-on-read table. Each is a sequence of such blocks:
//!
//! ```text
//! #HUDI# | length | version | kind | headers | content's length | content | footers | whole length
//! ```

use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::{Schema, from_avro_datum};
use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use reprise_model::{Error, Result};

use super::avro;
use super::rank::Rank;
use crate::table::batch;
use crate::unsupported;

const MAGIC: &[u8] = b"#HUDI#";

const COMMAND: u32 = 0;
const DELETES: u32 = 1;
const AVRO: u32 = 3;
const PARQUET: u32 = 5;
const CAPTURED_CHANGES: u32 = 6;

const INSTANT: u32 = 0;
const TARGET_INSTANT: u32 = 1;
const SCHEMA: u32 = 2;
const COMPACTED_INSTANTS: u32 = 4;
const IS_PARTIAL: u32 = 7;

/// Deletes are in Avro from this version of their block on, and in Java's Kryo before.
const AVRO_DELETES: u32 = 3;
const RANK_DECIMAL_SCALE: i32 = 15;

pub struct Block {
    kind: u32,
    headers: HashMap<u32, String>,
    content: Bytes,
}

pub enum Content {
    /// New versions of rows. If they are partial, the columns that they lack keep their values.
    Rows { batches: Vec<RecordBatch>, is_partial: bool },
    /// Each deleted key with its rank. A delete without a rank removes whatever is there.
    Deletes(Vec<(String, Option<Rank>)>),
}

type Parsed<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn take(bytes: &mut Bytes, length: u64) -> Parsed<Bytes> {
    let length = usize::try_from(length).ok().filter(|length| *length <= bytes.len());
    Ok(bytes.split_to(length.ok_or("a part is longer than its block")?))
}

/// Takes a part that follows its length.
fn sized(bytes: &mut Bytes) -> Parsed<Bytes> {
    let length = bytes.try_get_u32()?;
    take(bytes, length.into())
}

/// Adds a file's blocks to those of the files before it, and drops those that it rolls back.
pub fn read(mut file: Bytes, blocks: &mut Vec<Block>) {
    while let Some(start) = file.windows(MAGIC.len()).position(|window| window == MAGIC) {
        file.advance(start + MAGIC.len());
        let mut rest = file.clone();
        // A writer that died has left a part of a block, which no commit owns. Hudi skips it too.
        let Ok(block) = Block::parse(&mut rest) else { continue };
        file = rest;
        match (block.kind, block.headers.get(&TARGET_INSTANT)) {
            (COMMAND, Some(target)) => blocks.retain(|earlier| earlier.instant() != target),
            (COMMAND | CAPTURED_CHANGES, _) => {}
            // A compacted block repeats other blocks, which stay for as long as it does.
            _ if block.headers.contains_key(&COMPACTED_INSTANTS) => {}
            _ => blocks.push(block),
        }
    }
}

impl Block {
    fn parse(file: &mut Bytes) -> Parsed<Self> {
        let length = file.try_get_u64()?;
        let mut bytes = take(file, length)?;
        let whole = bytes.last_chunk().map(|it| u64::from_be_bytes(*it));
        if whole != Some(length + MAGIC.len() as u64) {
            return Err("its two lengths differ".into());
        }
        let _version = bytes.try_get_u32()?;
        let kind = bytes.try_get_u32()?;
        let mut headers = HashMap::new();
        for _ in 0..bytes.try_get_u32()? {
            headers.insert(bytes.try_get_u32()?, String::from_utf8(sized(&mut bytes)?.into())?);
        }
        let length = bytes.try_get_u64()?;
        Ok(Self { kind, headers, content: take(&mut bytes, length)? })
    }

    pub fn instant(&self) -> &str {
        self.headers.get(&INSTANT).map_or("", String::as_str)
    }

    /// Decodes only the columns that are wanted.
    pub fn content(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Content> {
        let unreadable = |why: Box<dyn std::error::Error>| {
            Error::invalid(why).at(format!("a log's block of the instant {}", self.instant()))
        };
        let batches = match self.kind {
            DELETES if !self.content.starts_with(&AVRO_DELETES.to_be_bytes()) => {
                return Err(unsupported("deletes in the logs of Hudi before 0.14"));
            }
            DELETES => return self.deletes().map(Content::Deletes).map_err(unreadable),
            AVRO => self.avro_rows(is_wanted).map(|rows| vec![rows]),
            PARQUET => self.parquet_rows(),
            other => return Err(unsupported(format!("log blocks of the kind {other}"))),
        };
        let is_partial = self.headers.get(&IS_PARTIAL).is_some_and(|it| it == "true");
        Ok(Content::Rows { batches: batches.map_err(unreadable)?, is_partial })
    }

    fn avro_rows(&self, is_wanted: &dyn Fn(&str) -> bool) -> Parsed<RecordBatch> {
        let (schema, fields) = avro::parse(self.headers.get(&SCHEMA).ok_or("it has no schema")?)?;
        let mut content = self.content.clone();
        let _version = content.try_get_u32()?;
        let count = content.try_get_u32()?;
        let mut records = Vec::new();
        for _ in 0..count {
            records.push(from_avro_datum(&schema, &mut sized(&mut content)?.reader(), None)?);
        }
        let records: Vec<_> = records.iter().map(Some).collect();
        let wanted = fields.iter().enumerate().filter(|(_, field)| is_wanted(field.name()));
        let column = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            avro::array(&avro::members(&records, index), field.data_type())
        };
        let columns = wanted.clone().map(column).collect::<Result<_, _>>()?;
        let fields: Fields = wanted.map(|(_, field)| field.clone()).collect();
        Ok(batch(arrow::datatypes::Schema::new(fields).into(), columns, records.len())?)
    }

    fn parquet_rows(&self) -> Parsed<Vec<RecordBatch>> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder =
            ParquetRecordBatchReaderBuilder::try_new_with_options(self.content.clone(), options)?;
        Ok(builder.build()?.collect::<Result<_, _>>()?)
    }

    /// The content is an Avro array of a key, a partition and a rank, each of which may be null.
    fn deletes(&self) -> Parsed<Vec<(String, Option<Rank>)>> {
        let mut content = self.content.slice(size_of::<u32>()..);
        let mut input = Datums(sized(&mut content)?);
        let mut deletes = Vec::new();
        loop {
            let count = input.long()?;
            if count == 0 {
                return Ok(deletes);
            } else if count < 0 {
                let _bytes = input.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let key = input.optional_text()?;
                let _partition = input.optional_text()?;
                deletes.push((key.ok_or("a delete has no key")?, input.rank()?));
            }
        }
    }
}

struct Datums(Bytes);

impl Datums {
    fn long(&mut self) -> Parsed<i64> {
        match from_avro_datum(&Schema::Long, &mut (&mut self.0).reader(), None)? {
            Value::Long(long) => Ok(long),
            _ => Err("it ends too soon".into()),
        }
    }

    fn bytes(&mut self) -> Parsed<Vec<u8>> {
        let length = self.long()?.try_into()?;
        Ok(take(&mut self.0, length)?.into())
    }

    fn optional_text(&mut self) -> Parsed<Option<String>> {
        Ok(if self.long()? == 0 { None } else { Some(String::from_utf8(self.bytes()?)?) })
    }

    /// The numbers are the branches of Hudi's union of wrapped values.
    fn rank(&mut self) -> Parsed<Option<Rank>> {
        Ok(Some(match self.long()? {
            0 => return Ok(None),
            1 => Rank::Whole(self.0.try_get_u8()?.into()),
            // The integer 0 stands for no rank.
            2 => return Ok(Some(self.long()?).filter(|it| *it != 0).map(Rank::Whole)),
            3 | 8 | 10 | 11 => Rank::Whole(self.long()?),
            4 => Rank::Fraction(self.0.try_get_f32_le()?.into()),
            5 => Rank::Fraction(self.0.try_get_f64_le()?),
            6 | 7 => Rank::Bytes(self.bytes()?),
            9 => {
                let unscaled = avro::unscaled(&self.bytes()?).ok_or("a decimal is empty")?;
                Rank::Fraction(unscaled as f64 / 10f64.powi(RANK_DECIMAL_SCALE))
            }
            other => return Err(format!("a delete's rank has the unknown type {other}").into()),
        }))
    }
}
