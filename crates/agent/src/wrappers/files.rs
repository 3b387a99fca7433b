//! Opening, reading, writing and syncing files, with the path and the bytes. Pipes, sockets, `/proc` and `/sys` are left out.

use super::arguments::Arguments;
use super::loaded::{Real, Scope};
use super::span::{About, Label, Span, recording};
use crate::system;
use taut_wire::Features;
use taut_wire::wrapped::{Attribute, Source};

/// The numbers are the places of arguments.
#[derive(Clone, Copy)]
enum Role {
    Open {
        path: u8,
    },
    /// The first is a descriptor, and the result is bytes.
    Move,
    Sync,
    /// The result is items.
    Stream {
        item_bytes: u8,
        stream: u8,
    },
}

struct Function {
    symbol: &'static core::ffi::CStr,
    label: Label,
    role: Role,
    real: Real,
}

macro_rules! functions {
    ($($name:literal: $($symbol:literal)* => $role:expr;)*) => {
        static FUNCTIONS: &[&Function] = &[$($({
            static FUNCTION: Function = Function {
                symbol: symbol!($symbol),
                label: Label::new(Source::Files, $name),
                role: $role,
                real: Real::unknown(),
            };
            // SAFETY: the table gives each function its role.
            wrapper!(wrapped as $symbol, 3, |arguments| unsafe { FUNCTION.call(arguments) });
            &FUNCTION
        }),*),*];
    };
}

functions! {
    c"open": "open" "open64" "__open_2" "__open64_2" "creat" "creat64" "fopen" "fopen64" => Role::Open { path: 0 };
    c"open": "openat" "openat64" => Role::Open { path: 1 };
    c"read": "read" "__read_chk" "readv" "pread" "pread64" "__pread_chk" "__pread64_chk" "preadv" "preadv64" => Role::Move;
    c"write": "write" "writev" "pwrite" "pwrite64" "pwritev" "pwritev64" => Role::Move;
    c"fsync": "fsync" "fdatasync" => Role::Sync;
    c"fread": "fread" "fread_unlocked" => Role::Stream { item_bytes: 1, stream: 3 };
    c"fread": "__fread_chk" => Role::Stream { item_bytes: 2, stream: 4 };
    c"fwrite": "fwrite" "fwrite_unlocked" => Role::Stream { item_bytes: 1, stream: 3 };
}

pub fn find_real_ones() {
    FUNCTIONS.iter().for_each(|function| _ = function.real());
}

impl Function {
    fn real(&self) -> Option<usize> {
        self.real.get_or(|| Scope::NEXT.find(self.symbol))
    }

    /// # Safety
    /// The arguments are those of a call to it.
    #[inline(never)]
    unsafe fn call(&self, arguments: &Arguments<3>) -> usize {
        let Some(real) = self.real() else { return usize::MAX };
        // SAFETY: the caller's promise.
        let (span, result) = unsafe { (self.begin(arguments), arguments.pass_to(real)) };
        let Some(span) = span else { return result };
        match self.role {
            Role::Move => span.note(Attribute::Bytes, (result as i64).max(0) as u64),
            Role::Stream { item_bytes, .. } => {
                span.note(Attribute::Bytes, result.wrapping_mul(arguments.word(item_bytes)) as u64)
            }
            Role::Open { .. } | Role::Sync => {}
        }
        span.end();
        result
    }

    /// # Safety
    /// As for [`Self::call`].
    unsafe fn begin<'a>(&self, arguments: &Arguments<3>) -> Option<Span<'a>> {
        let thread = recording(Features::of(Source::Files))?;
        let is_kernels = |path: &[u8]| path.starts_with(b"/proc/") || path.starts_with(b"/sys/");
        let begin =
            |path: &[u8]| (!is_kernels(path)).then(|| self.label.begin_about(thread, About::Text(path)));
        let descriptor = match self.role {
            Role::Open { path } => {
                // SAFETY: the caller's promise.
                return unsafe { system::c_string(arguments.word(path) as _) }
                    .and_then(|path| begin(path.to_bytes()));
            }
            Role::Move | Role::Sync => arguments.int(0),
            Role::Stream { stream, .. } => {
                // SAFETY: the caller's promise.
                system::keeping_errno(|| unsafe { libc::fileno(arguments.word(stream) as _) })
            }
        };
        // This can run on a small stack for signals, so a long path is cut.
        system::path_of::<512, _>(descriptor, |path| path.starts_with(b"/").then(|| begin(path))?)
    }
}
