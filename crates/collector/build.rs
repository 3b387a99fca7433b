//! Builds the agent with a nested cargo, so that the collector can embed it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    build("TAUT_AGENT_LIBRARY", "");
    build("TAUT_CAUSAL_AGENT_LIBRARY", "causal");
    build("TAUT_ON_REQUEST_AGENT_LIBRARY", "on-request");
    build("TAUT_HEAP_AGENT_LIBRARY", "heap");
    build_tool("TAUT_ROCM_TOOL_LIBRARY", "rocm_tool");
    build_tool("TAUT_JIT_LISTENER_LIBRARY", "jit_listener");
    for input in ["../agent", "../vendors", "../wire", "../../Cargo.toml", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
}

/// Builds one of the small libraries that other runtimes load, and sets `name` to its path.
fn build_tool(name: &str, source: &str) {
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join(format!("{source}.so"));
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-O2", "-shared", "-fPIC", "-nostdlib", &format!("../agent/src/tools/{source}.c"), "-o"])
        .arg(&library)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "building Taut needs a C compiler");
    println!("cargo::rustc-env={name}={}", library.display());
}

/// Sets `name` to the path of the library.
fn build(name: &str, features: &str) {
    let variable = |name| env::var(name).expect("cargo sets it");
    let (target, folder) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("agent"));
    // Clippy makes no program, so any file will do.
    if cfg!(clippy) {
        return println!("cargo::rustc-env={name}={}", variable("CARGO_MANIFEST_PATH"));
    }
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--locked",
            "--manifest-path",
            "../agent/Cargo.toml",
            "--profile",
            "agent",
            "--target",
            &target,
        ])
        .args(["--features", features])
        // Whatever links Taut, the agent's build script needs a linker that takes its empty libraries.
        .arg(format!("--config=target.{target}.linker={:?}", env::var("CC").unwrap_or("cc".into())))
        // The outer build holds the lock on its own folder.
        .arg("--target-dir")
        .arg(&folder)
        // Lints and coverage flags are for the outer build.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the agent did not build");
    let library = folder.join(name);
    std::fs::copy(folder.join(target).join("agent/libtaut_agent.so"), &library)
        .expect("the agent can be copied");
    println!("cargo::rustc-env={name}={}", library.display());
}
