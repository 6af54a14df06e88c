//! Builds the filter for Wasm, so that the binary can carry it.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-wasip1";
/// Names a module to embed in place of a fresh build.
const PREBUILT: &str = "TOOLSHED_FILTER_WASM";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let embedded = PathBuf::from(env::var("OUT_DIR")?).join("filter.wasm");
    match env::var(PREBUILT) {
        Ok(module) => {
            println!("cargo::rerun-if-changed={module}");
            fs::write(embedded, fs::read(module)?)?;
        }
        // A lint run never starts the binary.
        Err(_) if env::var_os("CLIPPY_ARGS").is_some() => fs::write(embedded, [])?,
        Err(_) => fs::copy(build_filter(&embedded)?, embedded).map(drop)?,
    }
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    Ok(())
}

fn build_filter(embedded: &std::path::Path) -> Result<PathBuf, Box<dyn Error>> {
    for source in ["crates", "filter-wasm", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let libraries = Command::new(env::var("RUSTC")?)
        .args(["--print", "target-libdir", "--target", TARGET])
        .output()?;
    if !PathBuf::from(String::from_utf8(libraries.stdout)?.trim()).is_dir() {
        println!(
            "cargo::error=The filter needs Rust's Wasm target. Run: rustup target add {TARGET}"
        );
        return Err("no Wasm target".into());
    }
    // A folder of its own, as the outer build holds the lock on `target/PROFILE`.
    let folder = embedded.ancestors().nth(5).ok_or("unexpected OUT_DIR")?.join("filter");
    let profile = if env::var("PROFILE")? == "release" { "wasm" } else { "wasm-dev" };
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--package",
            "toolshed-filter-wasm",
            "--target",
            TARGET,
            "--profile",
            profile,
        ])
        .arg("--target-dir")
        .arg(&folder)
        // The outer build's flags are meant for another target.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
        .status()?;
    let module = folder.join(TARGET).join(profile).join("toolshed_filter_wasm.wasm");
    status.success().then_some(module).ok_or_else(|| "the filter did not build".into())
}
