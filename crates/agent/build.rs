fn main() {
    // Signal handlers and thread destructors point into the agent, so `dlclose` must not unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
