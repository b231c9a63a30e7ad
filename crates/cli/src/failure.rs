//! A failure says why a command did not finish. Its variant decides the exit status, on which
//! scripts and `git bisect` rely.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    Store(reprise_engine::Error),
    Failed(String),
    Usage(String),
    ProblemsFound(String),
    /// A case could not tell whether its bug is there.
    NoVerdict(String),
    /// Whoever read the output has had enough.
    ClosedPipe,
}

impl Failure {
    pub fn with_file(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::Failed(format!("cannot {action} {}: {error}", path.display()))
    }

    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::ClosedPipe => 0,
            Self::Store(_) | Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::ProblemsFound(_) => 3,
            // `git bisect run` then skips the commit.
            Self::NoVerdict(_) => 125,
        }
    }
}

/// Reads a file of text, and names the file if that fails.
pub fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Failure::with_file("read", path, &error))
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(message)
            | Self::Usage(message)
            | Self::ProblemsFound(message)
            | Self::NoVerdict(message) => f.write_str(message),
            Self::Store(error) => error.fmt(f),
            Self::ClosedPipe => f.write_str("the output is closed"),
        }
    }
}

impl From<reprise_engine::Error> for Failure {
    fn from(error: reprise_engine::Error) -> Self {
        Self::Store(error)
    }
}

/// A bare I/O error is taken for a failed write to standard output. Errors of files go through
/// [`Failure::with_file`].
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::ClosedPipe
        } else {
            Self::Failed(format!("cannot write the output: {error}"))
        }
    }
}

impl From<csv::Error> for Failure {
    fn from(error: csv::Error) -> Self {
        match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => Self::Failed(format!("cannot write CSV: {other:?}")),
        }
    }
}
