//! Gives the linker of a release build the flags that make the binary smaller, where they work.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

/// The first folds identical functions, and needs LLD. The second packs the table of relocations,
/// and needs glibc 2.36 to run.
const FLAGS: [&str; 2] = ["-Wl,--icf=all", "-Wl,-z,pack-relative-relocs"];

/// Whether an empty program links with the flag, and then runs.
fn works(flag: &str) -> Result<bool, Box<dyn Error>> {
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    std::fs::write(folder.join("empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.current_dir(&folder).args(["empty.rs", "--target", &env::var("TARGET")?]);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let links = rustc.arg(format!("-Clink-arg={flag}")).output()?.status.success();
    Ok(links && Command::new(folder.join("empty")).output().is_ok_and(|run| run.status.success()))
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    for flag in FLAGS {
        if env::var("PROFILE")? == "release" && works(flag)? {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
    Ok(())
}
