//! What the store should hold, worked out in the plainest way: a list, and searches through it.

use std::collections::BTreeSet;

use reprise_model::{BusinessTime, Event, OnConflict, Payload, StoredEvent};

/// An event as a producer sends it.
#[derive(Clone, Debug, PartialEq)]
pub struct Sent {
    pub entity_type: String,
    pub id: String,
    pub entity: String,
    pub second: i64,
    /// JSON text, so that a field can widen or overflow.
    pub amount: String,
    /// Rows of a file keep no payload, so they take another way through the store.
    pub is_file_row: bool,
}

impl Sent {
    pub fn time(&self) -> BusinessTime {
        BusinessTime::from_unix(self.second, self.second as u32 % 3).unwrap()
    }

    pub fn payload(&self) -> String {
        format!("{{\"amount\":{}}}", self.amount)
    }

    pub fn event(&self) -> Event {
        Event::new(&self.entity_type, &self.entity, self.time())
            .with_id(&self.id)
            .with_json(self.payload())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub position: i64,
    pub entity_type: String,
    pub id: String,
    pub entity: String,
    pub time: BusinessTime,
    pub shard_sequence: i32,
    /// `None` for a void. It has no quotes, since a file's cells have no types.
    pub payload: Option<String>,
    pub supersedes: Option<i64>,
}

impl Row {
    pub fn of(stored: StoredEvent) -> Self {
        let event = stored.event;
        Self {
            position: stored.position.0,
            entity_type: event.entity_type,
            id: event.event_id,
            entity: event.entity_id,
            time: event.business_time,
            shard_sequence: event.shard_sequence,
            payload: if let Payload::Json(text) = event.payload {
                Some(text.replace('"', ""))
            } else {
                None
            },
            supersedes: stored.supersedes.map(|position| position.0),
        }
    }

    fn has_content_of(&self, sent: &Sent) -> bool {
        (&self.entity, self.time, &self.payload)
            == (&sent.entity, sent.time(), &Some(sent.payload().replace('"', "")))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub rows: Vec<Row>,
    pub last_position: i64,
    /// The erased events whose ids stay taken. The flag is set if that holds only for their own entity.
    blocked: Vec<(Row, bool)>,
    /// The ids that have lost a revision on any line.
    pub erased_ids: BTreeSet<String>,
    pub branch: Option<Box<Model>>,
    /// The last position that a branch shares with its parent.
    fork: i64,
    is_branch: bool,
}

impl Model {
    pub fn with_branch(&self, fork: i64) -> Self {
        let rows = self.rows.iter().filter(|row| row.position <= fork).cloned().collect();
        let branch = Self { rows, last_position: fork, fork, is_branch: true, ..Self::default() };
        Self { branch: Some(branch.into()), ..self.clone() }
    }

    /// A branch loses the events that its parent has lost, and those of its own that are chosen.
    fn erase_on_branch(&mut self, is_chosen: impl Fn(&Row) -> bool) {
        let Some(branch) = &mut self.branch else { return };
        let fork = branch.fork;
        let rows = branch.rows.clone();
        branch.erase_here(|row| match row.position <= fork {
            true => self.rows.iter().all(|kept| kept.position != row.position),
            false => rows.iter().any(|later| {
                (&later.entity_type, &later.id) == (&row.entity_type, &row.id)
                    && later.position >= row.position
                    && is_chosen(later)
            }),
        });
        self.erased_ids.append(&mut branch.erased_ids);
    }

    fn with_id(&self, entity_type: &str, id: &str) -> Vec<Row> {
        self.rows
            .iter()
            .filter(|row| row.entity_type == entity_type && row.id == id)
            .cloned()
            .collect()
    }

    /// The position that each event is answered with, or `None` if a conflict fails the commit.
    pub fn commit(&mut self, events: &[Sent], on_conflict: OnConflict) -> Option<Vec<i64>> {
        let mut after = self.clone();
        let positions =
            events.iter().map(|sent| after.add(sent, on_conflict, self)).collect::<Option<_>>()?;
        *self = after;
        Some(positions)
    }

    fn add(&mut self, sent: &Sent, on_conflict: OnConflict, before: &Self) -> Option<i64> {
        let earlier = self.with_id(&sent.entity_type, &sent.id);
        let blocked = |is_own: bool| {
            let mut blocked =
                self.blocked.iter().filter(|(_, flag)| *flag == is_own).map(|(row, _)| row);
            blocked.find(|row| {
                (&row.entity_type, &row.id) == (&sent.entity_type, &sent.id)
                    && (!is_own || row.entity == sent.entity)
            })
        };
        if let Some(erased) = blocked(false) {
            return Some(erased.position);
        }
        let moved_away = blocked(true).filter(|_| !earlier.is_empty());
        let repeated = match on_conflict {
            OnConflict::Correct => {
                let last = earlier.iter().rfind(|row| row.payload.is_some());
                let only = last.filter(|row| earlier.len() == 1 && row.has_content_of(sent));
                only.or(moved_away).or(last.filter(|row| row.has_content_of(sent)))
            }
            _ => earlier.iter().find(|row| row.has_content_of(sent)).or(moved_away),
        };
        match (repeated, earlier.last(), on_conflict) {
            (Some(original), ..) | (_, Some(original), OnConflict::Reject) => {
                return Some(original.position);
            }
            (_, Some(_), OnConflict::Fail) => return None,
            _ => {}
        }
        let shard_sequence = self.sequence(&sent.entity_type, &sent.entity, &earlier, before);
        self.last_position += 1;
        self.rows.push(Row {
            position: self.last_position,
            entity_type: sent.entity_type.clone(),
            id: sent.id.clone(),
            entity: sent.entity.clone(),
            time: sent.time(),
            shard_sequence,
            payload: Some(sent.payload().replace('"', "")),
            supersedes: earlier.last().map(|row| row.position),
        });
        Some(self.last_position)
    }

    /// The number of an event with these `earlier` revisions. `before` is the store before this commit.
    fn sequence(&self, entity_type: &str, entity: &str, earlier: &[Row], before: &Self) -> i32 {
        let is_own = |row: &&Row| row.entity_type == entity_type && row.entity == entity;
        let next = |model: &Self| {
            model.rows.iter().filter(is_own).map(|it| it.shard_sequence).max().unwrap_or(0) + 1
        };
        let kept = earlier.last().filter(is_own).map(|row| row.shard_sequence);
        if !self.is_branch || earlier.iter().all(|row| is_own(&row)) {
            return kept.unwrap_or(next(self));
        }
        // On a branch a moved event counts as if it had first arrived at its new entity.
        let places =
            before.rows.iter().filter(is_own).map(|row| (before.place(row), row.shard_sequence));
        let following = places.filter(|(place, _)| *place >= earlier[0].position).min();
        following.map(|(_, sequence)| sequence).or(kept).unwrap_or(next(before))
    }

    /// Where a row that a branch has counts as having arrived. A move changes that only on the main line.
    fn place(&self, row: &Row) -> i64 {
        let mut revisions = self.with_id(&row.entity_type, &row.id);
        revisions.retain(|it| it.position <= row.position);
        let is_move = |pair: &&[Row]| row.position <= self.fork && pair[0].entity != pair[1].entity;
        revisions.windows(2).rfind(is_move).map_or(revisions[0].position, |pair| pair[1].position)
    }

    /// Returns whether the id is known.
    pub fn void(&mut self, entity_type: &str, id: &str) -> bool {
        let Some(current) = self.with_id(entity_type, id).pop() else { return false };
        if current.payload.is_some() {
            self.last_position += 1;
            self.rows.push(Row {
                position: self.last_position,
                shard_sequence: self.sequence(
                    entity_type,
                    &current.entity,
                    &self.with_id(entity_type, id),
                    self,
                ),
                payload: None,
                supersedes: Some(current.position),
                ..current
            });
        }
        true
    }

    /// An entity's events go with their earlier revisions.
    pub fn erase_entity(&mut self, entity_type: &str, entity: &str) {
        let own =
            self.rows.iter().filter(|row| row.entity_type == entity_type && row.entity == entity);
        for row in own.rev().cloned().collect::<Vec<_>>() {
            let revisions = self.with_id(entity_type, &row.id);
            if revisions.iter().any(|other| other.position == row.position) {
                let has_moved_away = revisions.last().unwrap().position > row.position;
                let blocking = if has_moved_away { row.clone() } else { revisions[0].clone() };
                self.blocked.push((blocking, has_moved_away));
                self.erase_here(|it| {
                    it.entity_type == entity_type && it.id == row.id && it.position <= row.position
                });
            }
        }
        self.erase_on_branch(|row| row.entity_type == entity_type && row.entity == entity);
    }

    pub fn erase(&mut self, is_erased: impl Fn(&Row) -> bool) {
        self.erase_here(is_erased);
        self.erase_on_branch(|_| false);
    }

    /// Each event that stays supersedes the last one with its id that stays. A void needs one to cancel.
    fn erase_here(&mut self, is_erased: impl Fn(&Row) -> bool) {
        self.erased_ids.extend(self.rows.iter().filter(|it| is_erased(it)).map(|it| it.id.clone()));
        for mut row in std::mem::take(&mut self.rows).into_iter().filter(|row| !is_erased(row)) {
            let before = self.with_id(&row.entity_type, &row.id).pop();
            if row.payload.is_some() || before.as_ref().is_some_and(|it| it.payload.is_some()) {
                row.supersedes = before.map(|it| it.position);
                self.rows.push(row);
            }
        }
    }

    /// The positions in `history.<type>` when the log ended at a position.
    pub fn history(&self, entity_type: &str, last: i64) -> Vec<i64> {
        let known = &self.rows[..self.rows.partition_point(|row| row.position <= last)];
        let is_current = |row: &&Row| {
            row.payload.is_some()
                && known.iter().all(|other| other.supersedes != Some(row.position))
        };
        known
            .iter()
            .filter(|row| row.entity_type == entity_type)
            .filter(is_current)
            .map(|row| row.position)
            .collect()
    }
}
