//! This module reads SQL text. Everything works on the parser's tokens, so text in quotes stays
//! text.

pub mod connectors;
pub mod parameters;
pub mod pieces;
pub mod postgres;
pub mod references;
pub mod statement;
pub mod time_clauses;
pub mod tokens;
pub mod words;
