//! Reprise has one error type. Its kind tells a program what to do next, and its message tells a
//! person where the fault is.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Everything in Reprise that can fail returns this result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Errors are grouped by what the caller does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong. Change it.
    InvalidInput,
    /// The store, table, version or event does not exist.
    NotFound,
    /// An id has other content, or an entity is not at the expected sequence.
    Conflict,
    /// The disk failed, or the server is busy or out of reach. Send the same request again, after
    /// reopening a store of one's own.
    Unavailable,
    /// The disk failed during a commit, which may be stored or not. Events that have ids can be
    /// sent again, as after [`Self::Unavailable`].
    OutcomeUnknown,
    /// Stored data is damaged. The message names the file.
    Corrupt,
    /// The caller cancelled the work.
    Cancelled,
    /// The server wants a token, or does not know this one.
    Unauthenticated,
    /// The token lacks the scope for this.
    Forbidden,
    /// The request is beyond a limit of size, memory or time.
    TooLarge,
    /// Reprise itself is at fault.
    Bug,
}

/// An error has a kind, and a message that names the place and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Makes an error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), cause: None }
    }

    /// Says what the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says whether a later try, or one at another server, may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[doc(hidden)]
    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    #[doc(hidden)]
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    #[doc(hidden)]
    pub fn too_large(message: impl Display) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    #[doc(hidden)]
    pub fn bug(message: impl Display) -> Self {
        Self::new(ErrorKind::Bug, format!("internal error: {message}"))
    }

    /// Marks a failure of work that may have been committed before it failed.
    #[doc(hidden)]
    pub fn with_unknown_outcome(self) -> Self {
        if !matches!(self.kind, ErrorKind::Unavailable) {
            return self;
        }
        Self { kind: ErrorKind::OutcomeUnknown, ..self }.at("it is unknown whether this was stored")
    }

    /// Puts the place in front of the message.
    #[doc(hidden)]
    pub fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    #[doc(hidden)]
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.cause = Some(Arc::new(cause));
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// Says whether sending the same events again cannot help, while other events may still be
/// accepted.
pub fn is_fault_of_events(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Conflict | ErrorKind::TooLarge)
}

/// Returns the message that says what happened. A library's outer messages often say no more than
/// "error".
pub fn innermost_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost_cause)
}
