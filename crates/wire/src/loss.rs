//! What an agent had to leave out. It is noted in the control page, which takes neither a ring nor a system call.

/// A bit of [`crate::control::Control::omissions`].
#[derive(Clone, Copy)]
pub enum Omission {
    TimerForbidden,
    TimerFailed,
    PythonForbidden,
    PythonEventFailed,
    StrictMode,
    AddressLimit,
    AgentFileHidden,
}

impl Omission {
    pub const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// Why a thread has no ring: an index into [`crate::control::Control::lost_without_ring`].
#[derive(Clone, Copy)]
pub enum RingFailure {
    Slots,
    AddressSpace,
    Seccomp,
    /// The collector did not say what ids the thread has outside its pid namespace.
    Ids,
}

impl RingFailure {
    pub const COUNT: usize = 4;
}
