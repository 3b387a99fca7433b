//! Links the agent so that it loads under any C library.
//!
//! Linked with this machine's, it would ask for symbol versions that an older one lacks, as in a container,
//! and the program would not start. So it is linked with empty libraries of the same names.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    println!("cargo::rustc-link-search=native={}", folder.display());
    // Before 2.34, glibc kept `dlsym` and threads in libraries of their own.
    for (name, soname) in [("dl", "libdl.so.2"), ("pthread", "libpthread.so.0"), ("c", "libc.so.6")] {
        let library = folder.join(format!("lib{name}.so"));
        let mut compiler = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        compiler
            .args(["-shared", "-nostdlib", "-xc", "/dev/null", &format!("-Wl,-soname,{soname}"), "-o"])
            .arg(&library);
        assert!(compiler.status().is_ok_and(|status| status.success()), "building Taut needs a C compiler");
        println!("cargo::rustc-cdylib-link-arg=-Wl,--no-as-needed,-l{name}");
    }
    // The agent hides wrappers from the loader by editing this table.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--hash-style=gnu");
    // Signal handlers and thread destructors point into the agent, so `dlclose` must not unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
