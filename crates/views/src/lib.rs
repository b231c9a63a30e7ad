//! Internal to Reprise.
