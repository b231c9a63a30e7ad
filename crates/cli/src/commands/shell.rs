//! The SQL shell reads statements from a terminal and runs them one at a time. Ctrl-C cancels a
//! query and keeps the shell open.

use std::path::{Path, PathBuf};

use reprise_engine::{QueryOptions, Script};
use rustyline::error::ReadlineError;
use rustyline::history::{DefaultHistory, History};
use rustyline::{Config, DefaultEditor};

use super::script;
use crate::failure::{Failure, Result};
use crate::output::Format;
use crate::store::Store;
use crate::{interrupt, terminal};

pub fn run(store: &Store, mut options: QueryOptions, format: Format) -> Result {
    let failed =
        |error: ReadlineError| Failure::Failed(format!("cannot use the terminal: {error}"));
    let path = std::env::var_os("HOME").map(|home| PathBuf::from(home).join(".reprise_history"));
    let mut history = DefaultHistory::new();
    // The shell works without a history, as on its first run.
    if let Some(path) = &path {
        let _ = history.load(path);
    }
    terminal::say(
        "End each statement with ; and the shell with Ctrl-D. SHOW TABLES; lists the tables.",
    );
    while let Some(statement) = read_statement(&mut history, path.as_deref()).map_err(failed)? {
        // Only the end of the process stops a statement that writes.
        let writes = Script::parse(&statement).is_ok_and(|script| script.writes());
        let run = || script::run(store, statement, &mut options, format);
        let outcome = if writes { run() } else { interrupt::catching(run) };
        match outcome {
            Err(Failure::ClosedPipe) => break,
            Err(failure) => terminal::say(format!("error: {failure}")),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Gives `None` when the user leaves. An editor takes Ctrl-C for itself as long as it exists, so
/// each statement has one of its own.
fn read_statement(
    history: &mut DefaultHistory,
    path: Option<&Path>,
) -> rustyline::Result<Option<String>> {
    let mut editor = DefaultEditor::with_history(Config::default(), std::mem::take(history))?;
    let mut text = String::new();
    while !Script::is_complete(&text) {
        match editor.readline(if text.is_empty() { "reprise> " } else { "     ..> " }) {
            Ok(line)
                if text.is_empty()
                    && matches!(line.trim().trim_end_matches(';'), "exit" | "quit" | "\\q") =>
            {
                return Ok(None);
            }
            Ok(line) if text.is_empty() && line.trim().is_empty() => {}
            Ok(line) => text = text + &line + "\n",
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    editor.add_history_entry(text.trim_end())?;
    if let Some(path) = path {
        let _ = editor.append_history(path);
    }
    *history = std::mem::take(editor.history_mut());
    Ok(Some(text))
}
