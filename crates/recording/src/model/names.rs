//! Names that the collector writes and that readers look for.

/// How the file name of the agent starts.
pub const AGENT_FILE_PREFIX: &str = "taut-agent";
/// The component with which a part's text is not masked.
pub const WHOLE_ARGUMENTS: &str = "whole-arguments";
/// How PyTorch starts the names of the threads that run its backward pass.
pub const AUTOGRAD_THREAD: &str = "pt_autograd";
/// How the name of a wait at the end of an OpenMP region starts.
pub const OMP_END: &str = "omp end barrier";
pub const OMP_END_WITH_TASKS: &str = "omp end barrier and tasks";
/// How the name of the NVTX range starts that XLA puts around each piece of a compiled program.
pub const XLA_THUNK: &str = "Thunk:#";
/// How the causes of lost samples start.
pub const LOST_SAMPLES: &str = "samples that";
/// Of GPU work that a graph launched.
pub const GRAPH_ATTRIBUTE: &str = "graph";
/// Of a dependency between streams: the context, the stream and the event.
pub const DEPENDENCY_ATTRIBUTES: [&str; 3] = ["context", "stream", "event"];

/// The file name of the program in a recorded command line.
pub fn program_name(command: &str) -> String {
    shlex::Shlex::new(command).next().unwrap_or_default().rsplit('/').next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_may_have_spaces() {
        assert_eq!(super::program_name("'/opt/My App/solver' -n 3"), "solver");
    }
}
