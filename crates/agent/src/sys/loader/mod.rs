//! The dynamic loader: loaded binaries, their symbols, and the functions that the agent's wrappers hide.

mod agent;
mod binary;
#[cfg(feature = "heap")]
mod link_map;
mod next;
mod scope;
mod symbols;

pub use agent::{agent_folder, agent_path};
pub use binary::{Binary, Import, find_binary, is_agent};
#[cfg(feature = "heap")]
pub use link_map::early_definition;
pub use next::{Next, Real, next_definition};
pub use scope::Scope;
pub use symbols::{SymbolName, Symbols};
pub use taut_vendors::function;
