//! A bucket and a topic in memory, as one server reaches them over a bad network.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use rand::Rng;
use reprise_model::bucket::Bucket;
use reprise_model::shared_log::{Records, SharedLog};
use reprise_model::{Error, Result};

use super::World;

/// A part of the fencing that the services only pretend to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    OverwritesRecords,
    HidesTrimBoundary,
    HidesOtherWriters,
}

#[derive(Default)]
pub struct Stored {
    pub objects: BTreeMap<String, Vec<u8>>,
    pub messages: Vec<Vec<u8>>,
    pub first_offset: u64,
}

type Request = Box<dyn FnOnce(&mut Stored) + Send>;

#[derive(Default)]
pub struct Services {
    pub stored: Mutex<Stored>,
    /// Their senders have given up on them, and they may still arrive.
    pub delayed: Mutex<Vec<Request>>,
}

pub struct Network {
    pub world: Weak<World>,
    pub server: usize,
}

impl Network {
    fn world(&self) -> Arc<World> {
        self.world.upgrade().unwrap()
    }

    fn has_flaw(&self, flaw: Flaw) -> bool {
        self.world.upgrade().is_some_and(|world| world.flaw == Some(flaw))
    }

    /// The server may sleep before the request arrives, and again before it has the answer.
    fn send<T>(&self, request: impl Fn(&mut Stored) -> T + Send + 'static) -> Result<T> {
        let world = self.world.upgrade().ok_or_else(|| Error::unavailable("the run has ended"))?;
        let no_answer = || Error::unavailable("no answer came");
        world.perhaps_sleep(self.server);
        if world.is_cut_off(self.server) {
            return Err(no_answer());
        }
        let fault = world.chance(world.fault_rate()).then(|| world.random().random_range(0..4));
        if fault == Some(0) {
            return Err(no_answer());
        } else if fault == Some(1) {
            world
                .services
                .delayed
                .lock()
                .unwrap()
                .push(Box::new(move |stored| drop(request(stored))));
            return Err(no_answer());
        }
        let answer = request(&mut world.services.stored.lock().unwrap());
        world.perhaps_sleep(self.server);
        if fault.is_some() { Err(no_answer()) } else { Ok(answer) }
    }
}

impl Bucket for Network {
    fn sizes(&self) -> Result<BTreeMap<String, u64>> {
        self.send(|it| {
            it.objects.iter().map(|(name, bytes)| (name.clone(), bytes.len() as u64)).collect()
        })
    }

    fn names_in(&self, folder: &str) -> Result<Vec<String>> {
        if folder == "log/trimmed" && self.has_flaw(Flaw::HidesTrimBoundary) {
            return Ok(Vec::new());
        }
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.send(move |stored| {
            let inside = stored.objects.keys().filter_map(|name| name.strip_prefix(&start));
            let mut names: Vec<String> =
                inside.map(|it| it.split('/').next().unwrap().into()).collect();
            names.dedup();
            names
        })
    }

    fn size_of(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.fetch(name)?.map(|bytes| bytes.len() as u64))
    }

    fn open(&self, name: &str) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Cursor::new(self.fetch(name)?.ok_or_else(|| Error::not_found(name))?)))
    }

    fn read_part(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let bytes = self.fetch(name)?.ok_or_else(|| Error::not_found(name))?;
        Ok(bytes[range.start as usize..range.end as usize].to_vec())
    }

    /// Requests that are sent at once arrive in any order.
    fn read_each(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let read = |name: String| self.send(move |stored| stored.objects.get(&name).cloned());
        let mut found = names.iter().rev().cloned().map(read).collect::<Result<Vec<_>>>()?;
        found.reverse();
        Ok(found)
    }

    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        let overwrites = name.starts_with("log/records") && self.has_flaw(Flaw::OverwritesRecords);
        let send = || {
            let name = name.to_owned();
            let bytes = bytes.to_vec();
            self.send(move |stored| {
                let is_free = overwrites || !stored.objects.contains_key(&name);
                is_free && stored.objects.insert(name.clone(), bytes.clone()).is_none() | overwrites
            })
        };
        // A client that tries again by itself may find its own object.
        send().or_else(|error| if self.world().chance(0.5) { send() } else { Err(error) })
    }

    fn replace(&self, name: &str, content: &mut dyn Read) -> Result<()> {
        let name = name.to_owned();
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes).map_err(Error::unavailable)?;
        self.send(move |stored| drop(stored.objects.insert(name.clone(), bytes.clone())))
    }

    fn remove_each(&self, names: &[String]) -> Result<()> {
        let remove = |name: String| self.send(move |stored| drop(stored.objects.remove(&name)));
        names.iter().rev().cloned().try_for_each(remove)
    }
}

/// As in Kafka, an append always succeeds, and goes to the end.
impl SharedLog for Network {
    fn name(&self) -> String {
        "the topic".to_owned()
    }

    fn check(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn read(&self, from: u64) -> Result<Option<Records>> {
        self.send(move |stored| {
            let rest = stored.messages.get(from.checked_sub(stored.first_offset)? as usize..)?;
            let records: Vec<Vec<u8>> = rest.iter().take(5).cloned().collect();
            let next = from + records.len() as u64;
            let is_at_end = records.len() == rest.len();
            Some(Records { records, next, is_at_end })
        })
    }

    fn append(&self, at: u64, record: &[u8]) -> Result<Option<u64>> {
        let record = record.to_vec();
        let end = self.send(move |stored| {
            stored.messages.push(record.clone());
            stored.first_offset + stored.messages.len() as u64
        })?;
        Ok((end == at + 1 || self.has_flaw(Flaw::HidesOtherWriters)).then_some(end))
    }

    fn trim(&self, before: u64) -> Result<()> {
        self.send(move |stored| {
            stored.messages.drain(..before.saturating_sub(stored.first_offset) as usize);
            stored.first_offset = stored.first_offset.max(before);
        })
    }
}
