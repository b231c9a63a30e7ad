//! Pulsar's client library is asynchronous. This module connects it, and lets a reader or a writer
//! call it from a thread that blocks.

mod reader;
mod writer;

use std::time::Duration;

use futures::executor::block_on;
use pulsar::error::{ConnectionError, ConsumerError, ProducerError, ServiceDiscoveryError};
use pulsar::proto::ServerError;
use pulsar::proto::command_get_topics_of_namespace::Mode;
use pulsar::{
    Authentication, ConnectionRetryOptions, OperationRetryOptions, Pulsar, TokioExecutor,
};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};
use tokio::runtime::Runtime;

pub use self::reader::open_reader;
pub use self::writer::open_producer;
use crate::{Address, tls};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Each connection has a runtime of its own, so that dropping it ends all of the library's tasks.
struct Connection {
    client: Pulsar<TokioExecutor>,
    tasks: Tasks,
    namespace: String,
    topic: String,
}

struct Tasks(Option<Runtime>);

impl Tasks {
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let _inside = self.0.as_ref().map(Runtime::enter);
        block_on(work)
    }

    fn ask<T>(&self, request: impl Future<Output = Result<T, pulsar::Error>>) -> Result<T> {
        let answer = self.wait(async { tokio::time::timeout(TIMEOUT, request).await });
        answer.map_err(|_| Error::unavailable("the broker does not answer"))?.map_err(explain)
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Connection {
    /// A message may wait for its receipt until `receipt_timeout` has passed.
    fn open(address: &Address, receipt_timeout: Duration) -> Result<Self> {
        tls::set_default();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().map_err(Error::unavailable)?;
        let tasks = Tasks(Some(runtime));
        let mut client = Err(Error::bug("a URL has no host"));
        for (host, port) in &address.servers {
            let scheme = if address.uses_tls() { "pulsar+ssl" } else { "pulsar" };
            let mut builder = Pulsar::builder(format!("{scheme}://{host}:{port}"), TokioExecutor)
                .with_connection_retry_options(ConnectionRetryOptions {
                    max_retries: 0,
                    ..ConnectionRetryOptions::default()
                })
                .with_operation_retry_options(OperationRetryOptions {
                    operation_timeout: receipt_timeout,
                    retry_delay: Duration::from_millis(500),
                    max_retries: Some(6),
                });
            if let Some(token) = address.password()? {
                builder =
                    builder.with_auth(Authentication { name: "token".into(), data: token.into() });
            }
            if let Some(path) = address.option("ca_file") {
                builder = builder.with_certificate_chain_file(path).map_err(|error| {
                    Error::invalid(format!("cannot read {}: {error}", quote(path)))
                })?;
            }
            client = tasks.ask(builder.build());
            if client.is_ok() {
                break;
            }
        }
        let (namespace, topic) = names(address)?;
        Ok(Self { client: client?, tasks, namespace, topic })
    }

    /// Asking a broker for a topic by name may make it, so it is looked for in the namespace's list.
    fn check_topic(&self) -> Result<()> {
        let list = self.client.get_topics_of_namespace(self.namespace.clone(), Mode::Persistent);
        let names = [self.topic.clone(), format!("{}-partition-0", self.topic)];
        let is_there = self.tasks.ask(list)?.iter().any(|name| names.contains(name));
        if !is_there {
            return Err(Error::not_found(format!("there is no topic {}", self.topic)));
        }
        Ok(())
    }

    /// Returns the partitions, each of which is a topic of its own. A topic that has none counts as
    /// its only one.
    fn partitions(&self) -> Result<Vec<String>> {
        Ok(match self.tasks.ask(self.client.lookup_partitioned_topic_number(&self.topic))? {
            0 => vec![self.topic.clone()],
            count => (0..count).map(|it| format!("{}-partition-{it}", self.topic)).collect(),
        })
    }
}

/// Returns the full names of the namespace and of the topic.
fn names(address: &Address) -> Result<(String, String)> {
    let namespace = match &address.path[..] {
        [tenant, namespace, _] => format!("{tenant}/{namespace}"),
        _ => "public/default".to_owned(),
    };
    let topic = format!("persistent://{namespace}/{}", address.topic()?);
    Ok((namespace, topic))
}

fn explain(error: pulsar::Error) -> Error {
    use pulsar::Error as Library;
    let (code, text) = match error {
        Library::Connection(cause)
        | Library::Consumer(ConsumerError::Connection(cause))
        | Library::Producer(ProducerError::Connection(cause))
        | Library::ServiceDiscovery(ServiceDiscoveryError::Connection(cause)) => match cause {
            ConnectionError::PulsarError(code, text) => (code, text),
            // The library keeps the cause to itself.
            ConnectionError::Io(cause) if cause.kind() == std::io::ErrorKind::Other => {
                return Error::unavailable(
                    "the broker did not accept the connection. Check the port, tls, ca_file and the token",
                );
            }
            other => return Error::unavailable(other),
        },
        Library::ServiceDiscovery(ServiceDiscoveryError::Query(code, text)) => (code, text),
        Library::Consumer(ConsumerError::Io(cause)) => {
            return Error::invalid(format!("a message cannot be decompressed: {cause}"));
        }
        other => return Error::unavailable(other),
    };
    let kind = match code {
        Some(ServerError::AuthenticationError) => ErrorKind::Unauthenticated,
        Some(ServerError::AuthorizationError) => ErrorKind::Forbidden,
        Some(ServerError::TopicNotFound) => ErrorKind::NotFound,
        Some(ServerError::IncompatibleSchema | ServerError::TopicTerminatedError) => {
            ErrorKind::InvalidInput
        }
        _ => ErrorKind::Unavailable,
    };
    let code = code.unwrap_or(ServerError::UnknownError);
    Error::new(kind, format!("the broker answers {code:?}: {}", text.unwrap_or_default()))
}
