//! Internal to Reprise: what the server and the command need beyond the library's public calls.
//! It may change in any release.

#![allow(missing_docs)]

mod allowed;
mod changelog;
mod command;
mod execute;
mod feed;
mod group;
mod inspection;
mod internals;
mod plans;
mod replies;
mod rows;
mod status;

pub use reprise_inspect as inspect;
pub use reprise_model::bucket::Bucket;
pub use reprise_model::connector::Role;
pub use reprise_model::consumer::Topic;
pub use reprise_model::names::printable;
pub use reprise_query::dialect::Interval;
pub use reprise_query::supervise::{Caller, Running, Share, SharedBudget};
pub use reprise_query::{POSTGRES_VERSION, PostgresType, split_script};
pub use reprise_remote::{Address, Location, Objects, System};
pub use reprise_replay as replay;
pub use reprise_store::{Append, IcebergTable};

pub use self::allowed::Allowed;
pub(crate) use self::changelog::is_reset;
pub use self::command::{Reply, Request, Scope};
pub use self::execute::execute;
pub use self::feed::{Changes, Feed, FeedRequest, Holder, Page, Start, acknowledge};
pub(crate) use self::group::Groups;
pub use self::group::Membership;
pub use self::inspection::Inspect;
pub use self::internals::Internals;
pub use self::plans::{open_target, receive_plan};
pub(crate) use self::rows::value_size;
pub use self::rows::{next_page, object, unique_names};
pub use self::status::{Status, claim_for_server};
pub use crate::connectors::{Connect, Moved, Settings, SinkSettings, SourceSettings, Supervisor};
pub use crate::export::{Export, Exported, FileFormat, Subject};
pub use crate::import::{Input, Preview, any_concealer, check_mapping};
pub use crate::remote_archive::{restore_archive, ship};
pub use crate::replay::Planner;
pub use crate::sql::Script;
