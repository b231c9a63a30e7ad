//! This module keeps one fast clock from making all later events late.
//!
//! An event that lies more than `max_ahead` beyond the highest time so far is a *jump*, and so is
//! the first of all. It counts like any other, but moves the watermark only once it is confirmed.

use reprise_model::Result;
use reprise_model::content::Key;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Jumps {
    waiting: Option<Jump>,
    entities: Entities,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Jump {
    pub time: i64,
    pub source: String,
    /// The record time at which the jump arrived.
    pub came_at: i64,
    entity: u64,
}

/// How many entities have had an event.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Entities {
    #[default]
    None,
    One(u64),
    Several,
}

pub enum Verdict {
    /// The event may move the watermark.
    Follow,
    /// The event is a jump that has not been confirmed.
    Wait,
    /// The event has confirmed this jump. The caller follows the jump, and then asks about the
    /// event again.
    Confirms(Jump),
}

/// Hashes an entity's type and id, which is enough to tell entities apart here.
pub fn entity(entity_type: &str, entity_id: &str) -> u64 {
    Key::of_entity(entity_type, entity_id).0[0]
}

impl Jumps {
    /// Whether [`Self::judge`] must also see the events that lie before the highest time.
    #[inline]
    pub fn needs_all(&self) -> bool {
        self.entities != Entities::Several
    }

    /// Gives up waiting for a second event.
    pub fn take_waiting(&mut self) -> Option<Jump> {
        self.waiting.take()
    }

    /// Decides whether an event moves the watermark. `highest` is the highest time that has been
    /// followed, or `i64::MIN`.
    pub fn judge(
        &mut self,
        highest: i64,
        max_ahead: i64,
        (time, source, came_at): (i64, &str, i64),
        entity: impl FnOnce() -> Result<u64>,
    ) -> Result<Verdict> {
        let is_first = highest == i64::MIN;
        let is_jump = is_first || time > highest + max_ahead;
        if !is_jump && time >= highest {
            // The other clocks are still where they were.
            self.waiting = None;
        }
        if !is_jump && !self.needs_all() {
            return Ok(Verdict::Follow);
        }
        let entity = entity()?;
        self.entities = match self.entities {
            Entities::None => Entities::One(entity),
            Entities::One(only) if only == entity => Entities::One(only),
            _ => Entities::Several,
        };
        let is_alone = self.entities != Entities::Several;
        // Without this, an entity that has outlived all others would close no window.
        let has_gone_on = |jump: &Jump| time > jump.time + max_ahead;
        Ok(match self.waiting.take() {
            waiting if !is_jump => {
                self.waiting = waiting;
                Verdict::Follow
            }
            None if is_alone && !is_first => Verdict::Follow,
            None => {
                self.waiting = Some(Jump { time, source: source.to_owned(), came_at, entity });
                Verdict::Wait
            }
            Some(jump) if is_alone => Verdict::Confirms(jump),
            Some(jump) if jump.entity == entity && !has_gone_on(&jump) => {
                self.waiting = Some(jump);
                Verdict::Wait
            }
            Some(jump) if jump.time > time + max_ahead => {
                self.waiting = Some(jump);
                Verdict::Follow
            }
            Some(jump) => Verdict::Confirms(jump),
        })
    }
}
