//! Builds the user library, which programs written for ROCm Systems Profiler link with.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("user.so");
    // The library links with no C library, so that it loads under any.
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args([
            "-O2",
            "-shared",
            "-fPIC",
            "-nostdlib",
            "-fno-stack-protector",
            "-Wl,-soname,librocprof-sys-user.so.1",
        ])
        .args(["-Ifiles", "files/user.c", "-o"])
        .arg(&library)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "building Taut needs a C compiler");
    println!("cargo::rerun-if-changed=files");
}
