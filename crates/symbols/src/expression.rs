//! DWARF expressions in unwind rules, as signal frames, linkage tables and realigned stacks have them.

use crate::Bytes;
use crate::arch::Registers;
use crate::memory::StackMemory;
use gimli::{Encoding, EvaluationResult, Format, Location, Value};

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
const MAX_OPERATIONS: u32 = 100;

pub type Expression = gimli::Expression<Bytes>;

pub fn evaluate(
    expression: &Expression,
    initial: Option<u64>,
    registers: &Registers,
    memory: &mut impl StackMemory,
) -> Option<u64> {
    let mut evaluation = expression.clone().evaluation(ENCODING);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(initial) = initial {
        evaluation.set_initial_value(initial);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
