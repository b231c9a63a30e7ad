//! Runs `reprise` in a temporary folder.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub const MAPPING: &str = "--entity-type orders --entity-id order --time at --id id";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Whether any file of the store has these bytes, uncompressed.
    pub fn holds(&self, text: &str) -> bool {
        let grep =
            Command::new("grep").args(["-rqF", text]).arg(self.path("reprise-data")).status();
        grep.unwrap().success()
    }

    /// A file of `rows` events whose ids start with its name.
    pub fn write_orders(&self, name: &str, rows: u32) {
        let row = |row: u32| format!("{name}-{row},O{},{},{row}\n", row % 50, 1_710_460_800 + row);
        self.write(
            name,
            &format!("id,order,at,amount\n{}", (0..rows).map(row).collect::<String>()),
        );
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reprise"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path());
        command
            .env_remove("REPRISE_STORE")
            .env_remove("REPRISE_TOKEN")
            .env_remove("REPRISE_WORKER_TOKEN")
            .env_remove("REPRISE_SEQUENCER");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        finish(self.start(arguments))
    }

    /// Returns standard error.
    #[track_caller]
    pub fn fail(&self, arguments: &str, status: i32) -> String {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}: {message}");
        message
    }

    /// The result's rows as CSV, without the header.
    #[track_caller]
    pub fn sql(&self, query: &str, flags: &str) -> Vec<String> {
        let output = self.run(&format!("sql --format csv {flags} \"{query}\""));
        output.lines().skip(1).map(str::to_owned).collect()
    }
}

/// Returns standard output.
#[track_caller]
pub fn finish(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
