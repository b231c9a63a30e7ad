//! Creates and drops external tables, which let SQL read files that lie outside the store.
//!
//! The catalog holds only the definition. The files are opened once before it is stored, so that a
//! wrong location fails at once.

use reprise_model::external::ExternalTable;
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result, Version};
use reprise_query::IfExists;
use reprise_store::Catalog;

use crate::Engine;

/// Whether the definition is to be stored.
fn is_wanted(catalog: &Catalog, table: &ExternalTable, if_exists: IfExists) -> Result<bool> {
    let name = table.name.to_lowercase();
    let is_ours = name == "events"
        || catalog.any_view(&name).is_some()
        || catalog.tables.keys().any(|entity_type| entity_type.to_lowercase() == name);
    let fault = match (catalog.external_tables.contains_key(&name), if_exists) {
        (true, IfExists::Fail) => "exists. Change it with CREATE OR REPLACE EXTERNAL TABLE",
        (true, _) => return Ok(if_exists == IfExists::Replace),
        _ if is_ours => "is the name of a table or a view. Choose another",
        _ => return Ok(true),
    };
    Err(Error::invalid(format!("{} {fault}", quote(&table.name))))
}

impl Engine {
    pub(crate) fn create_external_table(
        &self,
        mut table: ExternalTable,
        if_exists: IfExists,
    ) -> Result<Version> {
        if !is_wanted(self.store.snapshot()?.catalog(), &table, if_exists)? {
            return self.version();
        }
        table.location = self.allowed_location(&table.location)?.into();
        let tried = table.clone();
        let zone = self.timezone()?;
        self.tasks.run_within(&mut self.budget(), async move {
            reprise_external::open(&tried, &Default::default(), &zone).await
        })?;
        self.write(|writer| match is_wanted(writer.catalog(), &table, if_exists)? {
            true => writer.define_external_table(table),
            false => Ok(writer.catalog().version),
        })
    }

    pub(crate) fn drop_external_table(&self, name: &str, may_be_missing: bool) -> Result<Version> {
        self.write(|writer| {
            let known = &writer.catalog().external_tables;
            if known.contains_key(&name.to_lowercase()) {
                return writer.drop_external_table(name);
            }
            if may_be_missing {
                return Ok(writer.catalog().version);
            }
            let others =
                names::alternatives(name, "external tables", known.keys().map(String::as_str));
            let missing = format!("there is no external table {}. {others}", quote(name));
            Err(Error::not_found(missing))
        })
    }
}
