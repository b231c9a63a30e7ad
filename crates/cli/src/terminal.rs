//! Messages and questions go to standard error, and so do progress bars if that is a terminal. All
//! text is made printable first, so that stored data cannot send control codes to the terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use reprise_engine::Observer;
pub use reprise_engine::printable;

use crate::failure::{Failure, Result};

const SHARE_DONE: &str = "{msg} {wide_bar} {percent}% {eta}";
/// A view gets a bar only from this many events on, since it reads fewer before a bar could be
/// seen.
const EVENTS_FOR_A_BAR: u64 = 100_000;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn say(message: impl Display) {
    let lines: Vec<String> = message.to_string().lines().map(printable).collect();
    // With standard error closed there is nobody to tell.
    let _ = BARS.suspend(|| writeln!(io::stderr(), "{}", lines.join("\n")));
}

pub fn say_each(label: &str, messages: &[String]) {
    messages.iter().for_each(|message| say(format!("{label}: {message}")));
}

/// Fails with `refusal` unless the user answers yes. `verb` is what `--yes` would allow.
pub fn confirm(question: &str, verb: &str, refusal: &str) -> Result {
    if !io::stdin().is_terminal() {
        return Err(Failure::Usage(format!("there is nobody to ask. Give --yes to {verb}")));
    }
    say(format!("{question} [y/N]"));
    match io::stdin().lines().next().and_then(io::Result::ok).unwrap_or_default().trim() {
        "y" | "Y" | "yes" => Ok(()),
        _ => Err(Failure::Failed(refusal.to_owned())),
    }
}

/// Counts bytes, towards `total` if that is known.
pub fn bytes_bar(message: &str, total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() {
        "{msg} {wide_bar} {bytes}/{total_bytes} {eta}"
    } else {
        "{spinner} {msg} {bytes} {elapsed}"
    };
    start(message, template, total)
}

/// Starts a line that its owner rewrites, after a bar if `has_bar`.
pub fn status_line(message: &str, has_bar: bool) -> ProgressBar {
    start(message, if has_bar { "{bar:20} {wide_msg}" } else { "{spinner} {wide_msg}" }, Some(1))
}

fn start(message: &str, template: &str, total: Option<u64>) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = BARS
        .add(total.map_or_else(ProgressBar::no_length, ProgressBar::new))
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let bar = bar.with_message(printable(message));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// Shows what a store's long work reports.
#[derive(Default)]
pub struct Progress {
    work: Option<ProgressBar>,
    view: Option<ProgressBar>,
}

impl Progress {
    pub fn spinner(message: &str) -> Self {
        Self { work: Some(start(message, "{spinner} {msg} {elapsed}", None)), ..Self::default() }
    }

    /// Starts a counter, for work that may have no end.
    pub fn counter(unit: &str) -> Self {
        Self {
            work: Some(start(
                unit,
                "{spinner} {human_pos} of {human_len} {msg} {elapsed}",
                Some(0),
            )),
            ..Self::default()
        }
    }

    pub fn bar(message: &str) -> Self {
        Self { work: Some(start(message, SHARE_DONE, Some(1))), ..Self::default() }
    }

    pub fn show(&self, done: u64, total: u64) {
        if let Some(bar) = &self.work {
            bar.set_length(total);
            bar.set_position(done);
        }
    }

    pub fn show_view(&mut self, view: &str, done: u64, total: u64) {
        if done == total {
            self.view = None;
        } else if total >= EVENTS_FOR_A_BAR {
            self.view
                .get_or_insert_with(|| start(&format!("view {view}"), SHARE_DONE, Some(total)))
                .set_position(done);
        }
    }
}

impl Observer for Progress {
    fn progress(&self, done: u64, total: u64) {
        self.show(done, total);
    }
}
