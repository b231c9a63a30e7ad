//! Recorded HTTP calls have these names in common, whether a proxy or an archive gave them.

/// This tag marks an event whose payload is a call. `docs/recording.md` describes the payload.
pub const CALL_TAG: &str = "replay.call";
/// A call gets this entity type unless it is about an entity of another.
pub const CALLS: &str = "calls";
