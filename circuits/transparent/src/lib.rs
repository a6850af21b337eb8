//! A transparent zero-knowledge proof that private values satisfy a constraint system.
//!
//! `docs/transparent.md` gives the protocol. Fields, hashes, the transcript and the commitment
//! are Plonky3's, and this crate composes them. The composition has had no audit.

mod argument;
mod commitment;
mod field;
mod proof;
#[cfg(feature = "prover")]
mod prove;
#[cfg(feature = "prover")]
mod solve;
mod system;
#[cfg(test)]
mod tests;

pub use proof::{MOST_PROOF_BYTES, Refusal, Statement, security_bits, verify};
#[cfg(feature = "prover")]
pub use prove::{Proved, prove};
pub use system::System;
