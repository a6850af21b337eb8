//! The prover.

use std::collections::HashMap;

use p3_commit::MultilinearPcs;
use p3_field::PrimeField64;
use p3_multilinear_util::poly::Poly;
use rand::SeedableRng;
use rand::rngs::{StdRng, SysRng};

use crate::argument::channel::Channel;
use crate::argument::hidden::Pads;
use crate::argument::{Witness, argue, committed_variables};
use crate::commitment;
use crate::proof::{Proof, Refusal, Statement, points, security_bits, start};
use crate::solve::solve;
use crate::system::{System, Values};

/// A proof, and the public values that it states.
pub struct Proved {
    pub proof: Vec<u8>,
    pub publics: Vec<u64>,
    /// Whether the private values satisfy the system. If not, the proof does not verify.
    pub satisfied: bool,
}

/// Solves the witness from the `privates`, given flat by name, and proves it.
///
/// A commitment hides for one opening only. Here it is made from fresh randomness of the system,
/// and its opening consumes it, so nothing is left that a retry could open again.
pub fn prove(
    system: &System,
    label: &[u8],
    privates: HashMap<String, Vec<i64>>,
) -> Result<Proved, String> {
    if security_bits(system) == 0.0 {
        return Err(Refusal::Unsupported.to_string());
    }
    let mut rng = StdRng::try_from_rng(&mut SysRng).map_err(|e| format!("no randomness ({e})"))?;
    let variables = committed_variables(system);
    let (values, mut cells) = solve(system, privates, 1 << variables)?;
    let publics = publics(&values);
    let statement = Statement { label, publics: &publics };
    let (mut transcript, elements) = start(system, statement).map_err(|e| e.to_string())?;

    let (pads, scheme) =
        (Pads::draw(&mut cells, &mut rng), commitment::scheme(variables, &mut rng));
    let (root, data) =
        scheme.commit(Poly::new(cells), &mut transcript).map_err(|e| e.to_string())?;
    let mut ch = Channel::prover(transcript, pads);
    let witness = Witness { values, cells: data.message.as_slice() };
    let (_, evaluations) = argue(&mut ch, system, &elements, Some(witness));
    // The library's `verify` observes the root again, and its `open` does not.
    scheme.observe_commitment(&root, &mut ch.transcript);
    let opened = scheme.open(data, points(&evaluations), &mut ch.transcript);
    let proof = Proof { root, messages: ch.messages, opening: opened.map_err(|e| e.to_string())? };
    Ok(Proved { proof: proof.to_bytes(), publics, satisfied: ch.broken.is_empty() })
}

/// The elements of the public tensors.
pub fn publics(values: &Values) -> Vec<u64> {
    let tensors = values.system.index.publics.iter().map(|&x| values.of(x));
    tensors.flat_map(|x| (0..x.len()).map(move |i| x.element(i).as_canonical_u64())).collect()
}
