//! Shows HDF5 files as a read-only filesystem. `docs/architecture.md` says how the modules fit together.
//!
//! The library exists for the binary and the fuzz targets. It is not a stable interface.

pub mod allocator;
mod array;
pub mod cache;
pub mod cli;
pub mod codec;
mod dtype;
pub mod error;
mod format;
mod fuse;
mod h5;
mod journal;
mod limits;
mod mount;
pub mod names;
mod object;
mod pool;
mod runtime;
pub mod select;
mod settings;
mod source;
mod tree;

pub use tree::readings;

#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(5);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
