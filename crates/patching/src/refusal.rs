/// Why a function is not traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Refusal {
    #[error("it is shorter than a jump, and other code follows at once")]
    TooShort,
    #[error("other code jumps into its first bytes")]
    EnteredInside,
    #[error("a loop starts at its first instruction")]
    LoopsToStart,
    #[error("one of its first instructions cannot be moved")]
    Unmovable,
    #[error("it holds bytes that are no instruction")]
    Undecodable,
    #[error("it has no unwind information to show that it is called like a function")]
    NoUnwindTable,
    #[error("it is not entered by a call")]
    NotCalled,
    #[error("it has no name, and no direct call shows that it is a function")]
    NeverCalled,
    #[error("it, or a function that it jumps to, reads its return address")]
    ReadsReturnAddress,
    #[error("it depends on its caller's address or stack")]
    KnowsItsCaller,
    #[error("Taut watches it, to see which calls an exception or a longjmp ends")]
    Watched,
    #[error("it only picks one of several versions of the function, when it is loaded")]
    Resolver,
    #[error("its binary has a runtime that walks stacks itself: Go, OCaml, Haskell, V8 or a JVM")]
    OwnRuntime,
    #[error("the loader changes the code of its binary")]
    TextRelocations,
    #[error("the job has more than a million traced functions")]
    TooMany,
}
