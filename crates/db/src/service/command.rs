//! The commands of `reprise` as requests with streamed replies, so that they are written once for
//! folders and servers. Both ends must be of one release.

use reprise_inspect::{Audit, Question};
use reprise_model::{Error, ErrorKind, OnConflict, Result, Zone};
use reprise_replay::{DiffSpec, PlanRequest};
use serde::{Deserialize, Serialize};

use super::{Connect, Export, FeedRequest, Script, Subject};
use crate::{CheckOptions, Erasure, ImportOptions, Maintenance, QueryOptions, Value};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Sql {
        text: String,
        options: QueryOptions,
    },
    State {
        entity_type: String,
        entity_id: String,
        options: QueryOptions,
    },
    History {
        entity_type: String,
        entity_id: String,
        options: QueryOptions,
    },
    /// The input is the file. A mapping leaves `time_value` out when it is serialised.
    Import {
        name: String,
        options: Box<ImportOptions>,
        time_value: Option<String>,
        keeps_rejects: bool,
    },
    /// The replies are the bytes of the file.
    Export(Box<Export>),
    Void {
        entity_type: String,
        event_id: String,
    },
    Erase {
        erasure: Erasure,
        dry_run: bool,
    },
    /// The replies are the bytes of an [`super::inspect::Explanation`], as JSON.
    Explain(Box<Question>),
    Blame {
        entity_type: String,
        entity_id: String,
        options: QueryOptions,
    },
    Audit {
        audit: Audit,
        timezone: Option<Zone>,
    },
    /// The input is the descriptor set.
    AddSchema,
    /// The replies are read by [`super::receive_plan`].
    Plan(Box<PlanRequest>),
    SteerRun {
        name: String,
        command: String,
    },
    Diff(DiffSpec),
    /// For a consumer, one byte of input answers each [`Reply::Lines`], and acknowledges it.
    Tail {
        feed: FeedRequest,
        timezone: Option<Zone>,
        follows: bool,
        limit: Option<u64>,
    },
    /// Runs a source or a sink. It stops at the first byte of input, or at its end.
    Connect(Box<Connect>),
    Check(CheckOptions),
    Maintain(Maintenance),
    /// The files of the newest version, but for the bytes of those that have these names and sizes.
    Backup {
        present: Vec<(String, u64)>,
    },
    /// The key with which a recorder makes the placeholders of credentials.
    SecretKey,
    Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// A result begins. Its rows follow, and then [`Self::End`].
    Table(Vec<String>),
    Rows(Vec<Vec<Value>>),
    End,
    /// JSON Lines.
    Lines(Vec<String>),
    /// A file begins. If it is new, its bytes follow.
    File {
        name: String,
        is_new: bool,
    },
    /// Of a file, of rejected rows, or of a plan.
    Bytes(Vec<u8>),
    /// A label such as `hint`, and a message for the user.
    Note(String, String),
    /// The command has done its work, and something is amiss that the user must not overlook.
    Problem(String),
    Waiting,
    Progress {
        view: Option<String>,
        done: u64,
        total: u64,
    },
    /// Says nothing. Sending it shows whether anybody still listens.
    Idle,
    /// The last reply, with the command's own result.
    Done(serde_json::Value),
    Failed(ErrorKind, String),
}

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Read,
    Append,
    /// Voiding and correcting, which change what is already stored.
    Correct,
    Admin,
}

impl Scope {
    pub fn of_script(script: &Script) -> Self {
        if script.writes() { Self::Admin } else { Self::Read }
    }
}

impl Request {
    pub(super) fn may_commit(&self) -> bool {
        match self {
            Self::Import { options, .. } => !options.dry_run,
            Self::Maintain(work) => !work.dry_run,
            Self::Sql { .. } => self.scope().is_ok_and(|scope| scope == Scope::Admin),
            _ => matches!(self, Self::Void { .. } | Self::AddSchema | Self::Connect(_)),
        }
    }

    pub(super) fn sets_archive(&self) -> bool {
        matches!(self, Self::Sql { text, .. } if Script::parse(text).is_ok_and(|it| it.sets_archive()))
    }

    /// Whether it also needs [`Scope::Correct`].
    pub fn corrects(&self) -> bool {
        matches!(self, Self::Import { options, .. } if options.on_conflict == OnConflict::Correct)
    }

    /// What `system.queries` shows of a request that is a query.
    pub fn description(&self) -> Option<String> {
        Some(match self {
            Self::Sql { text, .. } => text.clone(),
            Self::Explain(question) => question.description(),
            Self::Export(export) if let Subject::Query(sql) = &export.subject => {
                format!("export: {sql}")
            }
            Self::Export(_) => "export".to_owned(),
            Self::Audit { .. } => "audit".to_owned(),
            _ => return None,
        })
    }

    pub fn scope(&self) -> Result<Scope> {
        Ok(match self {
            Self::Sql { text, .. } => Scope::of_script(&Script::parse(text)?),
            Self::Import { .. } | Self::SecretKey => Scope::Append,
            Self::Void { .. } => Scope::Correct,
            Self::AddSchema
            | Self::Erase { .. }
            | Self::SteerRun { .. }
            | Self::Connect(_)
            | Self::Check(_)
            | Self::Maintain(_)
            | Self::Backup { .. } => Scope::Admin,
            Self::State { .. }
            | Self::History { .. }
            | Self::Explain(_)
            | Self::Blame { .. }
            | Self::Audit { .. }
            | Self::Export(_)
            | Self::Plan(_)
            | Self::Diff(_)
            | Self::Tail { .. }
            | Self::Status => Scope::Read,
        })
    }
}

/// The first byte of a reply that holds plain bytes. JSON never starts with it.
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
