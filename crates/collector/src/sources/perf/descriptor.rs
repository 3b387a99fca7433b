//! Opening perf events, and finding out what this kernel and this user allow.

use perf_event_open_sys::bindings::*;
use perf_event_open_sys::{ioctls, perf_event_open};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

#[derive(Clone, Copy)]
pub struct Abilities {
    pub sees_kernel: bool,
    /// Linux 5.12.
    has_build_ids: bool,
    /// Linux 6.0.
    counts_lost: bool,
}

impl Abilities {
    pub fn probe() -> Result<Self, String> {
        let mut abilities = Self { sees_kernel: false, has_build_ids: false, counts_lost: false };
        let works = |abilities: &Self| {
            attributes(abilities, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into()).lifecycle().open(None)
        };
        works(&abilities).map_err(explain_refusal)?;
        abilities.sees_kernel = works(&Self { sees_kernel: true, ..abilities }).is_ok();
        abilities.has_build_ids = works(&Self { has_build_ids: true, ..abilities }).is_ok();
        abilities.counts_lost = works(&Self { counts_lost: true, ..abilities }).is_ok();
        Ok(abilities)
    }
}

fn explain_refusal(error: io::Error) -> String {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    match level.ok().and_then(|level| level.trim().parse::<i32>().ok()) {
        Some(level @ 3..) => format!("perf_event_paranoid is {level}, and an ordinary user needs 2 or less"),
        _ => format!("perf_event_open is refused ({error}), as containers do by default"),
    }
}

pub struct Attributes {
    raw: perf_event_attr,
    abilities: Abilities,
}

/// An event of the calling thread that stays off there, and starts in its children when they `exec`.
pub fn attributes(abilities: &Abilities, kind: u32, config: u64) -> Attributes {
    let mut raw = perf_event_attr {
        type_: kind,
        config,
        size: size_of::<perf_event_attr>() as u32,
        ..Default::default()
    };
    raw.set_disabled(1);
    raw.set_inherit(1);
    raw.set_enable_on_exec(1);
    raw.set_exclude_kernel((!abilities.sees_kernel).into());
    raw.set_exclude_hv(1);
    raw.set_sample_id_all(1);
    raw.set_use_clockid(1);
    raw.clockid = libc::CLOCK_MONOTONIC;
    raw.sample_type = u64::from(PERF_SAMPLE_TID | PERF_SAMPLE_TIME);
    raw.read_format =
        (PERF_FORMAT_TOTAL_TIME_RUNNING | if abilities.counts_lost { PERF_FORMAT_LOST } else { 0 }).into();
    // Nobody waits on the descriptor, so the kernel should spend no interrupt on waking it.
    raw.set_watermark(1);
    raw.__bindgen_anon_2.wakeup_watermark = u32::MAX;
    Attributes { raw, abilities: *abilities }
}

impl Attributes {
    pub fn lifecycle(mut self) -> Self {
        let raw = &mut self.raw;
        raw.set_task(1);
        raw.set_comm(1);
        raw.set_comm_exec(1);
        raw.set_mmap(1);
        raw.set_mmap2(1);
        raw.set_build_id(self.abilities.has_build_ids.into());
        raw.set_context_switch(1);
        self
    }

    /// The period is fixed and not part of a sample: asking for it makes software events sample each count.
    pub fn sampling(mut self, period: u64, stack_bytes: u32) -> Self {
        self.raw.__bindgen_anon_1.sample_period = period;
        self.raw.sample_type |=
            u64::from(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
        self.raw.sample_regs_user = taut_wire::arch::PERF_REGISTER_MASK;
        self.raw.sample_stack_user = stack_bytes;
        self
    }

    /// It stays off until [`Descriptor::set_enabled`].
    pub fn on_request(mut self) -> Self {
        self.raw.set_enable_on_exec(0);
        self
    }

    pub fn with_address(mut self, is_wanted: bool) -> Self {
        self.raw.sample_type |= if is_wanted { PERF_SAMPLE_ADDR.into() } else { 0 };
        self
    }

    pub fn open(self, cpu: Option<u32>) -> io::Result<Descriptor> {
        Descriptor::open(self.raw, 0, cpu.map_or(-1, |cpu| cpu as i32))
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub struct Descriptor {
    pub file: File,
    raw: perf_event_attr,
    cpu: i32,
}

/// Over all threads that inherited the event, living or not.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub count: u64,
    pub running_ns: u64,
    /// 0 where the kernel does not say.
    pub lost: u64,
}

impl Descriptor {
    fn open(mut raw: perf_event_attr, tid: u32, cpu: i32) -> io::Result<Self> {
        // SAFETY: the attributes are initialised and state their own size. A result is a new descriptor.
        let file = unsafe {
            File::from_raw_fd(checked(perf_event_open(
                &mut raw,
                tid as i32,
                cpu,
                -1,
                PERF_FLAG_FD_CLOEXEC.into(),
            ))?)
        };
        Ok(Self { file, raw, cpu })
    }

    /// The same event for a running thread and those that it starts. It is on at once, and writes where this does.
    pub fn extend_to(&self, tid: u32) -> io::Result<Self> {
        let mut raw = self.raw;
        raw.set_disabled(0);
        raw.set_enable_on_exec(0);
        Self::open(raw, tid, self.cpu).and_then(|twin| twin.write_into(self).map(|()| twin))
    }

    /// In all threads that inherited it.
    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is a perf event.
        checked(unsafe { request(self.file.as_raw_fd(), 0) }).map(drop)
    }

    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event, and `id` is a valid place for the result.
        checked(unsafe { ioctls::ID(self.file.as_raw_fd(), &mut id) }).map(|_| id)
    }

    pub fn write_into(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are perf events.
        checked(unsafe { ioctls::SET_OUTPUT(self.file.as_raw_fd(), owner.file.as_raw_fd()) }).map(drop)
    }

    pub fn read(&self) -> io::Result<Reading> {
        let mut words = [[0; 8]; 3];
        let _shorter_without_lost = (&self.file).read(words.as_flattened_mut())?;
        let [count, running_ns, lost] = words.map(u64::from_ne_bytes);
        Ok(Reading { count, running_ns, lost })
    }
}
