//! The SQL shell.

use std::path::PathBuf;

use reprise_db::QueryOptions;
use reprise_db::service::Script;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::sql::run_script;
use crate::failure::{Failure, Result};
use crate::output::Format;
use crate::store::Store;
use crate::{interrupt, terminal};

pub fn run(store: &Store, mut options: QueryOptions, format: Format) -> Result {
    let failed =
        |error: ReadlineError| Failure::Failed(format!("cannot use the terminal: {error}"));
    let mut editor = DefaultEditor::new().map_err(failed)?;
    let history = std::env::var_os("HOME").map(|home| PathBuf::from(home).join(".reprise_history"));
    // The shell works without a history, as on its first run.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    terminal::say(
        "End each statement with ; and the shell with Ctrl-D. SHOW TABLES; lists the tables.",
    );
    let mut text = String::new();
    loop {
        match editor.readline(if text.is_empty() { "reprise> " } else { "     ..> " }) {
            Ok(line)
                if text.is_empty()
                    && matches!(line.trim().trim_end_matches(';'), "exit" | "quit" | "\\q") =>
            {
                return Ok(());
            }
            Ok(line) if text.is_empty() && line.trim().is_empty() => {}
            Ok(line) => text = text + &line + "\n",
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        }
        if Script::is_complete(&text) {
            let statement = std::mem::take(&mut text);
            editor.add_history_entry(statement.trim_end()).map_err(failed)?;
            let _ = history.as_ref().map(|path| editor.append_history(path));
            // Only the end of the process stops a statement that writes.
            let writes = Script::parse(&statement).is_ok_and(|script| script.writes());
            let run = || run_script(store, statement, &mut options, format);
            match if writes { run() } else { interrupt::catching(run) } {
                Err(Failure::ClosedPipe) => return Ok(()),
                Err(failure) => terminal::say(format!("error: {failure}")),
                Ok(_) => {}
            }
        }
    }
}
