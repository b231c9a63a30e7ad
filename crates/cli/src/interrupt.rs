//! This module decides what Ctrl-C does.
//!
//! It ends the process, which leaves the store whole at any moment, and which a server takes for a
//! cancelled command. While the shell runs a query, it only cancels that query, and `minimize` writes
//! the smallest case so far.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{SignalKind, signal};

/// Shells report this status for a process that Ctrl-C has ended.
pub const EXIT_STATUS: i32 = 130;

static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
static WAS_PRESSED: AtomicBool = AtomicBool::new(false);

pub fn install() {
    // Without the handler, the signal still ends the process.
    let _ = ctrlc::set_handler(press);
}

fn press() {
    // A second press ends the process, in case the first is not heard.
    if !IS_CAUGHT.load(Ordering::SeqCst) || WAS_PRESSED.swap(true, Ordering::SeqCst) {
        std::process::exit(EXIT_STATUS);
    }
}

/// While `work` runs, Ctrl-C only makes [`was_pressed`] true.
pub fn catching<T>(work: impl FnOnce() -> T) -> T {
    IS_CAUGHT.store(true, Ordering::SeqCst);
    let done = work();
    IS_CAUGHT.store(false, Ordering::SeqCst);
    WAS_PRESSED.store(false, Ordering::SeqCst);
    done
}

/// From now on SIGTERM, as from a CI system's time limit, counts as Ctrl-C.
pub fn include_termination() -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut terminations = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    std::thread::spawn(move || {
        while runtime.block_on(terminations.recv()).is_some() {
            press();
        }
    });
    Ok(())
}

pub fn was_pressed() -> bool {
    WAS_PRESSED.load(Ordering::SeqCst)
}
