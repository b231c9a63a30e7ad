//! Imports a file in one commit.
//!
//! An import [opens](open) the file with what the store knows about its entity type, and sends it
//! through the [`pipeline`]. If events with its ids are committed meanwhile, it is overtaken and
//! starts again, so its [`input`] can be read more than once.

mod input;
mod open;
mod overlap;
mod pipeline;
mod preview;
mod spool;

use std::io::{Read, Write};

use reprise_connect::Mapping;
use reprise_model::{Error, ErrorKind, OnConflict, Result, Version};
use serde::{Deserialize, Serialize};

pub use self::input::Input;
use self::input::Rereadable;
pub use self::open::{any_concealer, check_mapping, compile};
use self::pipeline::Rejects;
pub use self::preview::Preview;
pub use self::spool::Spool;
use crate::Engine;

/// How to import a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The entity type of the file's events. Only files that need no mapping may do without.
    pub entity_type: Option<String>,
    /// If it names no entity id, the entity type's last mapping fills it in.
    pub mapping: Mapping,
    /// What a row does whose id is stored with other content.
    pub on_conflict: OnConflict,
    /// Reads and checks the whole file, and stores nothing.
    pub dry_run: bool,
}

/// What an import did, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Imported {
    /// New events and corrections.
    pub appended: u64,
    /// Rows that were stored before.
    pub duplicates: u64,
    /// Rows that were left out.
    pub rejected: u64,
    /// The store's version afterwards.
    pub version: Version,
    /// Things to know, such as a value that did not fit its field.
    pub warnings: Vec<String>,
    /// The entity types of the file's rows.
    #[serde(default)]
    pub entity_types: Vec<String>,
    /// What a dry run shows.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
}

impl Engine {
    pub fn import(
        &self,
        name: &str,
        input: impl Read + Send + 'static,
        options: &ImportOptions,
    ) -> Result<Imported> {
        self.import_file(name, Input::new(input), options, None)
    }

    pub fn import_with_rejects(
        &self,
        name: &str,
        input: impl Read + Send + 'static,
        options: &ImportOptions,
        rejects: &mut dyn Write,
    ) -> Result<Imported> {
        self.import_file(name, Input::new(input), options, Some(rejects))
    }

    pub(crate) fn import_file(
        &self,
        name: &str,
        input: Input,
        options: &ImportOptions,
        rejects: Option<&mut dyn Write>,
    ) -> Result<Imported> {
        let input = Rereadable::new(input, self.store.path());
        let mut rejects = rejects.map(Rejects::new);
        let attempt = |engine: &Self| {
            let input = input.start().ok_or_else(|| {
                Error::new(ErrorKind::Conflict, format!(
                    "{name}: nothing was imported, as events with its ids or fields came meanwhile and it could not be kept for a second reading. Import it again"
                ))
            })?;
            if let Some(rejects) = &mut rejects {
                rejects.start_again();
            }
            engine.try_import(name, input, options, rejects.as_mut())
        };
        let mut imported = self.retry_if_overtaken(attempt)?;
        if !options.dry_run {
            imported.warnings.extend(self.archive_and_refresh());
        }
        Ok(imported)
    }
}
