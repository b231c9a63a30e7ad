//! This module reads the messages of `pgoutput`, in version 1 of its protocol.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Buf;
use postgres_protocol::message::frontend::CopyData;
use reprise_model::declared_type::DeclaredType;
use reprise_model::replica::SourceTable;
use reprise_model::{Error, Result};
use tokio_postgres::types::PgLsn;

use super::session::{SILENCE_TIMEOUT, Session, broken};
use super::values;
use crate::replication::Item;
use crate::replication::image::{Cell, Layout};
use crate::replication::log::{Decoder, Mark};

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH: i64 = 946_684_800_000_000;
const STATUS_EVERY: Duration = Duration::from_secs(5);

pub struct Wal {
    session: Session,
    tables: Vec<SourceTable>,
    /// This maps each domain to its base type.
    domains: HashMap<u32, u32>,
    relations: HashMap<u32, Relation>,
    items: VecDeque<Item>,
    position: u64,
    released: u64,
    until: Option<u64>,
    is_in_transaction: bool,
    last_status: Instant,
    silent_since: Option<Instant>,
}

/// A relation is a followed table, as it was at this point of the log.
struct Relation {
    table: usize,
    layout: Layout,
    types: Vec<Option<DeclaredType>>,
}

impl Wal {
    /// The session has started to replicate at `from`.
    pub fn new(
        session: Session,
        (from, until): (u64, Option<u64>),
        tables: &[SourceTable],
        domains: HashMap<u32, u32>,
    ) -> Result<Self> {
        let mut log = Self {
            session,
            tables: tables.to_vec(),
            domains,
            relations: HashMap::new(),
            items: VecDeque::new(),
            position: from,
            released: from,
            until,
            is_in_transaction: false,
            last_status: Instant::now(),
            silent_since: None,
        };
        log.send_status()?;
        Ok(log)
    }

    /// Tells the server how far the store is, and asks how far its log is.
    fn send_status(&mut self) -> Result<()> {
        self.last_status = Instant::now();
        let places = [self.released, self.released, self.released, 0].map(u64::to_be_bytes);
        let status = [b"r", places.as_flattened(), &[1]].concat();
        self.session.send(|out| CopyData::new(&status[..]).map(|data| data.write(out)))
    }

    fn pass(&mut self, position: u64) {
        self.position = self.position.max(position.min(self.until.unwrap_or(u64::MAX)));
        self.items.push_back(Item::Boundary);
    }

    fn read(&mut self, mut data: MessageBytes<'_>) -> Result<()> {
        if data.byte()? == b'k' {
            let sent = data.long()?;
            let _time = data.long()?;
            let wants_status = data.byte()? == 1;
            if !self.is_in_transaction {
                self.pass(sent);
            }
            return if wants_status { self.send_status() } else { Ok(()) };
        }
        // The places and the time of sending say nothing of the commits' order.
        data.take(24)?;
        match data.byte()? {
            b'B' => self.begin(data.long()?, data.long()? as i64 + EPOCH),
            b'C' => {
                data.take(9)?;
                self.is_in_transaction = false;
                self.pass(data.long()?);
            }
            b'R' => self.describe(data)?,
            kind @ (b'I' | b'U' | b'D') => self.change(kind, data)?,
            b'T' => {
                let count = data.int()?;
                let _options = data.byte()?;
                for _ in 0..count {
                    if let Some(relation) = self.relations.get(&data.int()?) {
                        self.items.push_back(Item::Truncate { table: relation.table });
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, commit: u64, time: i64) {
        if self.until.is_some_and(|until| commit >= until) {
            return self.pass(commit);
        }
        self.is_in_transaction = true;
        let id = PgLsn::from(commit).to_string();
        self.items.push_back(Item::Begin { id, time, is_beyond_snapshot: false });
    }

    fn describe(&mut self, mut data: MessageBytes<'_>) -> Result<()> {
        let oid = data.int()?;
        let schema = data.name()?;
        let name = data.name()?;
        self.relations.remove(&oid);
        let is_it = |table: &SourceTable| table.name.schema == schema && table.name.name == name;
        let Some(table) = self.tables.iter().position(is_it) else { return Ok(()) };
        let sends_whole_rows = data.byte()? == b'f';
        let mut names = Vec::new();
        let mut types = Vec::new();
        let mut is_identity = Vec::new();
        for _ in 0..data.short()? {
            is_identity.push(data.byte()? == 1);
            names.push(data.name()?.to_owned());
            let own_type = data.int()?;
            let base_type = self.domains.get(&own_type).copied().unwrap_or(own_type);
            types.push(values::declared(base_type, data.int()? as i32));
        }
        let known = &self.tables[table];
        let identifies_rows = |layout: &Layout| {
            sends_whole_rows
                || (!known.key.is_empty() && layout.key.iter().all(|it| is_identity[*it]))
        };
        let layout = Layout::new(names.clone(), &known.key).filter(identifies_rows);
        if layout.is_none() || names != known.column_names() {
            self.items.push_back(Item::Doubt { table });
        }
        self.items.push_back(Item::Columns { table, names });
        if let Some(layout) = layout {
            self.relations.insert(oid, Relation { table, layout, types });
        }
        Ok(())
    }

    fn change(&mut self, kind: u8, mut data: MessageBytes<'_>) -> Result<()> {
        let Some(relation) = self.relations.get(&data.int()?) else { return Ok(()) };
        let part = data.byte()?;
        let mut old = None;
        if part != b'N' {
            old = Some(
                relation.cells(&mut data, if part == b'K' { Cell::Absent } else { Cell::Null })?,
            );
        }
        let mut new = None;
        if kind != b'D' {
            if old.is_some() {
                // The new row has a marker of its own after the old one.
                data.take(1)?;
            }
            let mut cells = relation.cells(&mut data, Cell::Null)?;
            for (cell, before) in cells.iter_mut().zip(old.iter().flatten()) {
                if matches!((&*cell, before), (Cell::Unchanged, Cell::Text(_) | Cell::Plain(_))) {
                    cell.clone_from(before);
                }
            }
            // Such an update is known from an insert by its old row.
            if kind == b'U' && old.is_none() {
                let mut key = vec![Cell::Absent; cells.len()];
                for index in &relation.layout.key {
                    key[*index] = cells[*index].clone();
                }
                old = Some(key);
            }
            new = Some(cells);
        }
        let [old, new] = [old, new].map(|cells| cells.map(|it| relation.layout.image(&it)));
        self.items.push_back(Item::Change { table: relation.table, old, new });
        Ok(())
    }
}

impl Relation {
    fn cells<'a>(&self, data: &mut MessageBytes<'a>, null: Cell<'a>) -> Result<Vec<Cell<'a>>> {
        if usize::from(data.short()?) != self.types.len() {
            return Err(malformed("a row has other columns than its table"));
        }
        let cell = |declared: &Option<DeclaredType>| {
            Ok(match data.byte()? {
                b'n' => null.clone(),
                b'u' => Cell::Unchanged,
                _ => {
                    let length = data.int()? as usize;
                    values::cell(declared.as_ref(), data.text(length)?)
                }
            })
        };
        self.types.iter().map(cell).collect()
    }
}

impl Decoder for Wal {
    fn next(&mut self) -> Result<Item> {
        loop {
            if let Some(item) = self.items.pop_front() {
                return Ok(item);
            } else if self.until.is_some_and(|until| self.position >= until) {
                return Ok(Item::End);
            } else if self.last_status.elapsed() > STATUS_EVERY {
                self.send_status()?;
            }
            let Some(frame) = self.session.poll()? else {
                if self.silent_since.get_or_insert_with(Instant::now).elapsed() > SILENCE_TIMEOUT {
                    return Err(broken("the server is silent"));
                }
                return Ok(if self.is_in_transaction { Item::Waiting } else { Item::Boundary });
            };
            self.silent_since = None;
            match frame.tag {
                b'd' => self.read(MessageBytes(&frame.body))?,
                b'c' | b'C' => return Err(broken("the server is shutting down")),
                _ => {}
            }
        }
    }

    /// The log never shows a changed definition at once, so any progress may hide one.
    fn mark(&self) -> Mark {
        let position = PgLsn::from(self.position).to_string();
        Mark { position, bytes: self.position, catalog_epoch: self.position }
    }

    fn release(&mut self, mark: &Mark) -> Result<()> {
        self.released = mark.bytes;
        self.send_status()
    }
}

/// This holds the unread rest of a message.
struct MessageBytes<'a>(&'a [u8]);

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("a message of the log cannot be read: {cause}"))
}

impl<'a> MessageBytes<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| malformed("it ends early"))
    }

    fn byte(&mut self) -> Result<u8> {
        self.0.try_get_u8().map_err(malformed)
    }

    fn short(&mut self) -> Result<u16> {
        self.0.try_get_u16().map_err(malformed)
    }

    fn int(&mut self) -> Result<u32> {
        self.0.try_get_u32().map_err(malformed)
    }

    fn long(&mut self) -> Result<u64> {
        self.0.try_get_u64().map_err(malformed)
    }

    fn text(&mut self, length: usize) -> Result<&'a str> {
        std::str::from_utf8(self.take(length)?).map_err(malformed)
    }

    fn name(&mut self) -> Result<&'a str> {
        let name = self.text(self.0.iter().take_while(|byte| **byte != 0).count())?;
        let _terminator = self.byte()?;
        Ok(name)
    }
}
