//! A checkpoint stores the catalog, so that the log can drop its older entries.
//!
//! A checkpoint is named by the last entry that it holds. It is either the whole catalog, or only
//! the changes since an earlier checkpoint. So a store with many tables or dead letters does not
//! write them all again at each flush. Once the changes outweigh the catalog, a whole one follows.
//!
//! A reader pins the current checkpoint with a shared lock. That needs no write access, and ends by
//! itself if the reader dies. No file that was replaced after a pinned checkpoint is removed.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::Result;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::disk::{Access, Lock};
use crate::folder::{self, Folder};
use crate::log::change::{Change, Delta, Flush};
use crate::log::entry::{Entry, frames};
use crate::log::link::Link;
use crate::log::local::{self, FOLDER};
use crate::log::mark::{self, Mark};
use crate::state::State;

/// A catalog as small as this is always written whole.
const SMALL_BYTES: u64 = 16 << 10;
/// A reader opens each checkpoint back to the last whole one, so a chain is kept this short.
const LONGEST_CHAIN: usize = 32;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Checkpoint<C, D> {
    Whole {
        catalog: C,
        /// Only a copy of a store has a memtable here, as frames in base64.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        memtable: String,
    },
    Changes {
        base: u64,
        /// The head has the few values that every commit changes, and empty contents.
        head: C,
        entries: D,
    },
}

pub fn name(sequence: u64) -> String {
    format!("{FOLDER}/{sequence:010}.checkpoint")
}

pub fn load(folder: &Folder, sequence: u64) -> Result<State> {
    let file = folder.open(&name(sequence), Access::Read)?;
    match file.unseal::<Checkpoint<Catalog, Vec<Delta>>>()? {
        Checkpoint::Whole { catalog, memtable } => {
            with_memtable(catalog, &memtable).map_err(|cause| file.damaged(cause))
        }
        Checkpoint::Changes { base, .. } if base >= sequence => {
            Err(file.damaged("it builds on a later checkpoint"))
        }
        Checkpoint::Changes { base, head, entries } => {
            let mut catalog = load(folder, base)?.catalog;
            for (link, commit, changes) in entries {
                catalog.apply(link, commit.as_ref(), &changes);
            }
            let catalog = Catalog { contents: catalog.contents, ..head };
            Ok(State { catalog, ..State::default() })
        }
    }
}

/// Lists a checkpoint and those that it builds on, each with its size. The last is a whole one.
pub fn chain(folder: &Folder, mut sequence: u64) -> Result<Vec<(u64, u64)>> {
    let mut chain = Vec::new();
    loop {
        let file = folder.open(&name(sequence), Access::Read)?;
        chain.push((sequence, file.size()?));
        // A whole checkpoint may be large, so it is recognised by its first word and not parsed.
        if file.read_at(0, 16)?.ends_with(b"{\"whole") {
            return Ok(chain);
        }
        match file.unseal::<Checkpoint<IgnoredAny, IgnoredAny>>()? {
            Checkpoint::Changes { base, .. } if base < sequence => sequence = base,
            _ => return Ok(chain),
        }
    }
}

/// Writes the checkpoint of `state` with its flush applied, and returns its chain. `current` is the
/// checkpoint that the mark names.
pub fn write(folder: &Folder, state: &State, flush: &Arc<Flush>, current: u64) -> Result<Vec<u64>> {
    let link = state.catalog.link;
    let flush = [Change::Flush(flush.clone())];
    let entries = state.memtable.unflushed().filter(|logged| !logged.entry.changes.is_empty());
    let entries = entries.map(|it| (it.link, it.entry.commit.as_ref(), &it.entry.changes[..]));
    let entries: Vec<_> = entries.chain([(link, None, &flush[..])]).collect();
    // The checkpoints before an erasure may hold what it took.
    let erases = entries.iter().flat_map(|it| it.2).any(|it| matches!(it, Change::Erase(_)));
    let mut chain = chain(folder, current)?;
    let whole_bytes = chain.last().map_or(0, |(_, bytes)| *bytes);
    let may_build_on_it = current == state.catalog.flushed.sequence
        && !erases
        && whole_bytes > SMALL_BYTES
        && chain.len() < LONGEST_CHAIN;
    let head = Catalog { contents: Arc::default(), ..state.catalog.clone() };
    let changes = Checkpoint::Changes { base: current, head: &head, entries };
    let mut bytes = if may_build_on_it { folder::seal(&changes)? } else { Vec::new() };
    let chain_bytes = chain.iter().map(|(_, bytes)| bytes).sum::<u64>() + bytes.len() as u64;
    if !may_build_on_it || chain_bytes > 2 * whole_bytes {
        let mut catalog = state.catalog.clone();
        catalog.apply(link, None, &flush);
        bytes = whole(&catalog, String::new())?;
        chain.clear();
    }
    folder.write(&name(link.sequence), &bytes)?;
    folder.sync_folder(FOLDER)?;
    Ok(chain.into_iter().map(|(sequence, _)| sequence).chain([link.sequence]).collect())
}

fn whole(catalog: &Catalog, memtable: String) -> Result<Vec<u8>> {
    folder::seal(&Checkpoint::<_, ()>::Whole { catalog, memtable })
}

/// Encodes a whole checkpoint that has the state's memtable too.
pub fn encode(state: &State) -> Result<Vec<u8>> {
    let mut memtable = Vec::new();
    // The catalog has the entries' changes already, and one of them may hold what was erased since.
    for logged in state.memtable.logged().filter(|logged| logged.entry.commit.is_some()) {
        let Entry { commit, events, attempts, .. } = &logged.entry;
        let commit = commit.clone();
        let events = events.clone();
        let attempts = attempts.clone();
        let before = Link { sequence: logged.link.sequence - 1, ..logged.link };
        let entry = Entry { commit, events, attempts, changes: Vec::new() };
        entry.encode(before, before.writer_epoch, None, &mut memtable)?;
    }
    whole(&state.catalog, BASE64.encode(memtable))
}

/// Reads what [`encode`] made, or says what is wrong with it.
pub fn decode(bytes: &[u8]) -> Result<State, String> {
    match folder::unseal::<Checkpoint<Catalog, IgnoredAny>>(bytes)? {
        Checkpoint::Whole { catalog, memtable } => with_memtable(catalog, &memtable),
        Checkpoint::Changes { .. } => Err("it is not whole".to_owned()),
    }
}

fn with_memtable(catalog: Catalog, memtable: &str) -> Result<State, String> {
    let mut state = State { catalog, ..State::default() };
    for frame in frames(&BASE64.decode(memtable).map_err(|cause| cause.to_string())?) {
        let mut logged = frame.decode().map_err(|cause| cause.to_string())?;
        state.decode_payloads(&mut logged);
        state.memtable.push(logged);
    }
    Ok(state)
}

/// Returns the files of a log that starts with `state`: a checkpoint, an empty segment, and last
/// the mark. The id index is left out, as a copy does without the caches.
pub fn log_files(state: &State) -> Result<[(String, Vec<u8>); 3]> {
    let mut state = state.clone();
    let contents = Arc::make_mut(&mut state.catalog.contents);
    contents.runs = Arc::default();
    contents.retired = Arc::default();
    contents.writer_url = None;
    for branch in contents.branches.values_mut() {
        Arc::make_mut(&mut branch.contents).runs = Arc::default();
    }
    let mark = Mark::after(state.catalog.link.sequence);
    Ok([
        (name(mark.checkpoint), encode(&state)?),
        (local::segment_name(mark.segment), Vec::new()),
        (mark::NAME.to_owned(), mark.encode().to_vec()),
    ])
}

/// Returns the oldest checkpoint before `current` that a reader pins, or else `current`. A reader
/// that comes later finds that the mark has moved on, and pins the new one.
pub fn oldest_pinned(folder: &Folder, current: u64) -> Result<u64> {
    for sequence in local::numbers(folder, ".checkpoint")?.into_iter().filter(|it| *it < current) {
        if is_pinned(folder, sequence)? {
            return Ok(sequence);
        }
    }
    Ok(current)
}

fn is_pinned(folder: &Folder, sequence: u64) -> Result<bool> {
    folder.find(&name(sequence))?.map_or(Ok(false), |file| Ok(!file.try_lock(Lock::Exclusive)?))
}

/// Removes the checkpoints that are neither in the current chain nor pinned.
pub fn remove_others(folder: &Folder, chain: &[u64]) -> Result<()> {
    for sequence in local::numbers(folder, ".checkpoint")? {
        if !chain.contains(&sequence) && !is_pinned(folder, sequence)? {
            folder.remove(&name(sequence))?;
        }
    }
    Ok(())
}
