//! The seam between the protocol and the hardware.
//!
//! The commitments, the lookups, the sumchecks and the pull-back touch long vectors only through
//! what this module exports. The transcript, the pads and every check stay outside it, so other
//! hardware replaces these loops. Here they run on all cores, with the CPU's vector instructions.

mod codewords;
mod columns;
mod fractions;
mod joined;
mod moves;
mod narrow;
mod outer;
mod vectors;

pub use codewords::{Codewords, Row, columns_at, power_sums};
pub use columns::Columns;
pub use fractions::Tree;
pub use joined::{Joined, Run};
pub use moves::{Axis, each_piece, in_blocks, transpose};
pub use narrow::weigh_narrow;
pub use outer::Outer;
pub use vectors::{fold, halve, halves_round, inner_product, inverses};
