//! A shared store keeps its checkpoints in the shared archive. Each is whole, and is named by the
//! place where its log goes on.

use reprise_model::{Error, ErrorKind, Result};

use super::Sharing;
use super::bucket_log::{numbered, numbers, remove_below};
use crate::checkpoint;
use crate::state::State;

const FOLDER: &str = "checkpoints";
/// Each further try means that a writer has replaced the checkpoint meanwhile.
const TRIES: usize = 100;

impl Sharing {
    pub(super) fn has_checkpoint(&self) -> Result<bool> {
        Ok(!numbers(&*self.archive, FOLDER)?.is_empty())
    }

    /// Of servers that make the same checkpoint at once, the first wins.
    pub(super) fn add_checkpoint(&self, place: u64, state: &State) -> Result<()> {
        self.archive.create(&numbered(FOLDER, place), &checkpoint::encode(state)?).map(drop)
    }

    /// Removes what the checkpoint at a place has made needless.
    pub(super) fn trim(&self, place: u64) -> Result<()> {
        self.log.trim(place)?;
        remove_below(&*self.archive, FOLDER, place)
    }

    pub(super) fn newest_checkpoint(&self) -> Result<(u64, State)> {
        for _ in 0..TRIES {
            let Some(place) = numbers(&*self.archive, FOLDER)?.pop() else { continue };
            let name = numbered(FOLDER, place);
            let Some(bytes) = self.archive.fetch(&name)? else { continue };
            let state = checkpoint::decode(&bytes).map_err(|cause| self.damaged(&name, cause))?;
            return Ok((place, state));
        }
        Err(self.damaged(FOLDER, "there is none. If `reprise share` was cut short, run it again"))
    }

    pub(super) fn damaged(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Corrupt, format!("{}/{name} is damaged: {cause}", self.archive_url))
    }
}
