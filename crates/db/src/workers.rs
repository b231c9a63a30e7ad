//! Sharing queries with other processes that read the same store.

use std::sync::Arc;

use reprise_model::Result;
use reprise_query::workers::{self, Workers};
use tonic::service::Routes;

use crate::Database;

impl Database {
    /// The same store, with queries that the workers at these addresses share.
    #[doc(hidden)]
    pub fn with_workers(self, addresses: &[String], token: &str) -> Result<Self> {
        Ok(Self { workers: Some(Arc::new(Workers::new(addresses, token)?)), ..self })
    }

    /// The service of the worker at `url`, with so many bytes for its queries. It checks no token.
    #[doc(hidden)]
    pub fn worker_routes(&self, url: &str, memory: u64) -> Result<Routes> {
        workers::routes(self.store.clone(), url, memory)
    }
}
