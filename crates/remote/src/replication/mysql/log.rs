//! This module turns the events of the binlog into transactions of changed rows.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use futures::stream::ReadyChunks;
use futures::{FutureExt, StreamExt};
use mysql_async::binlog::events::{Event, EventData, GtidEvent, RowsEventData, TableMapEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest};
use mysql_common::io::ParseBuf;
use reprise_model::replica::SourceTable;
use reprise_model::{Error, Result};
use tokio::runtime::Runtime;

use super::gtids::Gtids;
use super::rows::{RowReader, malformed};
use super::{connect, offset, statements};
use crate::Address;
use crate::connection::{CHUNK_ROWS, CONNECT_TIMEOUT, of_mysql, within};
use crate::replication::log::{Decoder, Mark};
use crate::replication::{Bound, Item, number};

const FILE_BYTES: u64 = 1 << 30;
const POLL: Duration = Duration::from_millis(20);
/// The server sends a heartbeat every second.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Binlog {
    events: ReadyChunks<BinlogStream>,
    runtime: Runtime,
    arrived: VecDeque<mysql_async::Result<Event>>,
    items: VecDeque<Item>,
    tables: Vec<SourceTable>,
    charsets: HashMap<u16, String>,
    /// Each table's last description is kept by the binlog's number for that table.
    maps: HashMap<u64, Mapped>,
    database: String,
    /// These tables of the database have had changes, and are not followed.
    unfollowed_tables: HashSet<String>,
    /// The open XA transactions with these ids are known to change no followed table.
    harmless: HashSet<String>,
    position: Gtids,
    /// The log ends at a bound with these visible transactions and this offset.
    until: Option<(Gtids, u64)>,
    file: String,
    offset: u64,
    /// So many files have had transactions, and this is the last of them.
    files: u64,
    counted_file: String,
    transaction: Option<Transaction>,
    silent_since: Option<Instant>,
}

struct Mapped {
    /// A repeated description is known by the bytes of its event.
    bytes: Vec<u8>,
    table: usize,
    reader: Option<RowReader>,
}

struct Transaction {
    source: String,
    number: u64,
    kind: Kind,
}

#[derive(PartialEq, Eq)]
enum Kind {
    /// The transaction ends with its first statement.
    Single,
    Open,
    /// The XA transaction with this id may be rolled back later, so its rows are not taken.
    Prepared(String),
}

impl Binlog {
    pub fn open(
        address: &Address,
        replica_id: u32,
        from: &str,
        until: Option<&Bound>,
        tables: &[SourceTable],
    ) -> Result<Self> {
        let mut connection = connect(address)?;
        let charsets = connection
            .texts("SELECT id, character_set_name FROM information_schema.collations", &[])?;
        let charsets = charsets.into_iter().map(|[id, name]| Ok((number(&id)?, name)));
        connection.run(
            "SET @source_heartbeat_period = 1000000000, @master_heartbeat_period = 1000000000",
            &[],
        )?;
        let position: Gtids = from.parse()?;
        let mut request =
            BinlogStreamRequest::new(replica_id).with_gtid().with_gtid_set(position.to_sids()?);
        if until.is_some() {
            request = request.with_non_blocking();
        }
        let (client, runtime) = connection.into_mysql()?;
        let opening = client.get_binlog_stream(request).map(|opened| opened.map_err(of_mysql));
        Ok(Self {
            events: within(&runtime, CONNECT_TIMEOUT, opening)?.ready_chunks(CHUNK_ROWS),
            runtime,
            arrived: VecDeque::new(),
            items: VecDeque::new(),
            tables: tables.to_vec(),
            charsets: charsets.collect::<Result<_>>()?,
            maps: HashMap::new(),
            database: address.database()?.0.to_owned(),
            unfollowed_tables: HashSet::new(),
            harmless: HashSet::new(),
            position,
            until: until.map(|it| it.visible.parse().map(|set| (set, it.end))).transpose()?,
            file: String::new(),
            offset: 0,
            files: 0,
            counted_file: String::new(),
            transaction: None,
            silent_since: None,
        })
    }

    fn read(&mut self, event: &Event) -> Result<()> {
        match event.read_data().map_err(malformed)? {
            Some(EventData::RotateEvent(rotation)) => {
                self.file = rotation.name().into_owned();
                return Ok(());
            }
            Some(EventData::GtidEvent(gtid)) => self.begin(&gtid),
            Some(EventData::TableMapEvent(map)) => self.describe(map, event.data())?,
            Some(EventData::RowsEvent(rows)) => self.change(&rows)?,
            Some(EventData::QueryEvent(query)) => self.statement(&query.query(), &query.schema()),
            Some(EventData::XidEvent(_)) => self.commit(),
            Some(EventData::XaPrepareLogEvent(flags)) => {
                // The first byte says that it commits in one phase.
                if let Some(id) = self.prepared().filter(|_| flags.first() == Some(&1)) {
                    self.commit_prepared(&id);
                }
                self.commit();
            }
            Some(EventData::IncidentEvent(_) | EventData::ExecuteLoadQueryEvent(_)) => {
                self.doubt_all()
            }
            Some(EventData::AnonymousGtidEvent(_)) => {
                return Err(crate::replication::lost(
                    "the binlog has transactions from while gtid_mode was off",
                ));
            }
            _ => {}
        }
        if self.until.is_some() && !self.file.is_empty() {
            self.offset = self.offset.max(offset(&self.file, event.header().log_pos().into())?);
        }
        Ok(())
    }

    fn begin(&mut self, gtid: &GtidEvent) {
        let server = uuid::Uuid::from_bytes(gtid.sid());
        let source = gtid.tag().map_or_else(|| server.to_string(), |tag| format!("{server}:{tag}"));
        let number = gtid.gno();
        self.items.push_back(Item::Begin {
            id: format!("{source}:{number}"),
            time: gtid.immediate_commit_timestamp() as i64,
            is_beyond_snapshot: self
                .until
                .as_ref()
                .is_some_and(|(visible, _)| !visible.contains(&source, number)),
        });
        self.transaction = Some(Transaction { source, number, kind: Kind::Single });
    }

    fn commit(&mut self) {
        if let Some(Transaction { source, number, .. }) = self.transaction.take() {
            self.position.add(source, (number, number));
            if self.counted_file != self.file {
                self.counted_file.clone_from(&self.file);
                self.files += 1;
            }
            self.items.push_back(Item::Boundary);
        }
    }

    fn prepared(&self) -> Option<String> {
        let Kind::Prepared(id) = &self.transaction.as_ref()?.kind else { return None };
        Some(id.clone())
    }

    fn commit_prepared(&mut self, id: &str) {
        if !self.harmless.remove(id) {
            self.doubt_all();
        }
    }

    fn doubt_all(&mut self) {
        self.items.extend((0..self.tables.len()).map(|table| Item::Doubt { table }));
    }

    fn statement(&mut self, text: &str, database: &str) {
        let Some(transaction) = &mut self.transaction else { return };
        if text == "BEGIN" {
            transaction.kind = Kind::Open;
            return;
        } else if let Some(id) = text.strip_prefix("XA START ") {
            transaction.kind = Kind::Prepared(id.to_owned());
            self.harmless.insert(id.to_owned());
        } else if let Some(id) = text.strip_prefix("XA ROLLBACK ") {
            self.harmless.remove(id);
        } else if let Some(id) = text.strip_prefix("XA COMMIT ") {
            self.commit_prepared(id);
            return self.commit();
        } else if text.ends_with("START TRANSACTION") {
            // The rows of `CREATE TABLE … SELECT` follow.
            transaction.kind = Kind::Open;
        }
        self.items.extend(statements::effects(text, database, &self.tables));
        if transaction.kind == Kind::Single || text == "COMMIT" || text == "ROLLBACK" {
            self.commit();
        }
    }

    fn describe(&mut self, map: TableMapEvent<'_>, bytes: &[u8]) -> Result<()> {
        let id = map.table_id();
        if self.maps.get(&id).is_some_and(|known| known.bytes == bytes) {
            return Ok(());
        }
        self.maps.remove(&id);
        let is_it = |it: &SourceTable| {
            it.name.database == map.database_name() && it.name.name == map.table_name()
        };
        let Some(table) = self.tables.iter().position(is_it) else {
            if map.database_name() == self.database {
                self.unfollowed_tables.insert(map.table_name().into_owned());
            }
            return Ok(());
        };
        let reader =
            RowReader::new(&map, &self.tables[table].key, &self.charsets).map_err(malformed)?;
        if let Some(reader) = &reader {
            self.items.push_back(Item::Columns { table, names: reader.layout.names.clone() });
        }
        // A table gets a new number whenever the server opens it again.
        self.maps.retain(|_, known| known.table != table);
        self.maps.insert(id, Mapped { bytes: bytes.to_vec(), table, reader });
        Ok(())
    }

    fn change(&mut self, rows: &RowsEventData<'_>) -> Result<()> {
        let Some(mapped) = self.maps.get(&rows.table_id()) else { return Ok(()) };
        if let Some(id) = self.prepared() {
            self.harmless.remove(&id);
            return Ok(());
        }
        let table = mapped.table;
        let parts = [rows.columns_before_image(), rows.columns_after_image()];
        let is_whole = parts.iter().flatten().all(|columns| columns.all())
            && !matches!(rows, RowsEventData::PartialUpdateRowsEvent(_));
        let Some(reader) = mapped.reader.as_ref().filter(|_| is_whole) else {
            self.items.push_back(Item::Doubt { table });
            return Ok(());
        };
        let mut data = ParseBuf(rows.rows_data());
        while !data.is_empty() {
            let [has_old, has_new] = parts.map(|part| part.is_some());
            let old = has_old.then(|| reader.image(&mut data, has_new)).transpose()?;
            let new = has_new.then(|| reader.image(&mut data, false)).transpose()?;
            self.items.push_back(Item::Change { table, old, new });
        }
        Ok(())
    }
}

impl Decoder for Binlog {
    fn next(&mut self) -> Result<Item> {
        loop {
            let is_between = self.transaction.is_none();
            if let Some(item) = self.items.pop_front() {
                return Ok(item);
            } else if is_between && self.until.as_ref().is_some_and(|(_, end)| self.offset >= *end)
            {
                return Ok(Item::End);
            } else if let Some(event) = self.arrived.pop_front() {
                self.read(&event.map_err(of_mysql)?)?;
                continue;
            }
            let polled = async { tokio::time::timeout(POLL, self.events.next()).await };
            let polled = self.runtime.block_on(polled);
            match polled {
                Ok(Some(events)) => {
                    self.arrived = events.into();
                    self.silent_since = None;
                }
                Ok(None) if is_between && self.until.is_some() => return Ok(Item::End),
                Err(_)
                    if self.silent_since.get_or_insert_with(Instant::now).elapsed()
                        < SILENCE_TIMEOUT =>
                {
                    return Ok(if is_between { Item::Boundary } else { Item::Waiting });
                }
                _ => return Err(Error::unavailable("the server has stopped sending its binlog")),
            }
        }
    }

    /// The server purges whole files. If the store lacked one transaction of such a file, even of another
    /// database, its position would be lost. So a file counts in full from its first transaction on.
    fn mark(&self) -> Mark {
        let bytes = self.files * FILE_BYTES;
        let catalog_epoch = self.unfollowed_tables.len() as u64;
        Mark { position: self.position.to_string(), bytes, catalog_epoch }
    }

    /// The server expires its binlog by age, whoever reads it.
    fn release(&mut self, _: &Mark) -> Result<()> {
        Ok(())
    }
}
