//! Decides what a row without an id means when an earlier file had the same row.
//!
//! Two exports of one table tell of the same sale, and two tills tell of two. The rows cannot show
//! which, so the user must say. Only the same file again, or a longer one that starts the same, is
//! beyond doubt. The store knows those by a fingerprint of each file that it has imported.

use std::collections::HashSet;
use std::str::FromStr;

use reprise_connect::RowTexts;
use reprise_model::batch::EventBatch;
use reprise_model::content::Fingerprint;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Position, Result};
use reprise_store::{Admitted, Snapshot};

/// The values of `--overlap`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Same,
    Distinct,
}

impl FromStr for Choice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "same" => Ok(Self::Same),
            "distinct" => Ok(Self::Distinct),
            _ => Err(Error::invalid(format!(
                "--overlap takes same or distinct, not {}",
                quote(text)
            ))),
        }
    }
}

pub struct Overlap {
    snapshot: Snapshot,
    earlier_files: HashSet<Fingerprint>,
    pub fingerprint: Fingerprint,
    /// The rows through this line are those of an earlier file.
    known_through: u64,
    duplicates: u64,
    /// This holds the line number and the text of the last duplicate.
    last_duplicate: (u64, Option<String>),
    highest_original: Position,
    /// Whether the original of any duplicate came from a file that has a fingerprint.
    meets_known_file: bool,
    first_new_line: Option<u64>,
}

impl Overlap {
    pub fn new(snapshot: Snapshot) -> Self {
        let files = snapshot.catalog().imported_files.iter();
        let files = files.filter(|file| !snapshot.catalog().is_undone(file.version));
        Self {
            earlier_files: files.map(|file| file.fingerprint).collect(),
            snapshot,
            fingerprint: Fingerprint::default(),
            known_through: 0,
            duplicates: 0,
            last_duplicate: (0, None),
            highest_original: Position(0),
            meets_known_file: false,
            first_new_line: None,
        }
    }

    /// Takes the file's rows, in the file's order.
    pub fn see(&mut self, batch: &EventBatch) {
        let lengths: HashSet<u64> = self.lengths_within(batch.len());
        for row in batch.rows().filter(|row| row.has_derived_id()) {
            self.fingerprint.add(row.id_key());
            if !lengths.is_empty()
                && lengths.contains(&self.fingerprint.rows)
                && self.earlier_files.contains(&self.fingerprint)
            {
                self.known_through = row.line();
            }
        }
    }

    /// Returns the lengths of the earlier files that may end within the next `rows`.
    fn lengths_within(&self, rows: usize) -> HashSet<u64> {
        let next = self.fingerprint.rows..=self.fingerprint.rows + rows as u64;
        self.earlier_files.iter().map(|file| file.rows).filter(|it| next.contains(it)).collect()
    }

    /// Takes what the store made of some rows, in any order.
    pub fn note(&mut self, admitted: &Admitted, texts: &RowTexts) {
        let files = &self.snapshot.catalog().imported_files;
        for (_, original) in &admitted.overlaps {
            let holder = files.get(files.partition_point(|file| file.last < *original));
            self.meets_known_file |= holder.is_some_and(|file| file.after < *original);
            self.highest_original = self.highest_original.max(*original);
        }
        self.duplicates += admitted.overlaps.len() as u64;
        let last = admitted.overlaps.iter().map(|(line, _)| *line).max();
        if let Some(line) = last.filter(|line| *line > self.last_duplicate.0) {
            self.last_duplicate = (line, texts.get(line));
        }
        self.first_new_line = self.first_new_line.into_iter().chain(admitted.first_new_line).min();
    }

    /// Returns the line through which the file repeats an earlier one.
    pub fn repeats_through(&self) -> Result<u64> {
        let (last, _) = self.last_duplicate;
        if last <= self.known_through || self.meets_known_file {
            return Ok(self.known_through);
        }
        // The first release kept no fingerprints, so its files are known by their events alone.
        let is_repeat = match self.first_new_line {
            None => true,
            Some(first_new) => {
                let commit = self.snapshot.version_holding(self.highest_original)?;
                last < first_new
                    && commit.last_position == self.highest_original
                    && commit.events as u64 <= self.duplicates
            }
        };
        Ok(if is_repeat { last } else { self.known_through })
    }

    /// Fails if the file has duplicates that may be events of their own.
    pub fn check(&self, name: &str, unit: &str) -> Result<()> {
        let (line, text) = &self.last_duplicate;
        if *line <= self.repeats_through()? {
            return Ok(());
        }
        let row = text.as_deref().map(|text| format!(", {}", quote(text))).unwrap_or_default();
        let message = format!(
            "{name}, {unit} {line}: an earlier file had the same row{row}, and the rows have no id to tell whether it is the same event. \
             If it is, as in two exports of one table, give --overlap same. \
             If it is not, as in the files of two tills, give --overlap distinct. The entity type remembers the choice"
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }
}
