//! The two other ways to take a query's rows: a few at a time from a cursor, and by `COPY`.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::FORMAT_CODE_BINARY;
use reprise_engine::{ColumnType, Script, Value};
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use tokio::sync::Mutex;

use super::Session;
use super::commands::each_row;
use crate::postgres::copy::{BINARY_END, BINARY_START, CopyFormat, Kind};
use crate::postgres::values::Layout;
use crate::service::{Items, Table};
use crate::threads::blocking;

const CURSORS: usize = 16;

pub(super) struct Declared {
    columns: Vec<String>,
    types: Vec<ColumnType>,
    rows: Arc<Mutex<Items<Vec<Value>>>>,
    pub outlives_transaction: bool,
}

impl Session<'_> {
    async fn read_only_query(&mut self, query: &str, parameters: Vec<Value>) -> Result<Table> {
        let text = query.to_owned();
        if blocking(move || Ok(Script::parse(&text)?.writes())).await? {
            return Err(Error::invalid("a cursor and COPY take only a query"));
        }
        self.query(query, parameters).await
    }

    pub(super) async fn declare(
        &mut self,
        name: &str,
        query: &str,
        parameters: Vec<Value>,
        outlives_transaction: bool,
    ) -> Result<()> {
        if !outlives_transaction {
            self.open_transaction()?;
        }
        if self.cursors.contains_key(name) {
            return Err(Error::invalid(format!("the cursor {} exists", quote(name))));
        } else if self.cursors.len() >= CURSORS {
            return Err(Error::too_large(format!("a connection may have {CURSORS} cursors")));
        }
        let Table { columns, types, pages, .. } = self.read_only_query(query, parameters).await?;
        let rows = Arc::new(Mutex::new(each_row(pages)));
        self.cursors
            .insert(name.to_owned(), Declared { columns, types, rows, outlives_transaction });
        Ok(())
    }

    pub(super) fn cursor(&self, name: &str) -> Result<&Declared> {
        self.cursors
            .get(name)
            .ok_or_else(|| Error::invalid(format!("there is no cursor {}", quote(name))))
    }

    /// Returns the count of the rows.
    pub(super) async fn copy(
        &mut self,
        query: &str,
        parameters: Vec<Value>,
        format: &CopyFormat,
    ) -> Result<usize> {
        let Table { columns, types, pages, .. } = self.read_only_query(query, parameters).await?;
        let is_binary = format.kind == Kind::Binary;
        let code = if is_binary { FORMAT_CODE_BINARY } else { 0 };
        let layout = Layout::new(&columns, &types, &[code])?;
        let response =
            CopyOutResponse::new(code as i8, columns.len() as i16, vec![code; columns.len()]);
        self.socket.send(Backend::CopyOutResponse(response)).await?;
        if format.has_header {
            self.send_copied(format.line(columns.into_iter().map(Some))).await?;
        }
        // Some clients expect the binary format's start in one message with its first row.
        let mut start = BINARY_START;
        let mut rows = each_row(pages);
        let mut count = 0;
        while let Some(row) = rows.try_next().await? {
            let data = match is_binary {
                true => [
                    std::mem::take(&mut start),
                    &(row.len() as i16).to_be_bytes(),
                    &layout.cells(&row)?,
                ]
                .concat(),
                false => format.line(layout.texts(&row)),
            };
            self.send_copied(data).await?;
            count += 1;
        }
        if is_binary {
            self.send_copied([start, BINARY_END].concat()).await?;
        }
        self.socket.send(Backend::CopyDone(CopyDone::new())).await.map(|()| count)
    }

    async fn send_copied(&mut self, data: Vec<u8>) -> Result<()> {
        self.socket.send(Backend::CopyData(CopyData::new(Bytes::from(data)))).await
    }
}

impl Declared {
    /// The cursor moves only as the result is read. After a failure it keeps failing, since its end
    /// would pass for that of the rows.
    pub fn next_rows(&self, count: usize) -> Table {
        let next = |rows: Arc<Mutex<Items<Vec<Value>>>>| async move {
            let mut unread = rows.lock().await;
            let row = unread.try_next().await;
            if let Err(error) = &row {
                *unread = stream::repeat(Err(error.clone())).boxed();
            }
            drop(unread);
            Ok(row?.map(|row| (vec![row], rows)))
        };
        let pages = stream::try_unfold(self.rows.clone(), next).take(count).boxed();
        Table {
            columns: self.columns.clone(),
            types: self.types.clone(),
            notices: Vec::new(),
            pages,
        }
    }
}
