//! The frames of Java's HotSpot virtual machine, read from outside as a debugger reads them. That needs no flag.

mod code_cache;
mod methods;
mod structs;

use super::Origin;
use crate::arch::{self, BYTECODE_POINTER, Registers, SLOT_BYTES};
use crate::binary::Binary;
use crate::memory::{LiveMemory, StackMemory};
use crate::source_frame::SourceFrame;
use crate::unwind::{Rule, Step};
use code_cache::{Blob, CodeCache};
use methods::{Method, MethodLayout};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::rc::Rc;
use structs::Structs;

/// Past this many entries a cache starts again.
const MAX_CACHED: usize = 1 << 16;
/// The virtual machine frees methods and code, and uses their addresses again. What was read is trusted for this long.
const TRUSTED_NS: u64 = 50_000_000;
/// How far below its frame pointer an interpreted frame has these (`cpu/x86/frame_x86.hpp`).
const CALLERS_STACK_POINTER: u64 = SLOT_BYTES;
const METHOD: u64 = 3 * SLOT_BYTES;
const BYTECODE: u64 = 8 * SLOT_BYTES;

/// What one place in the code is. Places that are the same share one.
pub struct Place {
    pub origin: Origin,
    /// Outermost first.
    pub frames: Vec<SourceFrame>,
    /// Room for the number by which a recording knows it.
    pub number: OnceCell<u32>,
}

impl Place {
    fn new(origin: Origin, frames: Vec<SourceFrame>) -> Rc<Self> {
        Rc::new(Self { origin, frames, number: OnceCell::new() })
    }
}

struct CachedBlob {
    blob: Rc<Blob>,
    identity: u64,
    /// When the identity was last compared.
    checked: u64,
}

struct CachedMethod {
    method: Method,
    checked: u64,
    /// By the place in its bytecode.
    interpreted: FxHashMap<Option<u32>, Rc<Place>>,
}

struct Site {
    blob: u64,
    identity: u64,
    checked: u64,
    place: Rc<Place>,
    /// For an instruction in an epilogue.
    bytes_left: Option<u64>,
}

pub struct Jvm {
    cache: CodeCache,
    layout: MethodLayout,
    blobs: FxHashMap<u64, CachedBlob>,
    methods: FxHashMap<u64, CachedMethod>,
    sites: FxHashMap<(u64, bool), Site>,
}

fn bounded<K, V>(cache: &mut FxHashMap<K, V>) -> &mut FxHashMap<K, V> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache
}

impl Jvm {
    pub const LIBRARY: &str = "libjvm.so";

    /// None for another virtual machine, for a version before 11, and while it starts.
    pub fn new(library: &Binary, bias: u64, memory: &impl LiveMemory) -> Option<Self> {
        let structs = Structs::read(library, bias, memory)?;
        let version = structs.field("Abstract_VM_Version::_vm_major_version")?.of(0, memory)?;
        Some(Self {
            layout: MethodLayout::new(&structs, version)?,
            cache: CodeCache::new(structs, memory)?,
            blobs: FxHashMap::default(),
            methods: FxHashMap::default(),
            sites: FxHashMap::default(),
        })
    }

    pub fn holds(&self, address: u64) -> bool {
        self.cache.holds(address)
    }

    /// Once for each `now`, it is checked that other code has not taken the blob's place.
    fn blob(&mut self, address: u64, now: u64, memory: &impl LiveMemory) -> Option<(Rc<Blob>, u64)> {
        if let Some(cached) = self.blobs.get_mut(&address) {
            let is_checked =
                std::mem::replace(&mut cached.checked, now) == now || cached.blob.compiled.is_none();
            if is_checked
                || self.cache.identity(address, memory).is_none_or(|identity| identity == cached.identity)
            {
                return Some((cached.blob.clone(), cached.identity));
            }
            self.blobs.remove(&address);
        }
        let (blob, identity) =
            (Rc::new(self.cache.read_blob(address, memory)?), self.cache.identity(address, memory)?);
        bounded(&mut self.blobs).insert(address, CachedBlob { blob: blob.clone(), identity, checked: now });
        Some((blob, identity))
    }

    /// What can no longer be read stays as it was, since the process may have ended.
    fn method(&mut self, address: u64, now: u64, memory: &impl LiveMemory) -> Option<&mut CachedMethod> {
        let known = self.methods.get_mut(&address);
        if known.as_ref().is_none_or(|known| now > known.checked + TRUSTED_NS) {
            let known = known.map(|known| {
                known.checked = now;
                &known.method
            });
            if let Some(method) = self.layout.read(address, memory).filter(|method| Some(method) != known) {
                let cached = CachedMethod { method, checked: now, interpreted: FxHashMap::default() };
                bounded(&mut self.methods).insert(address, cached);
            }
        }
        self.methods.get_mut(&address)
    }

    fn site(&mut self, key: (u64, bool), now: u64, memory: &impl LiveMemory) -> Option<(Rc<Blob>, &Site)> {
        if let Some(site) = self.sites.get_mut(&key).filter(|site| now > site.checked + TRUSTED_NS) {
            site.checked = now;
            if self.cache.blob_at(key.0, memory).is_some_and(|blob| blob != site.blob) {
                self.blobs.remove(&site.blob);
                self.sites.remove(&key);
            }
        }
        if let Some((address, identity)) = self.sites.get(&key).map(|site| (site.blob, site.identity))
            && let Some((blob, _)) = self.blob(address, now, memory).filter(|found| found.1 == identity)
        {
            return Some((blob, &self.sites[&key]));
        }
        let (address, is_call) = key;
        let blob_address = self.cache.blob_at(address, memory)?;
        let (blob, identity) = self.blob(blob_address, now, memory)?;
        let place = match &blob.compiled {
            Some(compiled) => {
                let scopes = compiled.scopes_at(
                    address.checked_sub(blob.code_start)?,
                    is_call,
                    self.layout.least_byte,
                    memory,
                );
                let frames = scopes
                    .into_iter()
                    .map(|(method, place)| Some(self.method(method, now, memory)?.method.frame(place)));
                Place::new(Origin::Program, frames.collect::<Option<_>>()?)
            }
            None => Place::new(
                Origin::Stub,
                vec![SourceFrame { function: Some(blob.name.clone()), ..SourceFrame::default() }],
            ),
        };
        let bytes_left = memory
            .bytes(address, 8)
            .filter(|_| !is_call)
            .and_then(|code| arch::bytes_left_in_epilogue(&code));
        let site = Site { blob: blob_address, identity, checked: now, place, bytes_left };
        Some((blob, bounded(&mut self.sites).entry(key).insert_entry(site).into_mut()))
    }

    /// The place of the frame at `address`, and how to get to its caller. `is_call` is false where the thread was stopped.
    pub fn step(
        &mut self,
        (address, is_call): (u64, bool),
        registers: &Registers,
        stack: &mut impl StackMemory,
        now: u64,
        memory: &impl LiveMemory,
    ) -> Option<(Rc<Place>, Step)> {
        let (blob, site) = self.site((address, is_call), now, memory)?;
        let (place, bytes_left) = (site.place.clone(), site.bytes_left);
        if blob.name == "Interpreter" {
            return Some(
                self.interpreted(is_call, registers, stack, now, memory).unwrap_or((place, Step::NoRule)),
            );
        }
        let whole = blob.frame_bytes.checked_sub(SLOT_BYTES);
        let bytes = match whole {
            Some(_) if is_call => whole,
            Some(_) if address >= blob.frame_complete => bytes_left.or(whole),
            // The prologue has pushed nothing, or the frame pointer, or is about to end.
            Some(whole) => [0, SLOT_BYTES, whole].into_iter().find(|bytes| {
                stack
                    .word(registers.stack_pointer().wrapping_add(*bytes))
                    .is_some_and(|word| self.holds(word))
            }),
            None if is_call => {
                return Some((place, Rule::by_frame_pointer(blob.code_start).step(registers, stack)));
            }
            // These routines keep a frame pointer, and the top of their frame may hold an old return address.
            None if blob.name.starts_with("StubRoutines") || blob.name.starts_with("StubGen") => None,
            None => stack.word(registers.stack_pointer()).filter(|&word| self.holds(word)).map(|_| 0),
        };
        Some((
            place,
            bytes.map_or(Step::NoRule, |bytes| Rule::of_size(blob.code_start, bytes).step(registers, stack)),
        ))
    }

    /// None while the frame is being built or taken down.
    fn interpreted(
        &mut self,
        is_call: bool,
        registers: &Registers,
        stack: &mut impl StackMemory,
        now: u64,
        memory: &impl LiveMemory,
    ) -> Option<(Rc<Place>, Step)> {
        let frame = registers
            .frame_pointer()
            .filter(|frame| frame.wrapping_sub(registers.stack_pointer()) < 1 << 20)?;
        let mut field =
            |below: u64| stack.word(frame.checked_sub(below).filter(|&at| at >= registers.stack_pointer())?);
        let (address, callers_stack, saved) =
            (field(METHOD)?, field(CALLERS_STACK_POINTER)?, field(BYTECODE));
        let CachedMethod { method, interpreted, .. } = self.method(address, now, memory)?;
        let pointers = [registers.get(BYTECODE_POINTER).filter(|_| !is_call), saved].into_iter().flatten();
        let place = pointers
            .map(|pointer| pointer.wrapping_sub(method.bytecode))
            .find(|&place| place < method.bytecode_length);
        let place = place.map(|place| place as u32);
        let describe = || Place::new(Origin::Program, vec![method.frame(place)]);
        let found = interpreted.entry(place).or_insert_with(describe).clone();
        // The interpreter moves a compiled caller's stack pointer, to make room for its arguments.
        let Step::Caller { registers: caller, .. } = Rule::by_frame_pointer(0).step(registers, stack) else {
            return None;
        };
        let registers = caller.returned_to(caller.instruction_pointer(), callers_stack);
        Some((found, Step::Caller { registers, was_interrupted: false }))
    }
}
