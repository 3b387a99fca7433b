//! The callbacks that PyTorch's `RecordFunction` makes around each operator, node of the backward pass and region.

use super::layout::{self, Layout};
use super::names::{self, Name};
use super::{inputs, regions};
use crate::features::python;
use crate::ring::arena;
use crate::sys::loader::next_definition;
use crate::sys::{self, Once};
use crate::thread::{self, Thread, trace};
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::hash::fingerprint;
use taut_wire::pytorch::Sequence;
use taut_wire::record::family::OPERATOR;

/// Values of `at::RecordScope`.
const FUNCTION: u8 = 0;
const BACKWARD_FUNCTION: u8 = 1;
const TORCHSCRIPT_FUNCTION: u8 = 2;
const USER_SCOPE: u8 = 7;

/// `at::RecordFunctionCallback`.
#[repr(C)]
struct Callback {
    /// It returns a `unique_ptr`, for which the caller passes a place.
    start: extern "C" fn(&mut usize, Record) -> &mut usize,
    end: extern "C" fn(Record, usize),
    probability: f64,
    scopes: [bool; 10],
    needs_inputs: bool,
    needs_outputs: bool,
    needs_ids: bool,
}

/// An `at::RecordFunction`, during a callback. Only PyTorch makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Record(*const u8);

struct Subscription {
    layout: &'static Layout,
    name: extern "C" fn(Record) -> *const c_char,
    wants_shapes: bool,
}

static SUBSCRIPTION: Once<Subscription> = Once::new();
/// PyTorch's handles of the callbacks, and its functions that enable and disable one from any thread.
static SWITCHES: Once<([u64; 2], [Switch; 2])> = Once::new();

type Switch = extern "C" fn(u64);

impl Record {
    /// # Safety
    /// A field of this type lies at the offset.
    #[inline(always)]
    unsafe fn field<T>(self, offset: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(offset).cast::<T>().read() }
    }

    /// None if it is asynchronous, and so may end on any thread at any time.
    #[inline(always)]
    fn scope(self, layout: &Layout) -> Option<u8> {
        // SAFETY: the layout is that of the loaded release.
        unsafe { (self.field::<u8>(layout.is_async) == 0).then(|| self.field(layout.scope)) }
    }

    /// None for an operator that autograd does not see.
    #[inline(always)]
    fn sequence(self, is_backward: bool, layout: &Layout) -> Option<Sequence> {
        let thread = if is_backward { layout.forward_thread } else { layout.thread };
        // SAFETY: the layout is that of the loaded release.
        let (number, thread) = unsafe { (self.field::<i64>(layout.sequence), self.field::<u64>(thread)) };
        (is_backward || number >= 0).then_some(Sequence {
            is_backward,
            thread: thread as u16,
            number: number as u32,
        })
    }
}

pub fn subscribe() {
    let subscribed = || {
        let name = next_definition(c"_ZNK2at14RecordFunction4nameEv")?;
        let add = next_definition(c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?;
        let wants_shapes = arena::records(Features::PYTORCH_SHAPES);
        let callback = |wanted: &[u8], needs_inputs| Callback {
            start: on_start,
            end: on_end,
            probability: 1.0,
            scopes: core::array::from_fn(|scope| wanted.contains(&(scope as u8))),
            needs_inputs,
            needs_outputs: false,
            needs_ids: false,
        };
        // SAFETY: these are the signatures in each known release.
        unsafe {
            let name = core::mem::transmute::<usize, extern "C" fn(Record) -> *const c_char>(name);
            SUBSCRIPTION.set(Subscription { layout: layout::current()?, name, wants_shapes })?;
            let add = core::mem::transmute::<usize, extern "C" fn(Callback) -> u64>(add);
            let forward = add(callback(&[FUNCTION, TORCHSCRIPT_FUNCTION, USER_SCOPE], wants_shapes));
            // PyTorch would hold on to a node's inputs, and so have to copy each gradient.
            let backward = add(callback(&[BACKWARD_FUNCTION], false));
            let switch =
                |name| next_definition(name).map(|address| core::mem::transmute::<usize, Switch>(address));
            if let Some((on, off)) =
                switch(c"_ZN2at16reenableCallbackEm").zip(switch(c"_ZN2at15disableCallbackEm"))
            {
                SWITCHES.set(([forward, backward], [on, off]));
            }
            Some(())
        }
    };
    if subscribed().is_none() {
        trace::warn(
            b"PyTorch's operators are not recorded, since this build lacks a function that this needs",
        );
    }
}

/// Most of an operator's cost is PyTorch's own, and ends only with the callbacks. Operators that have begun still end.
/// Call it with the interpreter's lock.
#[inline(always)]
pub fn follow_request() {
    static IS_OFF: AtomicBool = AtomicBool::new(false);
    let is_off = arena::is_suspended();
    if is_off != IS_OFF.load(Relaxed)
        && let Some(&(handles, [enable, disable])) = SWITCHES.get()
    {
        IS_OFF.store(is_off, Relaxed);
        handles.into_iter().for_each(|handle| if is_off { disable(handle) } else { enable(handle) });
    }
}

extern "C" fn on_start(context: &mut usize, record: Record) -> &mut usize {
    *context = 0;
    if let Some(subscription) = SUBSCRIPTION.get()
        && let Some(scope) = record.scope(subscription.layout)
        && let Some(thread) = thread::current_or_count_lost()
    {
        // SAFETY: the name is a string that lives as long as the record.
        let name = unsafe { sys::c_string((subscription.name)(record)) }.unwrap_or_default();
        match scope {
            USER_SCOPE => regions::begin(&thread, record.0.addr(), name),
            _ => subscription.begin(&thread, record, scope == BACKWARD_FUNCTION, name),
        }
    }
    context
}

impl Subscription {
    #[inline(always)]
    fn begin(&self, thread: &Thread, record: Record, is_backward: bool, name: &CStr) {
        let text = name.to_bytes();
        let name = Name { key: fingerprint(text) | 1, model: 0, text };
        // The operators inside a forward operator belong to the same line and layer.
        let sequence = record.sequence(is_backward, self.layout);
        let caller = python::on_operator_start(thread, sequence.is_some() && !is_backward);
        let sequence = sequence.filter(|_| is_backward || caller.is_some());
        if sequence.is_none() && !self.wants_shapes {
            return names::begin(thread, OPERATOR, name);
        }
        names::begin_with(thread, OPERATOR, name, &|| {
            let trace = &thread.trace;
            if self.wants_shapes && !is_backward {
                // SAFETY: the inputs were asked for, and are valid during this callback.
                unsafe { inputs::send(trace, record.field(self.layout.inputs), self.layout) };
            }
            if let Some(sequence) = sequence
                && caller.is_none_or(|frame| python::send_operator_stack(thread, frame))
                && trace.room(3)
            {
                trace.channel.put_word(sequence.word());
            }
        });
    }
}

extern "C" fn on_end(record: Record, _: usize) {
    let scope = SUBSCRIPTION.get().and_then(|subscription| record.scope(subscription.layout));
    match scope.zip(thread::existing()) {
        Some((USER_SCOPE, thread)) => regions::end(&thread, record.0.addr()),
        Some((_, thread)) => {
            crate::features::regions::end(OPERATOR);
            python::on_operator_end(&thread);
        }
        None => {}
    }
}
