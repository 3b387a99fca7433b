//! JAX's operations and named scopes, from the NVTX range that XLA puts around each piece of a compiled program.
//!
//! Such a range is named like `Thunk:#name=jit(step)/transpose(jvp(Net))/Dense_0/dot_general,hlo_op=custom-call.1#`.

use taut_recording::XLA_THUNK;

#[derive(Debug, PartialEq)]
pub struct Thunk<'a> {
    pub operation: &'a str,
    /// Outermost first.
    pub scopes: Vec<&'a str>,
    pub is_backward: bool,
}

pub fn is_thunk(range: &str) -> bool {
    range.starts_with(XLA_THUNK)
}

/// The scope inside transformations such as `jvp(…)`. None for the name of a compiled function.
fn scope(mut part: &str) -> Option<&str> {
    while let Some((transformation, inner)) = part.strip_suffix(')').and_then(|part| part.split_once('(')) {
        part = Some(inner).filter(|_| !["jit", "pjit"].contains(&transformation))?;
    }
    Some(part).filter(|part| !part.is_empty())
}

/// A fusion has only as much of a name as its parts share, which seldom includes an operation.
fn ends_in_operation(last: &str, instruction: &str) -> bool {
    !last.ends_with(')')
        && (!instruction.contains("fusion") || instruction.contains(last) || last.starts_with("reduce_"))
}

impl<'a> Thunk<'a> {
    pub fn of(range: &'a str) -> Option<Self> {
        let fields = range.strip_prefix(XLA_THUNK)?.trim_end_matches('#');
        let (name, rest) = fields.split_once("hlo_op=")?;
        let name = name.strip_prefix("name=").unwrap_or_default().trim_end_matches(',');
        let instruction =
            rest.split(',').next()?.trim_end_matches(|own: char| own.is_ascii_digit() || "._".contains(own));
        let mut parts = Vec::from_iter(name.split('/').filter(|part| !part.is_empty()));
        let operation = parts.pop_if(|last| ends_in_operation(last, instruction)).unwrap_or(instruction);
        Some(Self {
            operation: operation.split('[').next()?,
            scopes: parts.into_iter().filter_map(scope).collect(),
            is_backward: name.contains("transpose("),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_gives_its_operation_its_scopes_and_its_pass() {
        let cases = [
            (
                "name=jit(update)/jvp()/dot_general,hlo_op=custom-call.4,unique_hlo_op_id=9",
                "dot_general",
                &[][..],
                false,
            ),
            (
                "name=jit(f)/transpose(jvp(Net))/Dense_0/dot_general,hlo_op=gemm_fusion_dot_general.5",
                "dot_general",
                &["Net", "Dense_0"],
                true,
            ),
            ("name=jit(f)/attention,hlo_op=loop_add_fusion.2", "loop_add_fusion", &["attention"], false),
            ("name=jit(update),hlo_op=loop_subtract_fusion", "loop_subtract_fusion", &[], false),
            ("hlo_op=command_buffer_1", "command_buffer", &[], false),
        ];
        for (fields, operation, scopes, is_backward) in cases {
            assert_eq!(
                Thunk::of(&format!("Thunk:#{fields}#")),
                Some(Thunk { operation, scopes: scopes.into(), is_backward })
            );
        }
    }
}
