//! The benchmark's producers. They send the same events to Reprise or to Redis, and print the rate,
//! the latencies and the delay to a subscriber as CSV.
//!
//! `append_load URL|FOLDER CLIENTS EVENTS_AT_A_TIME SECONDS [subscribe|unary|paced]`
//!
//! A client of Reprise keeps one `AppendStream` open, as one of Redis keeps its connection, and
//! waits for each answer. With `unary` it makes a call of `Append` each time. With `paced` it keeps
//! a schedule until standard input ends, and a latency counts from when its append was due.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use redis::aio::MultiplexedConnection;
use reprise_client::proto::{
    AppendRequest, AppendResult, SubscribeRequest, append_result, subscribe_request::Start,
};
use reprise_client::{BusinessTime, Client, Event, Options};
use reprise_db::Database;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Its id, and its names and values in turn.
type StreamEntry = (String, Vec<String>);

const ENTITIES: u64 = 100_000;
const PACE: Duration = Duration::from_millis(10);
const USAGE: &str =
    "usage: append_load URL|FOLDER CLIENTS EVENTS_AT_A_TIME SECONDS [subscribe|unary|paced]";

static HAS_INPUT_ENDED: AtomicBool = AtomicBool::new(false);

enum Target {
    Library(Box<Database>),
    Reprise(Box<Client>),
    Stream(mpsc::Sender<AppendRequest>, Box<tonic::Streaming<AppendResult>>),
    Redis(MultiplexedConnection),
}

impl Target {
    async fn connect(url: &str, is_unary: bool) -> Result<Self> {
        if !url.contains("://") {
            return Ok(Self::Library(Box::new(Database::open(url)?)));
        }
        if url.starts_with("redis:") {
            let settings = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            return Ok(Self::Redis(
                redis::Client::open(url)?
                    .get_multiplexed_async_connection_with_config(&settings)
                    .await?,
            ));
        }
        if is_unary {
            return Ok(Self::Reprise(Box::new(Client::new(url, Options::default())?)));
        }
        let mut grpc = tonic::client::Grpc::new(
            tonic::transport::Endpoint::new(url.to_owned())?.connect().await?,
        );
        grpc.ready().await?;
        let (sender, requests) = mpsc::channel(1);
        let path = "/replay.v1.EventStore/AppendStream".parse()?;
        let results = grpc.streaming(
            tonic::Request::new(ReceiverStream::new(requests)),
            path,
            tonic_prost::ProstCodec::default(),
        );
        Ok(Self::Stream(sender, Box::new(results.await?.into_inner())))
    }

    async fn send(&mut self, events: impl Iterator<Item = Event>) -> Result<()> {
        match self {
            Self::Library(database) => drop(database.append(events)?),
            Self::Reprise(client) => drop(client.append(events).await?),
            Self::Stream(requests, results) => {
                requests
                    .send(AppendRequest {
                        events: events.map(Into::into).collect(),
                        ..Default::default()
                    })
                    .await?;
                let result = results.message().await?.and_then(|result| result.result);
                if !matches!(result, Some(append_result::Result::Response(_))) {
                    return Err(format!("{result:?}").into());
                }
            }
            Self::Redis(connection) => {
                let mut pipeline = redis::pipe();
                for event in events {
                    let reprise_client::Payload::Json(payload) = event.payload else { continue };
                    let texts = [
                        ("trace", event.trace_id),
                        ("id", event.event_id),
                        ("entity", event.entity_id),
                        ("type", event.event_type),
                        ("payload", payload),
                    ];
                    pipeline
                        .cmd("XADD")
                        .arg(event.entity_type)
                        .arg("*")
                        .arg(&texts)
                        .arg("time")
                        .arg(event.business_time.to_unix().0)
                        .ignore();
                }
                pipeline.exec_async(connection).await?;
            }
        }
        Ok(())
    }

    /// Tells `on_event` each event's trace, until it is dropped.
    async fn follow(self, mut on_event: impl FnMut(&str)) -> Result<()> {
        match self {
            Self::Reprise(client) => {
                let mut subscription = client
                    .subscribe(SubscribeRequest {
                        start: Some(Start::FromNow(true)),
                        ..Default::default()
                    })
                    .await?;
                loop {
                    subscription
                        .next()
                        .await?
                        .events
                        .into_iter()
                        .filter_map(|envelope| envelope.event?.header)
                        .for_each(|header| on_event(&header.trace_id));
                }
            }
            Self::Stream(..) | Self::Library(_) => Err("this target does not subscribe".into()),
            Self::Redis(mut connection) => {
                let mut after = "$".to_owned();
                loop {
                    let read = redis::cmd("XREAD")
                        .arg(&["COUNT", "10000", "BLOCK", "0", "STREAMS", "orders", &after])
                        .clone();
                    let streams: Vec<(String, Vec<StreamEntry>)> =
                        read.query_async(&mut connection).await?;
                    for (id, fields) in streams.into_iter().flat_map(|(_, entries)| entries) {
                        on_event(&fields[1]);
                        after = id;
                    }
                }
            }
        }
    }
}

/// Its trace is when it was made, in microseconds since `started`.
fn event(time: BusinessTime, started: Instant) -> Event {
    let id = rand::random::<u64>();
    let entity = rand::random_range(0..ENTITIES);
    let payload = format!(
        r#"{{"status":"PAID","amount":{}.{:02},"region":"r{}"}}"#,
        id % 500,
        id % 100,
        entity % 20
    );
    let mut event = Event::new("orders", format!("ORD-{entity}"), time)
        .with_id(format!("{id:016x}"))
        .with_type("Paid")
        .with_json(payload);
    event.trace_id = started.elapsed().as_micros().to_string();
    event
}

/// The 50th, the 99th, the 99.9th and the highest, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |per_mille: usize| {
        let time = times.get(times.len().saturating_sub(1) * per_mille / 1000);
        format!("{:.2}", time.map_or(0.0, Duration::as_secs_f64) * 1e3)
    };
    [500, 990, 999, 1000].map(at).join(",")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, clients, batch, seconds, mode @ ..] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let batch: usize = batch.parse()?;
    let length = Duration::from_secs(seconds.parse()?);
    let time: BusinessTime = "2024-03-15T10:00:00Z".parse()?;
    let targets =
        try_join_all((0..clients.parse()?).map(|_: usize| Target::connect(url, mode == ["unary"])))
            .await?;
    let started = Instant::now();
    let mut delays = Vec::new();
    let is_paced = mode == ["paced"];
    if is_paced {
        std::thread::spawn(|| {
            std::io::stdin().lines().count();
            HAS_INPUT_ENDED.store(true, Ordering::Relaxed);
        });
    }
    let produce = async |mut target: Target| -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        while started.elapsed() < length && !HAS_INPUT_ENDED.load(Ordering::Relaxed) {
            let mut due = Instant::now();
            if is_paced {
                due = started + PACE * latencies.len() as u32;
                tokio::time::sleep_until(due.into()).await;
            }
            target.send((0..batch).map(|_| event(time, started))).await?;
            latencies.push(due.elapsed());
        }
        Ok(latencies)
    };
    let on_event = |trace: &str| {
        delays.extend(
            trace.parse().map(|made| started.elapsed().saturating_sub(Duration::from_micros(made))),
        )
    };
    let latencies = tokio::select! {
        latencies = try_join_all(targets.into_iter().map(produce)) => latencies?.concat(),
        failed = async { Target::connect(url, true).await?.follow(on_event).await }, if mode == ["subscribe"] => return failed,
    };
    let events = latencies.len() * batch;
    println!(
        "events,per_second,p50_ms,p99_ms,p999_ms,max_ms,delay_p50_ms,delay_p99_ms,delay_p999_ms,delay_max_ms"
    );
    println!(
        "{events},{:.0},{},{}",
        events as f64 / started.elapsed().as_secs_f64(),
        percentiles(latencies),
        percentiles(delays)
    );
    Ok(())
}
