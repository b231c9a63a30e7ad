//! This crate is internal to Reprise. Use `reprise-db` instead.
//!
//! It reads the Iceberg, Delta Lake and Hudi tables that other systems write, at any of their
//! versions. Each format names the features that it can read, and refuses all others.

mod conform;
mod data_file;
mod deletion_vector;
mod delta;
mod hudi;
mod iceberg;
mod table;

use std::fmt::Display;

use reprise_model::external::{ExternalTable, TableFormat};
use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, ErrorKind, Result, Zone};
use reprise_remote::{Location, Objects};

pub use self::table::Table;

#[derive(Default)]
pub struct Bounds {
    /// The version to read. The default is the newest.
    pub as_of: Option<AsOf>,
    /// With a time or a version here, only the rows that were written since then are read.
    pub changes_after: Option<String>,
}

pub enum AsOf {
    /// A version, as the table's format spells it.
    Version(String),
    Time(BusinessTime),
}

/// Reads the metadata of a version. The table's times come in `zone`.
pub async fn open(table: &ExternalTable, bounds: &Bounds, zone: &Zone) -> Result<Table> {
    let opening = async {
        let location: Location = table.location.parse()?;
        match table.format {
            TableFormat::Hudi => {
                hudi::open(location.try_into()?, bounds, zone, table.timeline_zone.as_ref()).await
            }
            _ if bounds.changes_after.is_some() => {
                Err(Error::invalid("FOR CHANGES AFTER is for Hudi tables"))
            }
            TableFormat::Delta => {
                delta::open(location.try_into()?, bounds.as_of.as_ref(), zone).await
            }
            TableFormat::Iceberg => iceberg::open(location, bounds.as_of.as_ref(), zone).await,
        }
    };
    let place = format!("the table {}", quote(&table.name));
    opening.await.map(|table| table.finish(&place, zone)).map_err(|error| error.at(&place))
}

fn unsupported(feature: impl Display) -> Error {
    Error::invalid(format!("it uses {feature}, which Reprise cannot read"))
}

fn damaged(objects: &Objects, name: &str, cause: impl Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("{}/{name} cannot be read: {cause}", objects.location()))
}

fn nothing_by(time: BusinessTime, zone: &Zone) -> Error {
    Error::not_found(format!("it keeps no version from as early as {}", zone.format(time)))
}

/// Returns a file's name within the table's folder, and refuses a file outside it. A table's
/// metadata could name any file, and a server's client may have been allowed only that folder.
fn name_within(url: &str, folder: &Location) -> Result<String> {
    let name = url.parse::<Location>()?.within(folder);
    name.ok_or_else(|| unsupported(format!("a file outside its folder, {}", quote(url))))
}
