//! A proof, how its transcript starts, how sound it is, and its verifier.

use std::fmt;

use p3_blake3::Blake3;
use p3_commit::MultilinearPcs;
use p3_field::integers::QuotientMap;
use p3_multilinear_util::point::Point;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::{Deserialize, Serialize};

use crate::argument::channel::{Channel, Evaluation};
use crate::argument::{argue, committed_variables, eq, lookups};
use crate::commitment::{self, ONE_IN_E, Opening, Root, Transcript};
use crate::field::{E, F};
use crate::system::System;

/// No proof is longer, so no reader needs to take more.
pub const MOST_PROOF_BYTES: usize = 1 << 21;

const PROTOCOL: &[u8] = b"jst transparent proof 1\n";
const LEAST_BITS: f64 = 100.0;
/// Longer vectors would need more pads than the witness has.
const MOST_LOOKUP_VARIABLES: usize = 31;
/// Bounds the degrees of all challenges together, but for the shifts and WHIR's folds and queries.
const OTHER_DEGREES: f64 = 16384.0;

/// What a proof is about, beside its system.
#[derive(Clone, Copy)]
pub struct Statement<'a> {
    /// Any bytes that tell this use of the system from others, such as a circuit's digest.
    pub label: &'a [u8],
    /// The elements of the system's public tensors, in order.
    pub publics: &'a [u64],
}

/// Why a proof is not accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The system is beyond what the parameters serve.
    Unsupported,
    /// The public values are too few, too many or no field elements.
    Publics,
    /// The bytes are not the one encoding of a proof.
    Encoding,
    /// There are too few or too many messages.
    Length,
    /// An assertion on hidden values fails.
    Assertions,
    /// The opening is of other values than the messages lead to.
    Evaluations,
    /// The opening does not fit the commitment.
    Opening,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unsupported => "the circuit is too large for 100 bits of security",
            Self::Publics => "the public values do not fit the circuit",
            Self::Encoding => "the proof is not encoded as proofs are",
            Self::Length => "the proof has the wrong number of messages",
            Self::Assertions => "the constraints do not hold for this statement",
            Self::Evaluations => "the opening is of other values",
            Self::Opening => "the opening does not fit the commitment",
        })
    }
}

impl std::error::Error for Refusal {}

/// The commitment to the witness, the messages of the argument, and the one opening.
#[derive(Serialize, Deserialize, Clone)]
pub struct Proof {
    pub root: Root,
    pub messages: Vec<E>,
    pub opening: Opening,
}

impl Proof {
    /// The one encoding.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a proof is plain data")
    }

    /// Reads untrusted bytes. Every element takes a byte at least, which bounds time and memory.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Refusal> {
        let bounded = Some(bytes).filter(|bytes| bytes.len() <= MOST_PROOF_BYTES);
        let proof = bounded.and_then(|bytes| postcard::from_bytes::<Self>(bytes).ok());
        // The reader alone would accept trailing bytes, and lengths with needless digits.
        proof.filter(|proof| proof.to_bytes() == bytes).ok_or(Refusal::Encoding)
    }
}

/// Minus log₂ of the sum of all error terms, or 0 for a system that is too large.
pub fn security_bits(system: &System) -> f64 {
    let (variables, leaves) = (committed_variables(system), system.lookup_count());
    if !commitment::SIZES.contains(&variables) || eq::variables(leaves) > MOST_LOOKUP_VARIABLES {
        return 0.0;
    }
    let rows: usize = system.index.tables.iter().map(|table| system.len(table.counts)).sum();
    let shifts = 2.0 * (leaves as f64 + rows as f64) / f64::from(1 << lookups::GRINDING);
    -((shifts + OTHER_DEGREES) * ONE_IN_E + commitment::error(variables)).log2()
}

/// A transcript that has seen the system and the whole statement, and the public values.
pub fn start(system: &System, statement: Statement) -> Result<(Transcript, Vec<F>), Refusal> {
    if security_bits(system) < LEAST_BITS {
        return Err(Refusal::Unsupported);
    }
    let elements = statement.publics.iter().map(|&value| F::from_canonical_checked(value));
    let publics = elements.collect::<Option<Vec<F>>>();
    let publics =
        publics.filter(|all| all.len() == system.public_count()).ok_or(Refusal::Publics)?;
    let label_length = (statement.label.len() as u64).to_le_bytes();
    let mut seen = [PROTOCOL, &system.digest, &label_length, statement.label].concat();
    seen.extend(statement.publics.iter().flat_map(|value| value.to_le_bytes()));
    Ok((Transcript::from_hasher(seen, Blake3), publics))
}

/// The points as the commitment takes them, with the highest bit first.
pub fn points(evaluations: &[Evaluation]) -> Vec<Point<E>> {
    evaluations.iter().map(|at| Point::new(at.point.iter().rev().copied().collect())).collect()
}

/// Accepts `proof` only if its maker knew private values that satisfy `system` with `statement`.
pub fn verify(system: &System, statement: Statement, proof: &[u8]) -> Result<(), Refusal> {
    let (mut transcript, publics) = start(system, statement)?;
    let Proof { root, messages, opening } = Proof::from_bytes(proof)?;
    // A verifier draws no masks, so the seed is of no account.
    let scheme = commitment::scheme(committed_variables(system), &mut StdRng::seed_from_u64(0));
    scheme.observe_commitment(&root, &mut transcript);
    let mut ch = Channel::verifier(transcript, messages);
    let (holds, evaluations) = argue(&mut ch, system, &publics, None);
    if !ch.is_spent() {
        return Err(Refusal::Length);
    }
    if !holds {
        return Err(Refusal::Assertions);
    }
    // The library checks the evaluations that the opening names, whatever they are.
    if !opening.evals.iter().eq(evaluations.iter().map(|at| &at.value)) {
        return Err(Refusal::Evaluations);
    }
    scheme
        .verify(&root, &opening, &mut ch.transcript, points(&evaluations))
        .or(Err(Refusal::Opening))
}
