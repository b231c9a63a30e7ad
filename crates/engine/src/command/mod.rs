//! The commands of `reprise`, written once for folders and for servers.
//!
//! A command is a value with a type for its output. While it runs it may read input and send
//! replies, such as rows or progress, and its last reply holds the output. Between a client and a
//! server these travel as JSON, so both ends must be of one release.

mod execute;
pub(crate) mod plans;
mod replies;

use reprise_inspect::{Audited, Question};
use reprise_model::{Error, ErrorKind, OnConflict, Result, Version, Zone};
use reprise_replay::{DiffSpec, PlanRequest};
use serde::{Deserialize, Serialize};

pub use self::execute::execute;
use self::execute::{Context, Execute};
use crate::{
    Answer, CheckOptions, Checked, CompareOptions, Connect, Edit, EditOptions, Edited, Erased,
    Erasure, Export, Exported, FeedRequest, FileFormat, ImportOptions, Imported, Maintained,
    Maintenance, Moved, QueryOptions, Registered, Script, Subject, Value,
};

pub trait Command: Into<Request> {
    type Output;

    /// Unwraps this command's output, and returns `None` for that of another command.
    fn output(output: Output) -> Option<Self::Output>;
}

macro_rules! commands {
    ($($(#[$doc:meta])* $name:ident($command:ty) -> $output:ty;)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request {
            $($(#[$doc])* $name(Box<$command>),)*
        }

        #[derive(Serialize, Deserialize)]
        pub enum Output {
            $($name(Box<$output>),)*
        }

        impl Request {
            fn run(self, context: Context<'_>) -> Result<Output> {
                match self {
                    $(Self::$name(command) => command.run(context).map(Box::new).map(Output::$name),)*
                }
            }
        }

        $(
            impl From<$command> for Request {
                fn from(command: $command) -> Self {
                    Self::$name(Box::new(command))
                }
            }

            impl Command for $command {
                type Output = $output;

                fn output(output: Output) -> Option<$output> {
                    if let Output::$name(output) = output { Some(*output) } else { None }
                }
            }
        )*
    };
}

commands! {
    /// The output has the zone and the branch that the statements leave set.
    Sql(Sql) -> QueryOptions;
    ReadEntity(ReadEntity) -> ();
    /// The input is the file.
    Import(Import) -> Imported;
    /// The replies are the bytes of the file.
    Export(Export) -> Exported;
    Void(Void) -> Answer;
    Edit(EditEvents) -> Edited;
    Close(Close) -> Version;
    /// The replies are the bytes of the comparisons' JSON. The output is what a branch would change.
    Compare(Compare) -> Option<Edited>;
    Erase(Erase) -> Erased;
    /// An explanation may be too long for one reply, so the replies are the bytes of its JSON.
    Explain(Question) -> ();
    Audit(Audit) -> Audited;
    /// The input is the descriptor set.
    AddSchema(AddSchema) -> Registered;
    /// The replies are read by [`crate::receive_plan`].
    Plan(PlanRequest) -> ();
    SteerRun(SteerRun) -> ();
    Diff(DiffSpec) -> reprise_replay::Diff;
    /// For a consumer, one byte of input answers each [`Reply::Lines`], and acknowledges it.
    Tail(Tail) -> ();
    /// Runs a source or a sink. It stops at the first byte of input, or at the input's end.
    Connect(Connect) -> Moved;
    Check(CheckOptions) -> Checked;
    Maintain(Maintenance) -> Maintained;
    /// The replies are the files of the newest version.
    Backup(Backup) -> ();
    /// The output is the key with which a recorder makes the placeholders of credentials.
    SecretKey(SecretKey) -> String;
    Health(Health) -> Report;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sql {
    pub text: String,
    pub options: QueryOptions,
    /// If a format is given, the replies are the bytes of the last statement's result.
    pub format: Option<FileFormat>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadEntity {
    pub entity_type: String,
    pub entity_id: String,
    pub aspect: Aspect,
    pub options: QueryOptions,
}

/// What to show of an entity.
#[derive(Debug, Serialize, Deserialize)]
pub enum Aspect {
    State,
    History,
    Blame,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Import {
    pub name: String,
    pub options: ImportOptions,
    /// This belongs to the mapping, which leaves it out when it is serialised.
    pub time_value: Option<String>,
    pub keeps_rejects: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Void {
    pub entity_type: String,
    pub event_id: String,
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EditEvents {
    pub edit: Edit,
    pub options: EditOptions,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Close {
    pub name: String,
    /// If no bound is given, the period is reopened.
    pub before: Option<String>,
    pub is_locked: bool,
    pub reason: Option<String>,
    pub timezone: Option<Zone>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Compare {
    pub sides: Sides,
    pub shown: CompareOptions,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Sides {
    Named(String, Option<String>),
    /// The sides are the main line without and with the changes of this branch.
    Applied(String),
    Restated {
        definitions: String,
        tags: Vec<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Erase {
    pub erasure: Erasure,
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Audit {
    pub audit: reprise_inspect::Audit,
    pub timezone: Option<Zone>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AddSchema;

#[derive(Debug, Serialize, Deserialize)]
pub struct SteerRun {
    pub name: String,
    pub command: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tail {
    pub feed: FeedRequest,
    pub timezone: Option<Zone>,
    pub follows: bool,
    pub limit: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Backup {
    /// The client has the files of these names and sizes, so their bytes need not be sent.
    pub present: Vec<(String, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SecretKey;

#[derive(Debug, Serialize, Deserialize)]
pub struct Health;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub status: crate::Status,
    /// There is a message for each view that has failed.
    pub failed_views: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// A result begins. Its rows follow, and then [`Self::End`].
    Table(Vec<String>),
    Rows(Vec<Vec<Value>>),
    End,
    /// These are JSON Lines, with the cursor at which to resume after them if there is one.
    Lines(Vec<String>, Option<String>),
    /// A file begins. If it is new, its bytes follow.
    File {
        name: String,
        is_new: bool,
    },
    /// This is the next piece of a file, of the rejected rows, of a plan or of a long JSON answer.
    Bytes(Vec<u8>),
    /// This is a message for the user, after a label such as `hint`.
    Note(String, String),
    /// The command has done its work, and something is amiss that the user must not overlook.
    Problem(String),
    Waiting,
    Progress {
        view: Option<String>,
        done: u64,
        total: u64,
    },
    /// This reply has no content. Sending it shows whether anybody still listens.
    Idle,
    /// This is the last reply of a command that has succeeded.
    Done(Output),
    Failed(ErrorKind, String),
}

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Read,
    Append,
    /// This allows voiding and correcting, which change what is already stored.
    Correct,
    Admin,
}

impl Scope {
    pub fn of_script(script: &Script) -> Self {
        if script.writes() { Self::Admin } else { Self::Read }
    }
}

impl Request {
    fn may_commit(&self) -> bool {
        match self {
            Self::Import(import) => !import.options.dry_run,
            Self::Maintain(work) => !work.dry_run,
            Self::Sql(_) => self.scope().is_ok_and(|scope| scope == Scope::Admin),
            Self::Edit(edit) => !edit.options.dry_run,
            _ => matches!(
                self,
                Self::Void(_) | Self::Close(_) | Self::AddSchema(_) | Self::Connect(_)
            ),
        }
    }

    fn sets_archive(&self) -> bool {
        matches!(self, Self::Sql(sql) if Script::parse(&sql.text).is_ok_and(|it| it.sets_archive()))
    }

    /// Whether the command is known to keep to a token's [`crate::Restriction`].
    fn allows_restriction(&self) -> bool {
        match self {
            Self::Compare(compare) => matches!(compare.sides, Sides::Named(..)),
            _ => matches!(
                self,
                Self::Sql(_)
                    | Self::ReadEntity(_)
                    | Self::Import(_)
                    | Self::Export(_)
                    | Self::Explain(_)
                    | Self::Plan(_)
                    | Self::Tail(_)
                    | Self::SecretKey(_)
                    | Self::Health(_)
            ),
        }
    }

    /// Returns a scope that the command needs besides its [main one](Self::scope).
    pub fn second_scope(&self) -> Option<Scope> {
        match self {
            Self::Import(import) if import.options.on_conflict == OnConflict::Correct => {
                Some(Scope::Correct)
            }
            // A condition can read any table, and the output shows events.
            Self::Edit(_) => Some(Scope::Read),
            _ => None,
        }
    }

    /// Returns the text that `system.queries` shows, or `None` if the request is no query.
    pub fn description(&self) -> Option<String> {
        Some(match self {
            Self::Sql(sql) => sql.text.clone(),
            Self::Explain(question) => question.description(),
            Self::Export(export) if let Subject::Query(sql) = &export.subject => {
                format!("export: {sql}")
            }
            Self::Export(_) => "export".to_owned(),
            Self::Audit(_) => "audit".to_owned(),
            Self::Compare(_) => "compare".to_owned(),
            _ => return None,
        })
    }

    pub fn scope(&self) -> Result<Scope> {
        Ok(match self {
            Self::Sql(sql) => Scope::of_script(&Script::parse(&sql.text)?),
            Self::Import(_) | Self::SecretKey(_) => Scope::Append,
            // A branch may also change definitions.
            Self::Edit(edit) if matches!(edit.edit, Edit::ApplyBranch(_)) => Scope::Admin,
            Self::Compare(compare) if matches!(compare.sides, Sides::Applied(_)) => Scope::Admin,
            Self::Void(_) | Self::Edit(_) => Scope::Correct,
            Self::AddSchema(_)
            | Self::Close(_)
            | Self::Erase(_)
            | Self::SteerRun(_)
            | Self::Connect(_)
            | Self::Check(_)
            | Self::Maintain(_)
            | Self::Backup(_) => Scope::Admin,
            Self::ReadEntity(_)
            | Self::Explain(_)
            | Self::Compare(_)
            | Self::Audit(_)
            | Self::Export(_)
            | Self::Plan(_)
            | Self::Diff(_)
            | Self::Tail(_)
            | Self::Health(_) => Scope::Read,
        })
    }
}

/// A reply that holds plain bytes starts with this byte. JSON never does.
const PLAIN_BYTES: u8 = 0;

impl Reply {
    pub fn encode(&self) -> Result<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Ok([&[PLAIN_BYTES], &bytes[..]].concat()),
            other => serde_json::to_vec(other).map_err(Error::bug),
        }
    }

    pub fn decode(frame: &[u8]) -> Result<Self> {
        match frame {
            [PLAIN_BYTES, bytes @ ..] => Ok(Self::Bytes(bytes.to_vec())),
            json => serde_json::from_slice(json).map_err(|error| {
                Error::invalid(format!("the server is of another release: {error}"))
            }),
        }
    }
}
