//! Where HIP's calls have their stream, in the structures of arguments that rocprofiler-sdk passes to a tool.

/// In which word of its arguments each call has its stream.
pub static STREAM_WORDS: [(u8, &[&str]); 7] = [
    (
        1,
        &[
            "hipGraphLaunch",
            "hipMemcpy3DAsync",
            "hipMemcpy3DPeerAsync",
            "hipMemcpyParam2DAsync",
            "hipDrvMemcpy3DAsync",
        ],
    ),
    (
        3,
        &[
            "hipMemcpyDtoDAsync",
            "hipMemcpyDtoHAsync",
            "hipMemcpyHtoDAsync",
            "hipMemsetAsync",
            "hipMemsetD8Async",
            "hipMemsetD16Async",
            "hipMemsetD32Async",
        ],
    ),
    (
        4,
        &[
            "hipMemcpyAsync",
            "hipMemcpyWithStream",
            "hipMemcpyAtoHAsync",
            "hipMemcpyHtoAAsync",
            "hipMemcpy3DBatchAsync",
        ],
    ),
    (
        5,
        &[
            "hipModuleLaunchKernel",
            "hipExtModuleLaunchKernel",
            "hipHccModuleLaunchKernel",
            "hipModuleLaunchCooperativeKernel",
            "hipMemcpyFromSymbolAsync",
            "hipMemcpyToSymbolAsync",
            "hipMemcpyPeerAsync",
            "hipMemset2DAsync",
        ],
    ),
    (6, &["hipLaunchKernel", "hipExtLaunchKernel", "hipLaunchCooperativeKernel"]),
    (7, &["hipMemcpy2DAsync"]),
    (8, &["hipMemcpy2DFromArrayAsync", "hipMemcpy2DToArrayAsync", "hipMemcpyBatchAsync", "hipMemset3DAsync"]),
];

/// The first argument of these calls points to a configuration, which has the stream in [`CONFIGURED_STREAM_WORD`].
const CONFIGURED: [&str; 2] = ["hipLaunchKernelExC", "hipDrvLaunchKernelEx"];
pub const CONFIGURED_STREAM_WORD: usize = 4;

/// The end of the name of a call whose default stream is the thread's own.
pub const PER_THREAD_SUFFIX: &[u8] = b"_spt";

#[derive(Clone, Copy, PartialEq)]
pub enum StreamPlace {
    Word(u8),
    Configuration,
    /// The call has no such argument, and uses the default stream.
    Default,
}

/// For a call that launches, copies or fills. None if its stream is not known.
pub fn stream_place(name: &[u8]) -> Option<StreamPlace> {
    let name = name.strip_suffix(PER_THREAD_SUFFIX).unwrap_or(name);
    let is_among = |names: &[&str]| names.iter().any(|own| own.as_bytes() == name);
    let is_synchronous =
        (name.starts_with(b"hipMemcpy") || name.starts_with(b"hipMemset")) && !name.ends_with(b"Async");
    let listed =
        STREAM_WORDS.iter().find(|(_, names)| is_among(names)).map(|&(word, _)| StreamPlace::Word(word));
    listed
        .or(is_among(&CONFIGURED).then_some(StreamPlace::Configuration))
        .or(is_synchronous.then_some(StreamPlace::Default))
}
