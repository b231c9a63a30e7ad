//! Every bound on input is here. `docs/limits.md` lists them for users.

/// One event's payload, or one row of a file, may have this size.
pub const EVENT_BYTES: usize = 16 << 20;
/// All events of one append may have this size together.
pub const APPEND_BYTES: usize = 256 << 20;
/// An id, a type, a source, a trace or a field's name may have this size.
pub const NAME_BYTES: usize = 4096;
/// One entity type may have this many payload fields.
pub const FIELDS: usize = 2000;
/// Objects and arrays may be nested this deep in a JSON payload.
pub const JSON_DEPTH: usize = 64;
/// The text of one SQL statement may have this size.
pub const SQL_BYTES: usize = 1 << 20;
/// One message on the PostgreSQL port may have this many statements.
pub const SQL_STATEMENTS: usize = 1000;
/// One SQL statement may have this many operators. The planner's work grows with the depth of an
/// expression.
pub const SQL_OPERATORS: usize = 2000;
/// Parentheses may be nested this deep in SQL.
pub const SQL_DEPTH: i32 = 100;
/// One event may lie in this many windows. Windows of 24 hours that slide by a minute make 1,440.
pub const WINDOWS_PER_EVENT: i64 = 100_000;
/// A view's top N may have this many rows.
pub const TOP_ROWS: i64 = 100_000;
/// A partition or a group that a view has to compute whole may have this many rows.
pub const PARTITION_ROWS: i64 = 1_000_000;
/// A pattern may have this many symbols and choices, with its counted repetitions written out.
pub const PATTERN_PARTS: usize = 1000;
/// A search for a pattern may take this many steps for each row of a partition.
pub const PATTERN_TRIES: u64 = 1000;
/// This many views may lie on top of each other.
pub const VIEW_DEPTH: usize = 32;
/// A view's plan may have this many steps, with those of the views that it reads.
pub const VIEW_STEPS: usize = 5000;
/// One append to a server may have this many events.
pub const REQUEST_EVENTS: usize = 100_000;
/// One request to a server may have this size, unless it is an import.
pub const REQUEST_BYTES: usize = 32 << 20;
/// One Protobuf descriptor set may have this size.
pub const SCHEMA_BYTES: usize = 4 << 20;
/// Protobuf messages are structs in SQL down to this depth. Deeper ones are JSON text.
pub const STRUCT_DEPTH: usize = 16;
/// A producer may push the store's clock this far ahead of the wall clock.
pub const CLOCK_LEAD_MICROS: i64 = 5_000_000;
/// One store may have this many named consumers.
pub const CONSUMERS: usize = 1000;
/// One consumer may have this many parked events.
pub const PARKED_EVENTS: usize = 10_000;
/// A server runs this many queries at once. Others wait their turn.
pub const RUNNING_QUERIES: usize = 64;
/// A server may have this many subscriptions, replays and streams of appends open.
pub const OPEN_STREAMS: usize = 1000;
/// The PostgreSQL port takes this many connections.
pub const POSTGRES_CONNECTIONS: usize = 500;
/// An answer that a replay reads, or a call that a mock takes, may have this size, also once it is
/// decompressed.
pub const CALL_BYTES: usize = 32 << 20;
/// A body that is stored with a recorded call, or as text with a run, may have this size.
pub const RECORDED_BODY_BYTES: usize = 3 << 20;
/// The recorded calls that wait on disk for the store may have this size together.
pub const QUEUED_CALL_BYTES: u64 = 10 << 30;
/// A case, or a selection that is to be minimized, may have this many events.
pub const CASE_EVENTS: u64 = 200_000;
/// A JSON document whose elements are the events, such as a HAR file, may have this size.
pub const DOCUMENT_BYTES: usize = 512 << 20;
/// An SQL expression in a mapping may have this size.
pub const EXPRESSION_BYTES: usize = 2000;
/// One store may have this many sources and sinks.
pub const CONNECTORS: usize = 200;
/// One source may have this many dead letters. They lie in the checkpoint, which every reader
/// parses.
pub const DEAD_LETTERS: usize = 10_000;
/// All dead letters of one source may have this size together.
pub const DEAD_LETTER_BYTES: usize = 32 << 20;
/// One store may have this many external tables.
pub const EXTERNAL_TABLES: usize = 1000;
/// One store may have this many branches.
pub const BRANCHES: usize = 100;
/// A result whose change is explained may have this many rows, and as many events may lie between
/// its two moments.
pub const EXPLAINED: usize = 1_000_000;
