//! The seam between the protocol and the hardware.
//!
//! The commitments, the lookups and the sumchecks touch long vectors only through what this module
//! exports. The transcript, the pads and every check stay outside it, so other hardware replaces
//! these loops and nothing else. Here they run on all cores, with the CPU's vector instructions.

mod codewords;
mod vectors;

pub use codewords::{Codewords, power_sums};
pub use vectors::{fold, halve, halves_round};
