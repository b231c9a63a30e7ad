//! `reprise status` shows the health of one store, or the role and the lag of each server of a
//! cluster.

use reprise_engine::{Status, Value, command};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, amount, count, names};
use crate::terminal;

pub fn run(common: &Common) -> Result {
    match common.for_each_server() {
        servers if servers.len() > 1 => of_cluster(common, &servers),
        _ => of_store(common),
    }
}

fn ask(common: &Common) -> Result<(Status, Vec<String>)> {
    let command::Report { status, failed_views } = common.open()?.call(command::Health).finish()?;
    let problems = status.write_failure.iter().cloned().chain(failed_views).collect();
    Ok((status, problems))
}

fn role(status: &Status) -> &'static str {
    if status.cluster.as_ref().is_none_or(|cluster| cluster.is_writer) {
        "writer"
    } else {
        "follower"
    }
}

/// Prints a row for each server.
fn of_cluster(common: &Common, servers: &[Common]) -> Result {
    let mut rows = Vec::new();
    let mut problems = Vec::new();
    let mut has_writer = false;
    for server in servers {
        let url = server.place().display().to_string();
        let (cells, own) = match ask(server) {
            Ok((status, own)) => {
                has_writer |= role(&status) == "writer";
                let lag = status.cluster.as_ref().map_or(0.0, |cluster| cluster.lag_seconds);
                let role = role(&status).to_owned();
                let lag = Value::Decimal(format!("{lag:.1}"));
                ([Value::Text(role), Value::Integer(status.version), lag], own)
            }
            Err(failure @ Failure::Usage(_)) => return Err(failure),
            Err(failure) => ([Value::Null, Value::Null, Value::Null], vec![failure.to_string()]),
        };
        problems.extend(own.iter().map(|problem| format!("{url}: {problem}")));
        rows.push(Ok([Value::Text(url)].into_iter().chain(cells).collect()));
    }
    if !has_writer {
        problems.push("none of these servers is the writer".to_owned());
    }
    terminal::say_each("problem", &problems);
    let header = names(["server", "role", "version", "lag_seconds"]);
    output::rows(common.format(), &header, rows.into_iter())?;
    verdict(&problems)
}

fn verdict(problems: &[String]) -> Result {
    match problems.len() as u64 {
        0 => Ok(()),
        count => Err(Failure::ProblemsFound(format!("the store has {}", amount(count, "problem")))),
    }
}

fn of_store(common: &Common) -> Result {
    let (status, problems) = ask(common)?;
    terminal::say_each("problem", &problems);
    let size = indicatif::HumanBytes;
    let mut lines = vec![
        format!(
            "version    {}, with {} of {}",
            status.version,
            amount(status.events as u64, "event"),
            amount(status.entity_types as u64, "entity type")
        ),
        format!("server     {}", status.server.as_deref().unwrap_or("none")),
        format!(
            "archive    {} in {}",
            size(status.archive_bytes),
            amount(status.archive_files as u64, "file")
        ),
        format!(
            "log        {}, archived until {:.0} s ago",
            size(status.log_bytes),
            status.unarchived_seconds
        ),
        format!("free disk  {}", size(status.free_disk_bytes)),
        format!("views      {}", status.views),
    ];
    let cluster = status.cluster.as_ref();
    if let Some(cluster) = cluster {
        let writer = terminal::printable(cluster.writer.as_deref().unwrap_or("no server"));
        lines.push(match cluster.is_writer {
            true => "role       writer".to_owned(),
            false => {
                format!("role       follower of {writer}, current {:.1} s ago", cluster.lag_seconds)
            }
        });
        lines.push(format!("cache      {}", size(cluster.cached_bytes)));
    }
    let remote = status.remote_archive.as_ref();
    lines.extend(remote.map(|it| {
        format!("remote     {}, through version {}", terminal::printable(&it.url), it.version)
    }));
    let consumers = status.consumers.iter();
    lines.extend(consumers.clone().map(|it| {
        format!(
            "consumer   {}: {} behind, {} parked",
            terminal::printable(&it.name),
            it.lag_events,
            it.parked_events
        )
    }));
    let consumers = consumers.map(|it| {
        let cells = [
            ("name", Value::Text(it.name.clone())),
            ("lag_events", Value::Integer(it.lag_events)),
            ("parked_events", count(it.parked_events as u64)),
        ];
        Value::Map(cells.map(|(name, value)| (name.to_owned(), value)).into())
    });
    let record = vec![
        ("ok", Value::Bool(problems.is_empty())),
        ("version", Value::Integer(status.version)),
        ("events", Value::Integer(status.events)),
        ("entity_types", count(status.entity_types as u64)),
        ("server", status.server.clone().map_or(Value::Null, Value::Text)),
        ("role", cluster.map_or(Value::Null, |_| Value::Text(role(&status).to_owned()))),
        ("lag_seconds", cluster.map_or(Value::Null, |it| Value::Float(it.lag_seconds))),
        ("archive_files", count(status.archive_files as u64)),
        ("archive_bytes", count(status.archive_bytes)),
        ("log_bytes", count(status.log_bytes)),
        ("unarchived_seconds", Value::Float(status.unarchived_seconds)),
        ("remote_archive", remote.map_or(Value::Null, |it| Value::Text(it.url.clone()))),
        ("remote_version", remote.map_or(Value::Null, |it| Value::Integer(it.version))),
        ("free_disk_bytes", count(status.free_disk_bytes)),
        ("views", count(status.views as u64)),
        ("consumers", Value::List(consumers.collect())),
        ("problems", Value::List(problems.iter().cloned().map(Value::Text).collect())),
    ];
    output::report(common.format(), &lines.join("\n"), record)?;
    verdict(&problems)
}
