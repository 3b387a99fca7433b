//! Places in source code, as the recording holds them.

use taut_recording::{Frame, FrameKind, Interner};
use taut_symbols::SourceFrame;

/// A function, and then the calls that are inlined into it.
pub fn recorded_frames(frames: &[SourceFrame], interner: &Interner) -> Vec<Frame> {
    let frame = |(depth, source): (usize, &SourceFrame)| Frame {
        function: interner.string(source.function.as_deref().unwrap_or("[inlined]")),
        file: source.file.as_deref().map(|file| interner.string(file)),
        line: source.line,
        kind: if depth > 0 { FrameKind::Inlined } else { FrameKind::Native },
    };
    frames.iter().enumerate().map(frame).collect()
}
