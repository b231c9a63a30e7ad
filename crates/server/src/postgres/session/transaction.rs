//! Each statement is its own commit, so a transaction only decides what its queries see: with
//! `REPEATABLE READ`, the version at its start. A rollback warns of what it cannot undo.

use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::Session;
use crate::postgres::settings::Modes;

const SAVEPOINTS: usize = 1000;

#[derive(Default)]
pub(super) struct Transaction {
    modes: Modes,
    pub writes: usize,
    /// Each has the count of the writes before it.
    savepoints: Vec<(String, usize)>,
}

impl Session<'_> {
    pub(super) fn modes(&self) -> Modes {
        self.transaction.as_ref().map_or(self.settings.default_modes, |it| it.modes)
    }

    pub(super) fn begin(&mut self, modes: Modes) -> Result<()> {
        if self.transaction.is_some() {
            return Ok(());
        }
        self.transaction = Some(Transaction::default());
        self.set_modes(modes.or(self.settings.default_modes))
    }

    pub(super) fn set_modes(&mut self, modes: Modes) -> Result<()> {
        let transaction = self.open_transaction()?;
        transaction.modes = modes.or(transaction.modes);
        if transaction.modes.is_repeatable != Some(true) {
            self.options.known_at = None;
        } else if self.options.known_at.is_none() {
            self.options.known_at = Some(self.line()?.version()?.to_string());
        }
        Ok(())
    }

    /// Returns whether the transaction has written.
    pub(super) fn end_transaction(&mut self) -> bool {
        self.options.known_at = None;
        self.cursors.retain(|_, cursor| cursor.outlives_transaction);
        self.transaction.take().is_some_and(|transaction| transaction.writes > 0)
    }

    pub(super) fn open_transaction(&mut self) -> Result<&mut Transaction> {
        self.transaction
            .as_mut()
            .ok_or_else(|| Error::invalid("that needs a transaction. Start one with BEGIN"))
    }

    pub(super) async fn warn_of_writes(&mut self, has_written: bool) -> Result<()> {
        if has_written {
            self.notice("WARNING", "each statement is its own commit, so nothing was rolled back")
                .await?;
        }
        Ok(())
    }
}

impl Transaction {
    pub fn save(&mut self, name: &str) -> Result<()> {
        if self.savepoints.len() >= SAVEPOINTS || name.len() > reprise_model::limits::NAME_BYTES {
            return Err(Error::too_large(format!(
                "a transaction may have {SAVEPOINTS} savepoints, with short names"
            )));
        }
        self.savepoints.push((name.to_owned(), self.writes));
        Ok(())
    }

    /// Forgets a savepoint and all later ones. Returns whether anything has been written since.
    pub fn release(&mut self, name: &str) -> Result<bool> {
        let place = self.savepoints.iter().rposition(|(known, _)| known == name);
        let place = place
            .ok_or_else(|| Error::invalid(format!("there is no savepoint {}", quote(name))))?;
        Ok(self.savepoints.split_off(place)[0].1 < self.writes)
    }
}
