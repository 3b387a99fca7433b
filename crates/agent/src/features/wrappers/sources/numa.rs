//! libnuma's calls that allocate, bind or move memory.

use crate::features::wrappers::arguments::Arguments;
use crate::features::wrappers::library_copies::{LibraryCopies, WrappedLibrary};
use crate::features::wrappers::source::{LibrarySymbols, WrappedSource};
use crate::features::wrappers::span::{Label, recording};
use crate::sys::loader::Scope;
use taut_wire::Features;
use taut_wire::wrapped::{Attribute, Source};

pub const SOURCE: WrappedSource = WrappedSource {
    library: Some(LibrarySymbols {
        mark: c"numa_alloc",
        prefixes: &[b"numa_", b"mbind", b"set_mempolicy", b"move_pages", b"migrate_pages"],
    }),
    ..WrappedSource::DEFAULT
};

struct NumaLibrary;

impl WrappedLibrary for NumaLibrary {
    const MARK: &'static core::ffi::CStr = c"numa_available";
    const PREFIXES: &'static [&'static [u8]] = &[b"numa_"];
    fn of(_: Scope) -> Self {
        Self
    }
}

static LIBRARIES: LibraryCopies<NumaLibrary> = LibraryCopies::new();

struct NumaFunction {
    label: Label,
    /// Each attribute, with the index of the argument that gives its value.
    attributes: &'static [(Attribute, u8)],
}

macro_rules! functions {
    ($($name:literal ($($attribute:ident $place:literal),*),)*) => {$(
        const _: () = {
            static FUNCTION: NumaFunction = NumaFunction {
                label: Label::new(Source::Numa, symbol!($name)),
                attributes: &[$((Attribute::$attribute, $place)),*]
            };
            // SAFETY: the arguments are this function's.
            wrapper!(wrapped as $name, 3, |arguments| unsafe { FUNCTION.call(arguments) });
        };
    )*};
}

functions! {
    "mbind" (Bytes 1),
    "set_mempolicy" (),
    "move_pages" (),
    "migrate_pages" (),
    "numa_alloc" (Bytes 0),
    "numa_alloc_local" (Bytes 0),
    "numa_alloc_interleaved" (Bytes 0),
    "numa_alloc_onnode" (Bytes 0, Node 1),
    "numa_realloc" (Bytes 2),
    "numa_free" (Bytes 1),
    "numa_tonode_memory" (Bytes 1, Node 2),
    "numa_move_pages" (),
    "numa_migrate_pages" (),
    "numa_run_on_node" (Node 0),
}

impl NumaFunction {
    /// # Safety
    /// The arguments are those of a call to this function.
    #[inline(never)]
    unsafe fn call(&self, arguments: &Arguments<3>) -> usize {
        let Some(real) = LIBRARIES.used_by(arguments.caller()).and_then(|library| library.named(&self.label))
        else {
            return usize::MAX;
        };
        let span = recording(Features::of(Source::Numa)).map(|thread| self.label.begin(thread));
        // SAFETY: the caller's promise.
        let result = unsafe { arguments.pass_to(real) };
        if let Some(span) = span {
            for &(attribute, place) in self.attributes {
                match attribute {
                    Attribute::Node if arguments.int(place) < 0 => {}
                    Attribute::Node => span.note(attribute, arguments.int(place) as u64),
                    _ => span.note(attribute, arguments.word(place) as u64),
                }
            }
            span.end();
        }
        result
    }
}
