//! This module defines the command line, and hands each command to its own module. The doc comments
//! on the types that clap derives are the text of `--help`.

mod audit;
mod backup;
mod branch;
mod case;
mod check;
mod close;
mod compare;
mod connectors;
mod demo;
mod diff;
mod edit;
mod entity;
mod erase;
mod explain;
mod export;
mod import;
mod maintain;
mod manual;
mod record;
mod replay;
mod schema;
mod script;
mod serve;
mod shell;
mod sql;
mod status;
mod tail;
mod worker;

use clap::{Parser, Subcommand};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::AnyFormat;

/// Records business events in an immutable log, shows any entity at any moment, and replays them.
#[derive(Parser)]
#[command(
    name = "reprise",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  reprise demo
  reprise import orders.csv --entity-type orders --entity-id order_id --time updated_at
  reprise sql \"SELECT * FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 10:00'\"
  reprise replay --entity orders/ORD-1 --speed 10x
  reprise serve

Exit status: 0 done, 1 failed, 2 wrong usage, 3 problems found."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    Demo(demo::Demo),
    Import(Box<import::Import>),
    Export(Box<export::Export>),
    Ingest(Box<connectors::Ingest>),
    Sync(connectors::Sync),
    Sql(sql::Sql),
    /// Show one entity, now or at any moment
    #[command(after_help = "\
Examples:
  reprise state orders ORD-1
  reprise state orders ORD-1 --at '2024-03-15 10:00'         what had happened by then
  reprise state orders ORD-1 --known-at '2024-03-15 10:00'   what was recorded by then")]
    State(entity::Entity),
    /// List one entity's events, in entity order
    #[command(after_help = "Example:\n  reprise history orders ORD-1 --format jsonl")]
    History(entity::Entity),
    /// Show which event set each field of an entity, who sent it, and the value that it replaced
    #[command(after_help = "\
Examples:
  reprise blame orders ORD-1
  reprise blame orders ORD-1 --known-at '2024-03-15 23:00'")]
    Blame(entity::Entity),
    Explain(explain::Explain),
    Compare(compare::Compare),
    Restate(compare::Restate),
    Audit(audit::Audit),
    Record(Box<record::Record>),
    Replay(Box<replay::Replay>),
    Run(replay::Steer),
    Diff(diff::Diff),
    Minimize(Box<case::Minimize>),
    /// Write and run cases, which are tests in one file each
    #[command(subcommand)]
    Case(case::Case),
    Void(edit::Void),
    Correct(edit::Correct),
    /// Try changes out on a branch, and make them on the main line
    #[command(subcommand)]
    Branch(branch::Branch),
    Close(close::Close),
    Erase(erase::Erase),
    Serve(Box<serve::Serve>),
    Worker(worker::Worker),
    Tail(tail::Tail),
    /// Register the types of Protobuf payloads
    #[command(subcommand)]
    Schema(schema::Schema),
    /// Show how the store is doing. Exits 3 if it refuses writes or a view has failed
    #[command(after_help = "Example:\n  reprise status --store http://127.0.0.1:7420")]
    Status,
    Check(check::Check),
    Maintain(maintain::Maintain),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Share(backup::Share),
    Completions(manual::Completions),
    Man(manual::Man),
}

pub fn run(Arguments { command, common }: Arguments) -> Result {
    let is_arrow_of_sql =
        matches!(command, Command::Sql(_)) && common.format == Some(AnyFormat::ArrowStream);
    if !matches!(command, Command::Export(_))
        && !is_arrow_of_sql
        && common.format.is_some_and(|format| format.printed().is_none())
    {
        return Err(Failure::usage("that format is only for `reprise export`"));
    }
    if let Some(rule) = common.branch.as_ref().and(without_branches(&command)) {
        return Err(Failure::Usage(format!("{rule}, so this command takes no --branch")));
    }
    if common.stale && !common.is_server() {
        return Err(Failure::usage("--stale is for a server's URL"));
    }
    match command {
        Command::Demo(demo) => demo.run(&common),
        Command::Import(import) => import.run(&common),
        Command::Export(export) => export.run(&common),
        Command::Ingest(ingest) => ingest.run(&common),
        Command::Sync(sync) => sync.run(&common),
        Command::Completions(completions) => completions.run(),
        Command::Man(man) => man.run(),
        Command::Sql(sql) => sql.run(&common),
        Command::State(entity) => entity.state(&common),
        Command::History(entity) => entity.history(&common),
        Command::Blame(entity) => entity.blame(&common),
        Command::Explain(explain) => explain.run(&common),
        Command::Audit(audit) => audit.run(&common),
        Command::Erase(erase) => erase.run(&common),
        Command::Replay(replay) => replay.run(&common),
        Command::Record(record) => record.run(&common),
        Command::Run(steer) => steer.run(&common),
        Command::Diff(diff) => diff.run(&common),
        Command::Minimize(minimize) => minimize.run(&common),
        Command::Case(case) => case.run(&common),
        Command::Void(void) => void.run(&common),
        Command::Correct(correct) => correct.run(&common),
        Command::Branch(branch) => branch.run(&common),
        Command::Close(close) => close.run(&common),
        Command::Compare(compare) => compare.run(&common),
        Command::Restate(restate) => restate.run(&common),
        Command::Serve(serve) => serve.run(&common),
        Command::Worker(worker) => worker.run(&common),
        Command::Tail(tail) => tail.run(&common),
        Command::Schema(schema) => schema.run(&common),
        Command::Status => status::run(&common),
        Command::Check(check) => check.run(&common),
        Command::Maintain(maintain) => maintain.run(&common),
        Command::Backup(backup) => backup.run(&common),
        Command::Restore(restore) => restore.run(&common),
        Command::Share(share) => share.run(&common),
    }
}

/// Says why a command takes no `--branch`, or returns `None` if it takes one.
fn without_branches(command: &Command) -> Option<&'static str> {
    Some(match command {
        Command::Erase(_) => "an erasure reaches every branch",
        Command::Check(_) | Command::Maintain(_) => "checks and maintenance cover every branch",
        Command::Backup(_) | Command::Restore(_) => "a backup holds every branch",
        Command::Share(_) => "every branch moves with the store",
        Command::Serve(_) | Command::Worker(_) => "each request chooses its own branch",
        Command::Record(_) | Command::Ingest(_) | Command::Demo(_) => {
            "new traffic goes to the main line"
        }
        Command::Sync(_) | Command::Close(_) => "sinks and closed periods belong to the main line",
        Command::Run(_) | Command::Diff(_) => "a run is known by its name",
        Command::Branch(_) => "the branch is named after the command",
        Command::Completions(_) | Command::Man(_) => "no store is read",
        _ => return None,
    })
}
