//! Recorded calls have credentials in them. A recording holds a placeholder for each, and never the
//! value.
//!
//! ```text
//! authorization: Bearer 8f3a…      -->  authorization: Bearer reprise-secret-5d1c07e2a9b4f366
//! ```
//!
//! A placeholder is a hash of the value under the store's key. So one value has the same placeholder
//! in every call, and the calls of one login can be found without knowing its token.

mod conceal;
mod issued;
pub mod labelled;
pub mod names;
mod resolve;
mod table;
pub mod tokens;

pub use self::conceal::Concealer;
pub use self::labelled::without_credentials;
pub use self::names::plain;
pub use self::resolve::{Secret, SecretPlace, Secrets, renew_kept_headers};
pub use self::tokens::Tokens;
