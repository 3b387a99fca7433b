//! The tables that `taut query`, SQLite and Parquet share. `docs/query.md` says what each column means.

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Integer,
    Real,
    Text,
    /// Text that has few distinct values, each of which is stored once.
    Name,
}

pub struct Table {
    pub name: &'static str,
    /// After `rank`, which every table starts with.
    pub columns: &'static [(&'static str, Type)],
}

macro_rules! tables {
    ($($variant:ident $name:literal ($($column:ident $type:ident),*))*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum TableId { $($variant),* }

        pub static TABLES: [Table; [$($name),*].len()] =
            [$(Table { name: $name, columns: &[$((stringify!($column), Type::$type)),*] }),*];
    };
}

tables! {
    Spans "spans" (
        pid Integer, tid Integer, device Integer, stream Integer, name Name, category Name, start_ns Integer,
        duration_ns Integer, depth Integer, unfinished Integer, bytes Integer, link Integer, attributes Text,
        upid Integer, utid Integer, operator Name, layer Name
    )
    Layers "layers" (name Text, type Text, model Text)
    Marks "marks" (
        pid Integer, tid Integer, name Name, category Name, time_ns Integer, link Integer, attributes Text,
        upid Integer, utid Integer
    )
    Samples "samples" (
        pid Integer, tid Integer, time_ns Integer, metric Name, weight Integer, function Name, module Name, file Name,
        line Integer, stack Integer, upid Integer, utid Integer
    )
    Frames "frames" (stack Integer, depth Integer, function Name, module Name, file Name, line Integer)
    States "states" (
        pid Integer, tid Integer, state Name, start_ns Integer, duration_ns Integer, cpu Integer, upid Integer, utid Integer
    )
    Counters "counters" (pid Integer, host Name, name Name, unit Name, time_ns Integer, value Real, upid Integer)
    Messages "messages" (
        pid Integer, tid Integer, direction Name, peer Integer, tag Integer, bytes Integer, call Name, time_ns Integer,
        link Integer, upid Integer, utid Integer
    )
    GpuCounters "gpu_counters" (
        pid Integer, device Integer, kernel Name, start_ns Integer, duration_ns Integer, counter Name, unit Name, value Real,
        upid Integer
    )
    Memory "memory" (
        pid Integer, kind Name, device Integer, function Text, file Text, line Integer, layer Name, peak_bytes Integer,
        end_bytes Integer, allocated_bytes Integer, stack Integer, upid Integer
    )
    Processes "processes" (pid Integer, host Name, command Text, start_ns Integer, end_ns Integer, upid Integer)
    Threads "threads" (pid Integer, tid Integer, name Text, start_ns Integer, end_ns Integer, upid Integer, utid Integer)
    Notes "notes" (note Text)
}
