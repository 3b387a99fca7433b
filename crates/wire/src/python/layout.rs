//! Where each version of CPython keeps the fields that Taut reads. The offsets are those of its headers for 64-bit builds.

/// How the frames that one native call of the interpreter runs are told from those of the next.
#[derive(Clone, Copy)]
pub(super) enum Entries {
    /// A chain on the native stack has a link for each call. Without a flag, every frame has a call of its own.
    Chained { head: u64, previous: u64, flag: Option<usize> },
    /// A frame of this owner, which itself lies on the native stack, comes after those of the call.
    Marked { owner: u8 },
}

pub(super) enum Identity {
    Version(usize),
    Name(usize),
}

/// Where a coroutine keeps its frame, and where that frame has what the coroutine awaits.
#[derive(Clone, Copy)]
pub(super) enum Awaiting {
    /// The frame is an object of its own, with a pointer to its values and their number.
    Apart { frame: u64, values: u64, depth: u64, state: u64 },
    /// The frame lies within the coroutine, and has the number of its values.
    Counted { frame: u64, values: u64, count: u64, state: u64 },
    /// The frame points past its last value. The awaited object lies this many bytes below.
    Pointed { frame: u64, top: u64, below: u64, state: u64 },
}

/// Fields of a thread's state, of a frame, and of a code object. Those of objects are as with the global interpreter lock.
pub struct Layout {
    pub minor: u8,
    /// What a free-threaded build adds to the start of each object.
    pub extra_header: usize,
    pub(super) thread_id: u64,
    /// A thread's outermost frame stands for no call.
    pub(super) has_base_frame: bool,
    /// Each thread may run its own copy of the instructions: the frame's index, and the code's list of copies.
    pub(super) thread_code: Option<(usize, u64)>,
    /// The byte of a string's header that has its kind, and the first bit of that.
    pub(super) string_kind: (usize, u32),
    pub(super) awaiting: Awaiting,
    /// The state of a frame that awaits.
    pub(super) suspended: i8,
    pub(super) current_frame: u64,
    /// If set, the state points at a structure that has the frame here.
    pub(super) current_frame_within: Option<u64>,
    pub(super) entries: Entries,
    pub(super) frame_code: usize,
    pub(super) frame_previous: usize,
    pub(super) frame_position: usize,
    pub(super) frame_owner: Option<usize>,
    /// Where a code object's instructions start. None if a position is an index.
    pub(super) code_instructions: Option<u64>,
    pub(super) code_flags: usize,
    pub(super) code_first_line: usize,
    /// What tells code from other that had its address: a number of its own, or else the hash of the name here.
    pub(super) code_identity: Identity,
    /// The name, the file and the table of lines.
    pub(super) code_texts: [usize; 3],
    /// The size of a string's header, if it is ASCII and if it is not.
    pub(super) string_headers: [u64; 2],
}

const V10: Layout = Layout {
    minor: 10,
    extra_header: 0,
    thread_id: 176,
    has_base_frame: false,
    thread_code: None,
    string_kind: (32, 2),
    awaiting: Awaiting::Apart { frame: 16, values: 64, depth: 80, state: 108 },
    suspended: -1,
    current_frame: 24,
    current_frame_within: None,
    entries: Entries::Chained { head: 48, previous: 8, flag: None },
    frame_code: 32,
    frame_previous: 24,
    frame_position: 96,
    frame_owner: None,
    code_instructions: None,
    code_flags: 36,
    code_first_line: 40,
    code_identity: Identity::Name(112),
    code_texts: [112, 104, 120],
    string_headers: [48, 72],
};

const V11: Layout = Layout {
    minor: 11,
    thread_id: 152,
    awaiting: Awaiting::Counted { frame: 80, values: 72, count: 64, state: 75 },
    current_frame: 56,
    current_frame_within: Some(8),
    entries: Entries::Chained { head: 56, previous: 16, flag: Some(68) },
    frame_previous: 48,
    frame_position: 56,
    frame_owner: Some(69),
    code_instructions: Some(184),
    code_flags: 48,
    code_first_line: 72,
    code_identity: Identity::Name(120),
    code_texts: [128, 112, 136],
    ..V10
};

const V12: Layout = Layout {
    minor: 12,
    thread_id: 136,
    awaiting: Awaiting::Counted { frame: 72, values: 72, count: 64, state: 67 },
    current_frame_within: Some(0),
    entries: Entries::Marked { owner: 3 },
    frame_code: 0,
    frame_previous: 8,
    frame_owner: Some(70),
    code_instructions: Some(192),
    code_first_line: 68,
    code_identity: Identity::Version(92),
    string_headers: [40, 56],
    ..V11
};

const V13: Layout = Layout {
    minor: 13,
    thread_id: 152,
    current_frame: 72,
    current_frame_within: None,
    code_instructions: Some(200),
    ..V12
};

const V14: Layout = Layout {
    minor: 14,
    awaiting: Awaiting::Pointed { frame: 72, top: 64, below: 8, state: 67 },
    frame_owner: Some(74),
    code_instructions: Some(208),
    ..V13
};

const V15: Layout = Layout {
    minor: 15,
    thread_id: 176,
    has_base_frame: true,
    awaiting: Awaiting::Pointed { frame: 72, top: 64, below: 16, state: 67 },
    suspended: 2,
    ..V14
};

const FREE_THREADED_13: Layout = Layout { extra_header: 16, ..V13 };

const fn free_threaded(layout: Layout) -> Layout {
    Layout {
        extra_header: 16,
        frame_owner: Some(78),
        code_instructions: Some(216),
        thread_code: Some((72, 208)),
        string_kind: (33, 0),
        ..layout
    }
}

pub(super) static LAYOUTS: [Layout; 9] =
    [V10, V11, V12, V13, V14, V15, FREE_THREADED_13, free_threaded(V14), free_threaded(V15)];
