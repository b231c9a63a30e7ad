//! Three servers on one shared log, with takeovers at any moment.
//!
//! At each request to the log or the archive, a server may sleep while the others work. Requests and
//! answers get lost or arrive late, servers crash and lose their disks, and their clocks jump.

mod history;
mod services;

use std::panic::catch_unwind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use reprise_model::clock::Clock;
use reprise_model::{ErrorKind, OnConflict, Position, RecordTime, Result};
use reprise_store::{Append, BucketLog, LoadOptions, Loaded, Maintenance, Sharing, Store, Target};

use self::history::History;
use self::services::{Flaw, Network, Services};
use crate::disk::SimulatedDisk;
use crate::model::Sent;
use crate::random::for_each_seed;
use crate::world::{self, DAY, ROOT, batch_of};

const SERVERS: usize = 3;
const STEPS: usize = 24;
/// Its events expect a `shard_sequence`, and it is never erased.
const COUNTER: &str = "counter";
const ERASED: &str = "erased";

struct WrongClock {
    started: Instant,
    micros: AtomicI64,
    hours: AtomicU64,
}

impl Clock for WrongClock {
    fn now(&self) -> RecordTime {
        RecordTime::from_micros(self.micros.fetch_add(1, Relaxed))
    }

    fn instant(&self) -> Instant {
        self.started + Duration::from_hours(self.hours.load(Relaxed))
    }
}

struct Server {
    disk: Mutex<SimulatedDisk>,
    clock: Arc<WrongClock>,
    store: Mutex<Option<Store>>,
    is_busy: AtomicBool,
    is_cut_off: AtomicBool,
    has_slept: AtomicBool,
}

pub struct World {
    this: Weak<Self>,
    random: Mutex<StdRng>,
    services: Services,
    servers: [Server; SERVERS],
    has_topic: bool,
    flaw: Option<Flaw>,
    is_calm: AtomicBool,
    sleeps_left: AtomicU32,
    history: Mutex<History>,
    numbers: AtomicU32,
}

impl World {
    fn new(seed: u64, flaw: Option<Flaw>) -> Arc<Self> {
        let server = |number: usize| Server {
            disk: SimulatedDisk::of_machine(number as u64 + 1).into(),
            clock: Arc::new(WrongClock {
                started: Instant::now(),
                micros: (20_000 * DAY).into(),
                hours: 0.into(),
            }),
            store: None.into(),
            is_busy: false.into(),
            is_cut_off: false.into(),
            has_slept: false.into(),
        };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            random: StdRng::seed_from_u64(seed).into(),
            services: Services::default(),
            servers: std::array::from_fn(server),
            has_topic: flaw.map_or(seed.is_multiple_of(3), |flaw| flaw == Flaw::HidesOtherWriters),
            flaw,
            is_calm: false.into(),
            sleeps_left: 6.into(),
            history: Mutex::default(),
            numbers: 100.into(),
        })
    }

    fn random(&self) -> MutexGuard<'_, StdRng> {
        self.random.lock().unwrap()
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    fn chance(&self, share: f64) -> bool {
        self.random().random_bool(share)
    }

    fn fault_rate(&self) -> f64 {
        if self.is_calm.load(Relaxed) { 0.0 } else { 0.01 }
    }

    fn is_cut_off(&self, server: usize) -> bool {
        self.servers[server].is_cut_off.load(Relaxed)
    }

    fn perhaps_sleep(&self, server: usize) {
        if std::thread::panicking()
            || self.sleeps_left.load(Relaxed) == 0
            || !self.chance(1.5 * self.fault_rate())
        {
            return;
        }
        self.sleeps_left.fetch_sub(1, Relaxed);
        self.servers[server].has_slept.store(true, Relaxed);
        let choice = self.random().random_range(0..5);
        match choice {
            // The server's step goes on without effect, as if it had died here.
            0 => self.servers[server].is_cut_off.store(true, Relaxed),
            1 | 2 => (0..3).for_each(|_| self.step()),
            _ => self.on_idle(false, |store| {
                self.take_over(store)?;
                self.append(store)?;
                store.flush()?;
                self.append(store)
            }),
        }
    }

    fn open(&self, number: usize) -> Result<Store> {
        let server = &self.servers[number];
        if let Some(store) = server.store.lock().unwrap().clone() {
            return Ok(store);
        }
        let network = Arc::new(Network { world: self.this.clone(), server: number });
        let log = match self.has_topic {
            true => network.clone() as _,
            false => Arc::new(BucketLog::new(network.clone(), "the bucket".to_owned())) as _,
        };
        let sharing = Sharing { log, archive: network, archive_url: "s3://lake".to_owned() };
        let disk = Arc::new(server.disk.lock().unwrap().clone());
        let cache_bytes = self.random().random_range(0..20_000);
        let store = Store::open_shared(
            disk,
            server.clock.clone(),
            Path::new(ROOT),
            sharing,
            cache_bytes,
            true,
        )?;
        Ok(server.store.lock().unwrap().insert(store).clone())
    }

    /// Has a server work that is not asleep. If it `wants_writer`, that is one which takes itself for the writer.
    fn on_idle(&self, wants_writer: bool, work: impl FnOnce(&Store) -> Result<()>) {
        let is_writer = |number: &usize| {
            self.servers[*number]
                .store
                .lock()
                .unwrap()
                .as_ref()
                .is_some_and(|it| it.replica_status().unwrap().is_writer)
        };
        let idle = || (0..SERVERS).filter(|number| !self.servers[*number].is_busy.load(Relaxed));
        let writer = idle().filter(|_| wants_writer).filter(is_writer).choose(&mut *self.random());
        let Some(number) = writer.or_else(|| idle().choose(&mut *self.random())) else { return };
        let server = &self.servers[number];
        server.is_busy.store(true, Relaxed);
        server.has_slept.store(false, Relaxed);
        let done = self.open(number).and_then(|store| {
            if wants_writer && writer.is_none() {
                self.take_over(&store)?;
            }
            work(&store)
        });
        server.is_busy.store(false, Relaxed);
        // A server that has fallen behind may find a replaced file gone.
        let may_miss_files = server.has_slept.load(Relaxed) || writer.is_some();
        match done.map_err(|error| (error.kind(), error.to_string())) {
            Ok(()) | Err((ErrorKind::Unavailable | ErrorKind::OutcomeUnknown, _)) => {}
            Err((ErrorKind::Corrupt, message))
                if may_miss_files && message.ends_with("is missing") => {}
            Err((_, message)) => panic!("server {number}: {message}"),
        }
    }

    fn step(&self) {
        let choice = self.random().random_range(0..40);
        match choice {
            0..11 => self.on_idle(true, |store| self.append(store)),
            11..14 => self.on_idle(true, |store| self.count(store)),
            14..16 => self.on_idle(true, |store| self.import(store)),
            16..19 => self.on_idle(true, |store| store.flush().map(drop)),
            19 => self.on_idle(true, |store| store.maintain(&Maintenance::all()).map(drop)),
            20 => self.on_idle(true, |store| self.erase(store)),
            21..28 => self.on_idle(false, |store| self.read(store)),
            28..32 => self.on_idle(false, |store| self.take_over(store)),
            32..34 => self.deliver_one(),
            _ => self.disturb(),
        }
    }

    fn deliver_one(&self) {
        let mut delayed = self.services.delayed.lock().unwrap();
        if let Some(index) = (0..delayed.len()).choose(&mut *self.random()) {
            delayed.remove(index)(&mut self.services.stored.lock().unwrap());
        }
    }

    fn disturb(&self) {
        let server = &self.servers[self.random().random_range(0..SERVERS)];
        let choice = self.random().random_range(0..8);
        match choice {
            0 => server.is_cut_off.store(true, Relaxed),
            1 | 2 => self
                .servers
                .iter()
                .filter(|it| !it.is_busy.load(Relaxed))
                .for_each(|it| it.is_cut_off.store(false, Relaxed)),
            3 => _ = server.clock.micros.fetch_add(self.random().random_range(-DAY..DAY), Relaxed),
            4 => _ = server.clock.hours.fetch_add(2, Relaxed),
            _ if !server.is_busy.load(Relaxed) => self.crash(server, choice == 5),
            _ => {}
        }
    }

    fn crash(&self, server: &Server, loses_disk: bool) {
        let store = server.store.lock().unwrap().take();
        drop(store);
        server.is_cut_off.store(false, Relaxed);
        let mut disk = server.disk.lock().unwrap();
        disk.cut_power(&mut self.random(), 0.5);
        if loses_disk {
            *disk = SimulatedDisk::of_machine(self.numbers.fetch_add(1, Relaxed).into());
        }
    }

    fn take_over(&self, store: &Store) -> Result<()> {
        store.catch_up()?;
        store.take_over("http://server", store.replica_status().unwrap().sequence).map(drop)
    }

    fn new_event(&self, entity: &str) -> (u32, Sent) {
        let id = self.numbers.fetch_add(1, Relaxed);
        self.history().possible.insert(id, entity.to_owned());
        (id, event(id, entity))
    }

    /// Sends an event. One that is refused as unavailable must never show up.
    fn send(
        &self,
        store: &Store,
        id: u32,
        sent: &Sent,
        expected: Option<i32>,
        is_new: bool,
    ) -> Result<()> {
        let mut event = sent.event();
        event.expected_sequence = expected;
        let append = Append::new(vec![event], OnConflict::Fail)?;
        let mut answer = None;
        let step = store.write(|writer| {
            answer = writer.append(vec![append]).pop();
            Ok(())
        });
        let answer = answer.unwrap_or_else(|| Err(step.unwrap_err()));
        match &answer {
            Ok(receipt) => self.history().show(id, receipt.answers[0].position.0),
            Err(error) if is_new && error.kind() != ErrorKind::OutcomeUnknown => {
                assert!(!self.history().acknowledged.contains(&id), "a refused event was read");
                self.history().possible.remove(&id);
            }
            Err(_) => {}
        }
        answer.map(drop)
    }

    fn append(&self, store: &Store) -> Result<()> {
        let history = self.history().clone();
        let earlier = history
            .possible
            .iter()
            .filter(|(id, entity)| *entity == "other" && !self.is_under_way(**id));
        let earlier = earlier.choose(&mut *self.random());
        if let Some((id, entity)) = earlier.filter(|_| self.chance(0.25)) {
            return self.send(store, *id, &event(*id, entity), None, false);
        }
        let (id, sent) = self.new_event(if self.chance(0.2) { ERASED } else { "other" });
        self.history().under_way.insert(id);
        let answer = self.send(store, id, &sent, None, true);
        self.history().under_way.remove(&id);
        answer
    }

    fn is_under_way(&self, id: u32) -> bool {
        self.history().under_way.contains(&id)
    }

    /// A conflict leaves no entry, and still must not rest on an old state.
    fn count(&self, store: &Store) -> Result<()> {
        let count = self.history().acknowledged_of(COUNTER).len() as i32;
        let (id, sent) = self.new_event(COUNTER);
        match self.send(store, id, &sent, Some(count), true) {
            Err(error) if error.kind() == ErrorKind::Conflict => {
                let is_stale = (0..count)
                    .any(|old| error.to_string().contains(&format!("shard_sequence {old},")));
                assert!(!is_stale, "{error}");
                Ok(())
            }
            answer => answer,
        }
    }

    fn import(&self, store: &Store) -> Result<()> {
        let (ids, rows): (Vec<u32>, Vec<Sent>) = (0..3).map(|_| self.new_event("imported")).unzip();
        let mut load = store.load(LoadOptions::default())?;
        let groups = load.admit(batch_of(&rows), true)?.groups;
        let mut files = load.files();
        groups.into_iter().chain(load.flush()).try_for_each(|group| files.push(group.encode()?))?;
        if let Loaded::Committed(_) = load.commit(files)? {
            self.history().acknowledged.extend(ids);
        }
        Ok(())
    }

    fn erase(&self, store: &Store) -> Result<()> {
        let doomed = self.history().acknowledged_of(ERASED);
        if doomed.is_empty() {
            return Ok(());
        }
        // It also takes the entity's events that come while it runs.
        self.history().is_erasing = true;
        let entity_type = "orders".to_owned();
        let ids = vec![ERASED.to_owned()];
        let target =
            Target::Entities { entity_type, ids, is_expired: false, dead_letters: Vec::new() };
        store.catch_up()?;
        if store.erase(|_| Ok(target.clone()))?.is_some() {
            self.history().erased.extend(doomed);
        }
        store.sweep().map(drop)
    }

    fn read(&self, store: &Store) -> Result<()> {
        let before = self.history().clone();
        store.catch_up()?;
        let snapshot = store.snapshot()?;
        let events = snapshot.events(Position(0), snapshot.catalog().position)?;
        let events =
            events.map(|it| it.map(|it| (it.event.event_id[1..].parse().unwrap(), it.position.0)));
        let events = events.collect::<Result<Vec<_>>>()?;
        self.history().check_read(&before, &events);
        Ok(())
    }

    /// Once all is calm, each server has every event, and so has a new one.
    fn settle(&self) {
        self.is_calm.store(true, Relaxed);
        while !self.services.delayed.lock().unwrap().is_empty() {
            self.deliver_one();
        }
        self.servers.iter().for_each(|server| server.is_cut_off.store(false, Relaxed));
        self.crash(&self.servers[0], true);
        let store = self.open(0).unwrap();
        self.take_over(&store).unwrap();
        self.append(&store).unwrap();
        (0..SERVERS).for_each(|number| self.read(&self.open(number).unwrap()).unwrap());
        let findings = store.check(&|_, _| ()).unwrap();
        assert_eq!(format!("{:?} {:?}", findings.data, findings.index), "[] []");
    }
}

fn event(id: u32, entity: &str) -> Sent {
    Sent { entity: entity.to_owned(), ..world::sent(id, "7") }
}

fn simulate(seed: u64, flaw: Option<Flaw>) {
    let world = World::new(seed, flaw);
    (0..STEPS).for_each(|_| world.step());
    world.settle();
}

#[test]
fn a_cluster_loses_and_doubles_nothing_and_reads_are_current() {
    for_each_seed(|seed| simulate(seed, None));
}

#[test]
fn the_cluster_simulation_notices_missing_fencing() {
    for flaw in [Flaw::OverwritesRecords, Flaw::HidesTrimBoundary, Flaw::HidesOtherWriters] {
        let is_noticed = (0..60).any(|seed| catch_unwind(|| simulate(seed, Some(flaw))).is_err());
        assert!(is_noticed, "{flaw:?} went unnoticed");
    }
}
