//! Regions and progress points for programs profiled with Taut. Outside `taut record` they do nothing.
//!
//! ```
//! for _ in 0..3 {
//!     let _step = taut_annotate::region("step");
//!     taut_annotate::progress("rows");
//! }
//! ```

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::sync::LazyLock;

type TakesName = unsafe extern "C" fn(*const c_char);

struct Agent {
    begin: TakesName,
    end: extern "C" fn(),
    pause: extern "C" fn(),
    resume: extern "C" fn(),
    progress: TakesName,
    /// The agent has these functions only under `taut causal`.
    latency: Option<(TakesName, TakesName)>,
}

static AGENT: LazyLock<Option<Agent>> = LazyLock::new(|| {
    // SAFETY: these are the signatures that the agent exports.
    unsafe {
        Some(Agent {
            begin: find(c"taut_begin")?,
            end: find(c"taut_end")?,
            pause: find(c"taut_pause")?,
            resume: find(c"taut_resume")?,
            progress: find(c"taut_progress")?,
            latency: find(c"taut_latency_begin").zip(find(c"taut_latency_end")),
        })
    }
});

/// The agent is looked up at load and not at the first call, because `dlsym` takes the loader's lock, which the thread
/// that created the caller may hold.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static FIND_AT_LOAD: extern "C" fn() = {
    extern "C" fn find_agent() {
        LazyLock::force(&AGENT);
    }
    find_agent
};

/// # Safety
/// `F` is the type of the function called `name`.
#[cfg(target_os = "linux")]
unsafe fn find<F>(name: &CStr) -> Option<F> {
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    // SAFETY: a null handle searches the whole process, and the caller vouches for the type.
    unsafe {
        let address = dlsym(std::ptr::null_mut(), name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

#[cfg(not(target_os = "linux"))]
unsafe fn find<F>(_: &CStr) -> Option<F> {
    None
}

/// Most names fit on the stack, so that a region costs no allocation.
fn call(function: TakesName, name: &str) {
    let (mut short, long) = ([0; 128], || [name.as_bytes(), &[0]].concat());
    let terminated = if name.len() < short.len() {
        short[..name.len()].copy_from_slice(name.as_bytes());
        &short[..]
    } else {
        &long()
    };
    // SAFETY: the bytes end with a zero, and the agent keeps no pointer to them.
    unsafe { function(terminated.as_ptr().cast()) }
}

/// An open region, which ends when it is dropped. It cannot move to another thread.
#[must_use = "the region ends as soon as this is dropped"]
pub struct Region(PhantomData<*const ()>);

/// Opens a region on this thread. Regions nest. A zero byte ends the name.
pub fn region(name: &str) -> Region {
    if let Some(agent) = &*AGENT {
        call(agent.begin, name);
    }
    Region(PhantomData)
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(agent) = &*AGENT {
            (agent.end)();
        }
    }
}

/// Says that one unit of useful work, such as a step or a request, is done.
pub fn progress(name: &str) {
    if let Some(agent) = &*AGENT {
        call(agent.progress, name);
    }
}

/// Leaves all threads of this process out of the recording, and the children that it starts meanwhile.
pub fn pause() {
    AGENT.iter().for_each(|agent| (agent.pause)());
}

/// Ends a pause of this process, or the one that `taut record --start-paused` began.
pub fn resume() {
    AGENT.iter().for_each(|agent| (agent.resume)());
}

/// For `taut causal`: a request of this kind has arrived.
pub fn latency_begin(name: &str) {
    if let Some(Agent { latency: Some((begin, _)), .. }) = &*AGENT {
        call(*begin, name);
    }
}

/// For `taut causal`: a request of this kind is done. The request may have arrived on another thread.
pub fn latency_end(name: &str) {
    if let Some(Agent { latency: Some((_, end)), .. }) = &*AGENT {
        call(*end, name);
    }
}
