//! One module for each command, or each few that belong together.

pub mod audit;
pub mod backup;
pub mod branch;
pub mod care;
pub mod case;
pub mod close;
pub mod compare;
pub mod connectors;
pub mod demo;
pub mod diff;
pub mod edit;
pub mod entity;
pub mod erase;
pub mod explain;
pub mod export;
pub mod import;
pub mod manual;
pub mod record;
pub mod replay;
pub mod schema;
pub mod serve;
mod shell;
pub mod sql;
pub mod status;
pub mod tail;
pub mod worker;

use crate::arguments::{Arguments, Command};
use crate::failure::{Failure, Result};
use crate::output::AnyFormat;

pub fn run(Arguments { command, common }: Arguments) -> Result {
    let is_arrow_of_sql =
        matches!(command, Command::Sql(_)) && common.format == Some(AnyFormat::ArrowStream);
    if !matches!(command, Command::Export(_))
        && !is_arrow_of_sql
        && common.format.is_some_and(|format| format.printed().is_none())
    {
        return Err(Failure::Usage("that format is only for `reprise export`".to_owned()));
    }
    if let Some(rule) = common.branch.as_ref().and(without_branches(&command)) {
        return Err(Failure::Usage(format!("{rule}, so this command takes no --branch")));
    }
    if common.stale && !common.is_server() {
        return Err(Failure::Usage("--stale is for a server's URL".to_owned()));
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

/// Why a command is not about one branch, if it is not.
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
