//! Internal to Reprise: use `reprise-db` instead, which also documents the calls that it passes on.
//!
//! An [`Engine`] joins the store with everything that reads or feeds it: imports, SQL, views,
//! subscriptions, connectors and replays. The library, the server and the command all call it. It
//! reaches the store's files and the time only through its [`Host`], so a test can simulate both.

mod allowed;
mod branches;
mod captured;
mod cluster;
pub mod command;
mod comparing;
mod connectors;
mod edit;
mod engine;
mod entity;
mod erase;
mod export;
mod external;
mod feed;
mod import;
mod inspection;
mod maintenance;
mod pages;
mod read_ahead;
mod remote_archive;
mod replay;
mod restricted;
mod retention;
mod rows;
mod serving;
mod sql;
mod statements;
mod status;
mod subscription;
mod tasks;
mod view_readers;
mod views;
mod writer;

pub use reprise_connect::Mapping;
pub use reprise_inspect as inspect;
pub use reprise_model::bucket::Bucket;
pub use reprise_model::connector::Role;
pub use reprise_model::consumer::Topic;
pub use reprise_model::names::printable;
pub use reprise_model::restriction::Restriction;
pub use reprise_model::{
    BusinessTime, Error, ErrorKind, Event, EventFilter, OnConflict, Payload, Position, RecordTime,
    Result, StoredEvent, Version, Zone,
};
pub use reprise_query::dialect::{Interval, array_items};
pub use reprise_query::supervise::{Caller, Running, Share, SharedBudget};
pub use reprise_query::{
    ColumnType, Connection, POSTGRES_VERSION, PostgresType, Value, query_of_copy, query_of_cursor,
    split_script,
};
pub use reprise_remote::{Address, Location, Objects, System};
pub use reprise_replay::{Order, Pace, Selection, Summary};
pub use reprise_store::{
    Answer, Append, AppendBuilder, Copied, Edited, IcebergTable, Maintained, Maintenance, Outcome,
    Receipt, Registered, ReplicaStatus, Sample, Sharing,
};

pub use self::allowed::Allowed;
pub use self::cluster::sharing;
pub use self::command::plans::{open_target, receive_plan};
pub use self::command::{Reply, Request, Scope, execute};
pub use self::comparing::CompareOptions;
pub use self::connectors::{Connect, Moved, Settings, SinkSettings, SourceSettings, Supervisor};
pub use self::edit::{Edit, EditOptions};
pub use self::engine::{Engine, Host, Observer};
pub use self::erase::{Erased, Erasure};
pub use self::export::{Export, Exported, FileFormat, Subject, write_table};
pub(crate) use self::feed::is_reset;
pub use self::feed::{
    Changes, Feed, FeedRequest, Membership, Page, Start, TokenOwner, acknowledge,
};
pub use self::import::{
    ImportOptions, Imported, Input, Preview, Spool, any_concealer, check_mapping,
};
pub use self::maintenance::{CheckOptions, Checked, Problem};
pub(crate) use self::pages::value_size;
pub use self::pages::{next_page, object, parameter, unique_names};
pub use self::remote_archive::{restore_archive, ship};
pub use self::replay::{Planner, Replay, ReplayOptions};
pub use self::rows::Rows;
pub use self::sql::{QueryOptions, Script};
pub use self::status::{Status, claim_for_server};
pub use self::subscription::{Cursor, Subscription};
