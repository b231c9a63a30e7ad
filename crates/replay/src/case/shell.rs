//! Runs the commands of `--reset` and `--check`.

use std::io::{Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use reprise_model::{Error, ErrorKind, Result};
use reprise_scratch::{in_temporary_folder, scratch_file};

const POLL: Duration = Duration::from_millis(2);
const SHOWN_LINES: usize = 10;

pub struct Ended {
    pub status: ExitStatus,
    /// Gives the status and the last lines of output, for a message.
    pub summary: String,
}

pub fn stopped() -> Error {
    Error::new(ErrorKind::Cancelled, "it was stopped")
}

pub fn run(command: &str, is_stopped: &dyn Fn() -> bool) -> Result<Ended> {
    // A pipe would stay open for as long as a service that the command has started.
    let mut output = scratch_file()?;
    let copy = || output.try_clone().map_err(in_temporary_folder);
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::null()).stdout(copy()?).stderr(copy()?);
    let mut child = shell.spawn().map_err(Error::unavailable)?;
    let status = loop {
        let status = child.try_wait().map_err(Error::unavailable)?;
        // Ctrl-C reaches the command too, so its status then means nothing.
        if is_stopped() {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(stopped());
        } else if let Some(status) = status {
            break status;
        }
        std::thread::sleep(POLL);
    };
    let mut bytes = Vec::new();
    if !status.success() {
        output
            .rewind()
            .and_then(|()| output.read_to_end(&mut bytes))
            .map_err(in_temporary_folder)?;
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.trim_end().lines().collect();
    let last =
        lines[lines.len().saturating_sub(SHOWN_LINES)..].iter().map(|line| format!("\n  {line}"));
    Ok(Ended { status, summary: [status.to_string()].into_iter().chain(last).collect() })
}
