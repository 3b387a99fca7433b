//! Opening, reading, writing and syncing files, with the path and the bytes. Pipes, sockets, `/proc` and `/sys` are
//! left out.

use crate::features::wrappers::arguments::Arguments;
use crate::features::wrappers::source::WrappedSource;
use crate::features::wrappers::span::{About, Label, Span, recording};
use crate::sys;
use crate::sys::loader::{Real, Scope};
use taut_wire::Features;
use taut_wire::wrapped::{Attribute, Source};

pub const SOURCE: WrappedSource =
    WrappedSource { on_process_start: resolve_real_functions, ..WrappedSource::DEFAULT };

/// The numbers are the places of arguments.
#[derive(Clone, Copy)]
enum FileRole {
    Open {
        path: u8,
    },
    /// The first argument is a descriptor, and the result counts bytes.
    Move,
    Sync,
    /// The result counts items.
    Stream {
        item_bytes: u8,
        stream: u8,
    },
}

struct FileFunction {
    symbol: &'static core::ffi::CStr,
    label: Label,
    role: FileRole,
    real: Real,
    wrapper: unsafe extern "C" fn(),
}

/// The wake-ups source exports the `inner` functions, and calls their wrappers in place of the real functions.
macro_rules! file_wrapper {
    (exported $name:ident $symbol:literal, $body:expr) => {
        wrapper!($name as $symbol, 3, $body);
    };
    (inner $name:ident $symbol:literal, $body:expr) => {
        wrapper!($name, 3, $body);
    };
}

macro_rules! functions {
    ($($export:ident $name:literal: $($symbol:literal)* => $role:expr;)*) => {
        static FUNCTIONS: &[&FileFunction] = &[$($({
            static FUNCTION: FileFunction = FileFunction {
                symbol: symbol!($symbol),
                label: Label::new(Source::Files, $name),
                role: $role,
                real: Real::unknown(),
                wrapper: wrapped,
            };
            // SAFETY: the table gives each function its role.
            file_wrapper!($export wrapped $symbol, |arguments| unsafe { FUNCTION.call(arguments) });
            &FUNCTION
        }),*),*];
    };
}

functions! {
    exported c"open": "open" "open64" "__open_2" "__open64_2" "creat" "creat64" "fopen" "fopen64" => FileRole::Open { path: 0 };
    exported c"open": "openat" "openat64" => FileRole::Open { path: 1 };
    inner c"read": "read" "__read_chk" "readv" => FileRole::Move;
    exported c"read": "pread" "pread64" "__pread_chk" "__pread64_chk" "preadv" "preadv64" => FileRole::Move;
    inner c"write": "write" "writev" => FileRole::Move;
    exported c"write": "pwrite" "pwrite64" "pwritev" "pwritev64" => FileRole::Move;
    exported c"fsync": "fsync" "fdatasync" => FileRole::Sync;
    exported c"fread": "fread" "fread_unlocked" => FileRole::Stream { item_bytes: 1, stream: 3 };
    exported c"fread": "__fread_chk" => FileRole::Stream { item_bytes: 2, stream: 4 };
    exported c"fwrite": "fwrite" "fwrite_unlocked" => FileRole::Stream { item_bytes: 1, stream: 3 };
}

fn resolve_real_functions() {
    FUNCTIONS.iter().for_each(|function| _ = function.real());
}

pub fn wrapper_of(name: &core::ffi::CStr) -> Option<usize> {
    FUNCTIONS.iter().find(|function| function.symbol == name).map(|function| function.wrapper as usize)
}

impl FileFunction {
    fn real(&self) -> Option<usize> {
        self.real.get_or(|| Scope::NEXT.find(self.symbol))
    }

    /// # Safety
    /// The arguments are those of a call to this function.
    #[inline(never)]
    unsafe fn call(&self, arguments: &Arguments<3>) -> usize {
        let Some(real) = self.real() else { return usize::MAX };
        // SAFETY: the caller's promise.
        let (span, result) = unsafe { (self.begin(arguments), arguments.pass_to(real)) };
        let Some(span) = span else { return result };
        match self.role {
            FileRole::Move => span.note(Attribute::Bytes, (result as i64).max(0) as u64),
            FileRole::Stream { item_bytes, .. } => {
                span.note(Attribute::Bytes, result.wrapping_mul(arguments.word(item_bytes)) as u64)
            }
            FileRole::Open { .. } | FileRole::Sync => {}
        }
        span.end();
        result
    }

    /// # Safety
    /// As for [`Self::call`].
    unsafe fn begin(&self, arguments: &Arguments<3>) -> Option<Span> {
        let thread = recording(Features::of(Source::Files))?;
        let is_kernels = |path: &[u8]| path.starts_with(b"/proc/") || path.starts_with(b"/sys/");
        let begin =
            |path: &[u8]| (!is_kernels(path)).then(|| self.label.begin_about(thread, About::Text(path)));
        let descriptor = match self.role {
            FileRole::Open { path } => {
                // SAFETY: the caller's promise.
                return unsafe { sys::c_string(arguments.word(path) as _) }
                    .and_then(|path| begin(path.to_bytes()));
            }
            FileRole::Move | FileRole::Sync => arguments.int(0),
            FileRole::Stream { stream, .. } => {
                // SAFETY: the caller's promise.
                sys::keeping_errno(|| unsafe { libc::fileno(arguments.word(stream) as _) })
            }
        };
        // This can run on a small stack for signals, so a long path is cut.
        sys::path_of::<512, _>(descriptor, |path| path.starts_with(b"/").then(|| begin(path))?)
    }
}
