//! What Ctrl-C does.
//!
//! It ends the process, which leaves the store whole at any moment, and which a server takes for a
//! cancelled command. While the shell runs a query, it only cancels that query.

use std::sync::atomic::{AtomicBool, Ordering};

const INTERRUPTED: i32 = 130;

static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
static WAS_PRESSED: AtomicBool = AtomicBool::new(false);

pub fn install() {
    // Without the handler, the signal still ends the process.
    let _ = ctrlc::set_handler(|| {
        // A second press ends the process, in case the first is not heard.
        if !IS_CAUGHT.load(Ordering::SeqCst) || WAS_PRESSED.swap(true, Ordering::SeqCst) {
            std::process::exit(INTERRUPTED);
        }
    });
}

/// While `work` runs, Ctrl-C only makes [`was_pressed`] true.
pub fn catching<T>(work: impl FnOnce() -> T) -> T {
    IS_CAUGHT.store(true, Ordering::SeqCst);
    let done = work();
    IS_CAUGHT.store(false, Ordering::SeqCst);
    WAS_PRESSED.store(false, Ordering::SeqCst);
    done
}

pub fn was_pressed() -> bool {
    WAS_PRESSED.load(Ordering::SeqCst)
}
