//! libnuma's calls that allocate, bind or move memory.

use super::arguments::Arguments;
use super::loaded::Scope;
use super::provider::{Provided, Provider};
use super::span::{Label, recording};
use taut_wire::Features;
use taut_wire::wrapped::{Attribute, Source};

struct Library;

impl Provided for Library {
    const MARK: &'static core::ffi::CStr = c"numa_available";
    const PREFIXES: &'static [&'static [u8]] = &[b"numa_"];
    fn of(_: Scope) -> Self {
        Self
    }
}

static LIBRARIES: Provider<Library> = Provider::new();

struct Function {
    label: Label,
    /// With the places of their arguments.
    attributes: &'static [(Attribute, u8)],
}

macro_rules! functions {
    ($($name:literal ($($attribute:ident $place:literal),*),)*) => {$(
        const _: () = {
            static FUNCTION: Function = Function {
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

impl Function {
    /// # Safety
    /// The arguments are those of a call to it.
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
