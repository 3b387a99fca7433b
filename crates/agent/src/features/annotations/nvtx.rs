//! NVTX. Its code is compiled into each user, which loads the library in `NVTX_INJECTION64_PATH` and
//! lets it fill in tables of function pointers. The numbers here are those of `nvtxTypes.h`.

use super::domains;
use crate::features::regions;
use crate::ring::arena::records;
use crate::ring::identity;
use crate::sys::Text;
use crate::thread::{Name, trace};
use core::ffi::{c_char, c_int, c_uint, c_void};
use libc::wchar_t;
use taut_wire::Features;
use taut_wire::record::{Tag, ThreadName, family};

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: c_int = 1;
const DOMAIN_MODULE: c_int = 5;

#[repr(C)]
struct Callbacks {
    size: usize,
    function_table: Option<unsafe extern "C" fn(c_int, *mut *const *mut *const (), *mut c_uint) -> c_int>,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    colour_and_payload: [u64; 4],
    message_type: i32,
    message: *const c_void,
}

/// A domain's handle, which is a hash of the domain's name.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
struct Domain(u64);

impl Domain {
    const DEFAULT: Self = Self(0);
}

/// The three ways in which NVTX passes text. Values come only from NVTX's callers.
trait Message: Copy {
    fn with_name<T>(self, record: impl FnOnce(Name) -> T) -> T;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Narrow(*const c_char);

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Wide(*const wchar_t);

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Described(*const Attributes);

impl Message for Narrow {
    fn with_name<T>(self, record: impl FnOnce(Name) -> T) -> T {
        // SAFETY: NVTX's callers pass a string.
        record(unsafe { Name::new(self.0) })
    }
}

impl Message for Wide {
    fn with_name<T>(self, record: impl FnOnce(Name) -> T) -> T {
        let mut text = Text::<1024>::of(&[]);
        let mut next = self.0;
        // SAFETY: NVTX's callers pass null or a wide string, and the loop stops at its end.
        while let Some(&code) = unsafe { next.as_ref() }.filter(|&&code| code != 0) {
            let character = char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            text.push(character.encode_utf8(&mut [0; 4]).as_bytes());
            next = next.wrapping_add(1);
        }
        Narrow(text.as_c_str().as_ptr()).with_name(record)
    }
}

impl Message for Described {
    fn with_name<T>(self, record: impl FnOnce(Name) -> T) -> T {
        const ASCII: i32 = 1;
        const UNICODE: i32 = 2;
        const REGISTERED: i32 = 3;
        // SAFETY: NVTX's callers pass null or their attributes.
        match unsafe { self.0.as_ref() }.map(|attributes| (attributes.message_type, attributes.message)) {
            Some((ASCII | REGISTERED, text)) => Narrow(text.cast()).with_name(record),
            Some((UNICODE, text)) => Wide(text.cast()).with_name(record),
            _ => Narrow(core::ptr::null()).with_name(record),
        }
    }
}

fn if_recording<T: Default>(message: impl Message, record: impl FnOnce(Name) -> T) -> T {
    if records(Features::NVTX) { message.with_name(record) } else { T::default() }
}

extern "C" fn mark<M: Message>(message: M) {
    if_recording(message, |name| trace::instant(Tag::Mark, name));
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    if_recording(message, regions::start_range)
}

extern "C" fn stop(id: u64) {
    if records(Features::NVTX) {
        regions::stop_range(id);
    }
}

extern "C" fn push<M: Message>(message: M) -> c_int {
    domain_push(Domain::DEFAULT, message)
}

extern "C" fn pop() -> c_int {
    domain_pop(Domain::DEFAULT)
}

extern "C" fn name_thread<M: Message>(tid: u32, message: M) {
    if_recording(message, |name| {
        // Programs often pass a number of their own. The collector names the caller if the id is no thread's.
        trace::message(&ThreadName { tid: identity::translate_tid(tid).unwrap_or(0) }, name.bytes());
    });
}

extern "C" fn domain_mark(_: Domain, message: Described) {
    mark(message);
}

extern "C" fn domain_start(_: Domain, message: Described) -> u64 {
    start(message)
}

extern "C" fn domain_stop(_: Domain, id: u64) {
    stop(id);
}

extern "C" fn domain_push<M: Message>(domain: Domain, message: M) -> c_int {
    if_recording(message, |name| match domain {
        Domain::DEFAULT => regions::begin(family::NVTX, name) as c_int,
        Domain(named) => domains::push(named, name) as c_int,
    })
}

extern "C" fn domain_pop(domain: Domain) -> c_int {
    super::pop_result(match domain {
        Domain::DEFAULT => regions::end(family::NVTX),
        Domain(named) => domains::pop(named),
    })
}

/// The handle of a registered string is a copy of it, which NVTX never frees.
extern "C" fn register<M: Message>(_: Domain, message: M) -> *const c_char {
    // SAFETY: the pointer and length are those of a live slice.
    message.with_name(|name| unsafe { libc::strndup(name.bytes().as_ptr().cast(), name.bytes().len()) })
}

/// Domains of the same name are the same domain.
extern "C" fn create_domain<M: Message>(message: M) -> Domain {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Domain(message.with_name(|name| name.bytes().iter().fold(1, step)) | 1 << 63)
}

/// # Safety
/// `callbacks` is NVTX's, and each function has the type that NVTX gives its id.
unsafe fn install(callbacks: &Callbacks, module: c_int, functions: &[(c_uint, *const ())]) {
    let (mut table, mut id_count) = (core::ptr::null(), 0);
    // SAFETY: NVTX returns a table of pointers to its function pointers, null where it has none.
    unsafe {
        if callbacks.function_table.is_none_or(|get| get(module, &mut table, &mut id_count) == 0) {
            return;
        }
        for &(id, function) in functions.iter().filter(|(id, _)| *id < id_count) {
            if let Some(place) = table.add(id as usize).read().as_mut() {
                *place = function;
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    // SAFETY: NVTX passes its own function, which returns null or the table asked for.
    let Some(callbacks) =
        (unsafe { export_table(CALLBACKS_TABLE).as_ref() }).filter(|_| records(Features::NVTX))
    else {
        return 0;
    };
    let core = [
        (1, mark::<Described> as *const ()),
        (2, mark::<Narrow> as _),
        (3, mark::<Wide> as _),
        (4, start::<Described> as _),
        (5, start::<Narrow> as _),
        (6, start::<Wide> as _),
        (7, stop as _),
        (8, push::<Described> as _),
        (9, push::<Narrow> as _),
        (10, push::<Wide> as _),
        (11, pop as _),
        (14, name_thread::<Narrow> as _),
        (15, name_thread::<Wide> as _),
    ];
    let domains = [
        (1, domain_mark as *const ()),
        (2, domain_start as _),
        (3, domain_stop as _),
        (4, domain_push::<Described> as _),
        (5, domain_pop as _),
        (10, register::<Narrow> as _),
        (11, register::<Wide> as _),
        (12, create_domain::<Narrow> as _),
        (13, create_domain::<Wide> as _),
    ];
    // SAFETY: the ids and signatures above are those of `nvtxTypes.h`.
    unsafe {
        install(callbacks, CORE_MODULE, &core);
        install(callbacks, DOMAIN_MODULE, &domains);
    }
    1
}

/// `nvtxExtModuleInfo_t`, as far as its first segment.
#[repr(C)]
struct Extension {
    version_and_size: [u16; 2],
    module: u16,
    segment_count: usize,
    segment: *const Segment,
}

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut *const (),
}

/// A range's name may lie in its payload, which is not read.
extern "C" fn push_payload(domain: Domain) -> c_int {
    domain_push(domain, Narrow(core::ptr::null()))
}

extern "C" fn mark_payload() {
    mark(Narrow(core::ptr::null()));
}

extern "C" fn start_payload() -> u64 {
    start(Narrow(core::ptr::null()))
}

/// NCCL ends its plain ranges through the payload extension, so without this entry point they would stay open.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: &Extension) -> c_int {
    const PAYLOAD_MODULE: u16 = 2;
    // SAFETY: NVTX passes that many segments, each with its slots. The ids are those of `nvToolsExtPayload.h`, and
    // the functions leave out the last arguments.
    unsafe {
        if extension.module == PAYLOAD_MODULE && extension.segment_count > 0 {
            let Segment { slot_count, slots, .. } = extension.segment.read();
            let functions = [
                (2, mark_payload as *const ()),
                (3, push_payload as _),
                (4, domain_pop as _),
                (5, start_payload as _),
                (6, domain_stop as _),
            ];
            functions
                .into_iter()
                .filter(|&(id, _)| id < slot_count)
                .for_each(|(id, function)| slots.add(id).write(function));
        }
    }
    1
}
