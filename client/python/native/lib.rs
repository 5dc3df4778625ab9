//! `gpubroker._native`: the Rust client for Python. `_native.pyi` has its types.
//!
//! Calls run on a thread that never takes the GIL, so a lease reattaches whatever the program is doing.
//! Python waits for their news on a file descriptor, which suits signals and asyncio alike.

mod allocation;
mod broker;
mod call;
mod calls;
mod claim;
mod elsewhere;
mod errors;
mod grant;
mod libraries;
mod request;
mod runtime;

use pyo3::prelude::*;

/// `runtime` counts on the GIL to keep a fork out of its lock.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<allocation::Allocation>()?;
    module.add_class::<broker::Broker>()?;
    module.add_class::<call::Call>()?;
    module.add_class::<claim::Claim>()?;
    module.add_class::<grant::Grant>()?;
    module.add_class::<request::Request>()?;
    module.add_function(wrap_pyfunction!(calls::call, module)?)?;
    module.add_function(wrap_pyfunction!(calls::reserve, module)?)?;
    module.add_function(wrap_pyfunction!(calls::watch, module)?)?;
    module.add_function(wrap_pyfunction!(elsewhere::edits_for_another_node, module)?)?;
    module.add_function(wrap_pyfunction!(libraries::has_loaded, module)?)?;
    module.add_function(wrap_pyfunction!(request::priority, module)?)?;
    module.add_function(wrap_pyfunction!(request::seconds, module)?)
}
