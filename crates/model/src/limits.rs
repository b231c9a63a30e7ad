//! Every bound on input. `docs/limits.md` lists them for users.

/// One event's payload, or one row of a file.
pub const EVENT_BYTES: usize = 16 << 20;
/// All events of one append.
pub const APPEND_BYTES: usize = 256 << 20;
/// An id, a type, a source, a trace or a field's name.
pub const NAME_BYTES: usize = 4096;
/// Payload fields of one entity type.
pub const FIELDS: usize = 2000;
/// Objects and arrays inside each other in a JSON payload.
pub const JSON_DEPTH: usize = 64;
/// The text of one SQL statement.
pub const SQL_BYTES: usize = 1 << 20;
/// Statements in one message on the PostgreSQL port.
pub const SQL_STATEMENTS: usize = 1000;
/// Operators in one SQL statement. The planner's work grows with the depth of an expression.
pub const SQL_OPERATORS: usize = 2000;
/// Parentheses inside each other in SQL.
pub const SQL_DEPTH: i32 = 100;
/// Windows that hold one event, such as the 1,440 of 24 hours that slide by a minute.
pub const WINDOWS_PER_EVENT: i64 = 100_000;
/// The N of a view's top N.
pub const TOP_ROWS: i64 = 100_000;
/// The rows of a partition or a group that a view has to compute whole.
pub const PARTITION_ROWS: i64 = 1_000_000;
/// The symbols and choices of a pattern, with its counted repetitions written out.
pub const PATTERN_PARTS: usize = 1000;
/// The steps of a search for a pattern, for each row of a partition.
pub const PATTERN_TRIES: u64 = 1000;
/// Views on top of each other.
pub const VIEW_DEPTH: usize = 32;
/// Steps in a view's plan, with those of the views that it reads.
pub const VIEW_STEPS: usize = 5000;
/// All events of one append to a server.
pub const REQUEST_EVENTS: usize = 100_000;
/// One request to a server, other than an import.
pub const REQUEST_BYTES: usize = 32 << 20;
/// One Protobuf descriptor set.
pub const SCHEMA_BYTES: usize = 4 << 20;
/// Protobuf messages inside each other that are structs in SQL. Deeper ones are JSON text.
pub const STRUCT_DEPTH: usize = 16;
/// How far a producer may push the store's clock ahead of the wall clock.
pub const CLOCK_LEAD_MICROS: i64 = 5_000_000;
/// Named consumers of one store.
pub const CONSUMERS: usize = 1000;
/// Parked events of one consumer.
pub const PARKED_EVENTS: usize = 10_000;
/// Queries that a server runs at once. Others wait their turn.
pub const RUNNING_QUERIES: usize = 64;
/// Subscriptions, replays and streams of appends that a server has open.
pub const OPEN_STREAMS: usize = 1000;
/// Connections to the PostgreSQL port.
pub const POSTGRES_CONNECTIONS: usize = 500;
/// An answer that a replay reads, or a call that a mock takes, also once it is decompressed.
pub const CALL_BYTES: usize = 32 << 20;
/// A body that is stored with a recorded call, or as text with a run.
pub const RECORDED_BODY_BYTES: usize = 3 << 20;
/// Recorded calls that wait on disk for the store.
pub const QUEUED_CALL_BYTES: u64 = 10 << 30;
/// The events of a case, and of a selection that is to be minimized.
pub const CASE_EVENTS: u64 = 200_000;
/// A JSON document whose elements are the events, such as a HAR file.
pub const DOCUMENT_BYTES: usize = 512 << 20;
/// An SQL expression in a mapping.
pub const EXPRESSION_BYTES: usize = 2000;
/// Sources and sinks of one store.
pub const CONNECTORS: usize = 200;
/// Dead letters of one source. They lie in the checkpoint, which every reader parses.
pub const DEAD_LETTERS: usize = 10_000;
/// All dead letters of one source.
pub const DEAD_LETTER_BYTES: usize = 32 << 20;
/// External tables of one store.
pub const EXTERNAL_TABLES: usize = 1000;
/// Branches of one store.
pub const BRANCHES: usize = 100;
/// Rows of a result whose change is explained, and events between the two moments.
pub const EXPLAINED: usize = 1_000_000;
