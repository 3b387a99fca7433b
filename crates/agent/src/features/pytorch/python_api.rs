//! The part of Python's C interface that finds and names layers. None of it runs any of the program's code.

use crate::sys::{self, Once, loader};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{NonNull, null_mut};
use libc::RTLD_DEFAULT;

/// Offsets that are the same in all versions with the global interpreter lock.
const OBJECT_TYPE: usize = 8;
const TYPE_NAME: usize = 24;
const TYPE_CALL_OFFSET: usize = 56;
const TYPE_FLAGS: usize = 168;
const BYTES_LENGTH: usize = 16;
const BYTES_DATA: usize = 32;
const REFERENT: usize = 16;

const IS_STRING: usize = 1 << 28;
const IS_DICTIONARY: usize = 1 << 29;

/// A living Python object, on a thread that holds the interpreter's lock.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Object(NonNull<c_void>);

pub type Call = unsafe extern "C" fn(Object, *const Object, usize, usize) -> usize;

macro_rules! interface {
    ($($field:ident = $symbol:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $($field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Since 3.12.
            set_call: Option<unsafe extern "C" fn(Object, Call)>,
            function_type: usize,
        }

        /// Returns whether the interpreter has all that is needed.
        pub fn bind() -> bool {
            // SAFETY: these are the signatures in CPython 3.10 to 3.14. Of the type, only the address is taken.
            let bound = || unsafe {
                API.set(Api {
                    $($field: loader::function(RTLD_DEFAULT, $symbol)?,)*
                    set_call: loader::function(RTLD_DEFAULT, c"PyFunction_SetVectorcall"),
                    function_type: loader::function(RTLD_DEFAULT, c"PyFunction_Type")?,
                })
            };
            bound().is_some()
        }
    };
}

interface! {
    save_thread = c"PyEval_SaveThread" () -> usize;
    system_attribute = c"PySys_GetObject" (*const c_char) -> Option<Object>;
    dictionary_of = c"PyObject_GenericGetDict" (Object, usize) -> Option<Object>;
    item = c"PyDict_GetItemString" (Object, *const c_char) -> Option<Object>;
    next_item = c"PyDict_Next" (Object, &mut isize, &mut Option<Object>, &mut Option<Object>) -> c_int;
    utf8 = c"PyUnicode_AsUTF8AndSize" (Object, *mut isize) -> *const c_char;
    new_bytes = c"PyBytes_FromStringAndSize" (*const u8, usize) -> Option<Object>;
    new_weak_reference = c"PyWeakref_NewRef" (Object, usize) -> Option<Object>;
    release = c"Py_DecRef" (Object);
    pending_error = c"PyErr_Occurred" () -> usize;
    clear_error = c"PyErr_Clear" ();
    disable_collector = c"PyGC_Disable" () -> c_int;
    enable_collector = c"PyGC_Enable" () -> c_int;
}

static API: Once<Api> = Once::new();

/// Proof that this thread holds the interpreter's lock.
#[derive(Clone, Copy)]
pub struct Gil(&'static Api, core::marker::PhantomData<*const ()>);

impl Object {
    #[inline(always)]
    fn word(self, offset: usize) -> usize {
        // SAFETY: each caller names a field that the object's type has.
        unsafe { self.0.byte_add(offset).cast().read() }
    }

    fn of_type(self, offset: usize) -> usize {
        // SAFETY: an object keeps its type alive, and each caller names a field of a type.
        unsafe { ((self.word(OBJECT_TYPE) + offset) as *const usize).read() }
    }

    pub fn address(self) -> usize {
        self.0.addr().get()
    }

    pub fn type_name<'a>(self) -> &'a [u8] {
        // SAFETY: a type's name is a string.
        unsafe { sys::c_string(self.of_type(TYPE_NAME) as *const c_char) }.unwrap_or_default().to_bytes()
    }
}

/// A reference that the agent owns, to a weak reference.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Weak(Object);

/// A reference that the agent owns, to a `bytes`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bytes(Object);

impl Weak {
    /// The object, if it is still alive at that address.
    #[inline(always)]
    pub fn at(self, address: usize) -> Option<Object> {
        NonNull::new(self.0.word(REFERENT) as *mut c_void).map(Object).filter(|own| own.address() == address)
    }
}

impl Bytes {
    #[inline(always)]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: that many bytes lie in the object.
        unsafe {
            core::slice::from_raw_parts(
                (self.0.address() + BYTES_DATA) as *const u8,
                self.0.word(BYTES_LENGTH),
            )
        }
    }
}

impl Gil {
    /// # Safety
    /// This thread holds the lock for as long as the result is used.
    #[inline(always)]
    pub unsafe fn assume() -> Option<Self> {
        API.get().map(|api| Self(api, core::marker::PhantomData))
    }

    /// Gives up the lock, and returns the thread's state.
    ///
    /// # Safety
    /// No object is used afterwards.
    pub unsafe fn save_thread(self) -> usize {
        // SAFETY: the lock is held.
        unsafe { (self.0.save_thread)() }
    }

    /// Runs `work` unless an exception is pending. It leaves no exception, and no garbage is collected meanwhile, so
    /// every object that is reached stays alive.
    pub fn quietly<T>(self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        // SAFETY: the lock is held.
        unsafe {
            ((self.0.pending_error)() == 0).then_some(())?;
            let was_enabled = (self.0.disable_collector)() != 0;
            let result = sys::keeping_errno(work);
            (self.0.clear_error)();
            was_enabled.then(|| (self.0.enable_collector)());
            result
        }
    }

    pub fn imported_module(self, name: &CStr) -> Option<Object> {
        // SAFETY: the lock is held.
        self.item(unsafe { (self.0.system_attribute)(c"modules".as_ptr()) }?, name)
    }

    fn item(self, dictionary: Object, key: &CStr) -> Option<Object> {
        // SAFETY: the lock is held. For an object that is no dictionary, the function returns null.
        unsafe { (self.0.item)(dictionary, key.as_ptr()) }
    }

    /// What the object's own `__dict__` holds.
    pub fn attribute(self, object: Object, name: &CStr) -> Option<Object> {
        // SAFETY: the lock is held, and the object keeps its dictionary alive.
        unsafe {
            let Some(dictionary) = (self.0.dictionary_of)(object, 0) else {
                (self.0.clear_error)();
                return None;
            };
            (self.0.release)(dictionary);
            self.item(dictionary, name)
        }
    }

    /// The items whose keys are strings. An object that is no dictionary has none.
    pub fn items<'a>(self, dictionary: Object) -> impl Iterator<Item = (&'a [u8], Object)> {
        let mut position = 0;
        let all = core::iter::from_fn(move || {
            let (mut key, mut value) = (None, None);
            (dictionary.of_type(TYPE_FLAGS) & IS_DICTIONARY != 0).then_some(())?;
            // SAFETY: the lock is held, and the object is a dictionary.
            unsafe { (self.0.next_item)(dictionary, &mut position, &mut key, &mut value) };
            key.zip(value)
        });
        all.filter(|(key, _)| key.of_type(TYPE_FLAGS) & IS_STRING != 0).filter_map(move |(key, value)| {
            // SAFETY: the lock is held, and the key is a string, which keeps its text alive.
            let text = unsafe { sys::c_string((self.0.utf8)(key, null_mut())) };
            Some((text?.to_bytes(), value))
        })
    }

    /// A weak reference to the object, and a copy of the text.
    pub fn keep(self, object: Object, text: &[u8]) -> Option<(Weak, Bytes)> {
        // SAFETY: the lock is held.
        unsafe {
            let weak = (self.0.new_weak_reference)(object, 0)?;
            let Some(bytes) = (self.0.new_bytes)(text.as_ptr(), text.len()) else {
                (self.0.release)(weak);
                return None;
            };
            Some((Weak(weak), Bytes(bytes)))
        }
    }

    /// # Safety
    /// They are not used again.
    pub unsafe fn release(self, (weak, bytes): (Weak, Bytes)) {
        // SAFETY: the caller's promise, and the lock is held.
        [weak.0, bytes.0].into_iter().for_each(|object| unsafe { (self.0.release)(object) });
    }

    /// The native function that runs a Python function. None for any other object.
    pub fn call_of(self, function: Object) -> Option<usize> {
        (function.word(OBJECT_TYPE) == self.0.function_type)
            .then(|| function.word(function.of_type(TYPE_CALL_OFFSET)))
    }

    /// # Safety
    /// `call` passes every call on to what [`Self::call_of`] has returned for this function.
    pub unsafe fn set_call(self, function: Object, call: Call) {
        // SAFETY: the caller's promise, and the lock is held.
        unsafe {
            match self.0.set_call {
                Some(set_call) => set_call(function, call),
                None => function.0.byte_add(function.of_type(TYPE_CALL_OFFSET)).cast().write(call),
            }
        }
    }
}
