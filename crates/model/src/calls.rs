//! What recorded HTTP calls have in common, whether a proxy or an archive gave them.

/// Marks an event whose payload is a call. `docs/recording.md` describes that.
pub const CALL_TAG: &str = "replay.call";
/// The entity type of calls that are about no other.
pub const CALLS: &str = "calls";
