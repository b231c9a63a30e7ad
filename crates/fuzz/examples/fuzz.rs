//! Hands libFuzzer's inputs to the target that `REPRISE_FUZZ` names.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<reprise_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("REPRISE_FUZZ").unwrap_or_default();
    reprise_fuzz::target(&name).expect("REPRISE_FUZZ should name a target")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(bytes);
});
