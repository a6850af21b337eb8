//! No check is idle: for each, a dishonest prover passes all the others and fails that one.

use p3_blake3::Blake3;
use p3_commit::MultilinearPcs;
use p3_field::{PrimeCharacteristicRing, PrimeField64};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::sample::*;
use crate::argument::channel::{Channel, Check};
use crate::argument::fractions::{self, Tree};
use crate::argument::hidden::{Hidden, PADS, Pads, RESERVED};
use crate::argument::{argue, committed_variables};
use crate::commitment::{self, Transcript};
use crate::field::{E, F, LANES, Lanes};
use crate::proof::start;
use crate::{Refusal, Statement, System, prove, security_bits, verify};

/// Where the sample's cells lie.
const X: usize = RESERVED;
const A: usize = RESERVED + 20;
const B: usize = RESERVED + 40;

fn fails_only(prover: Prover, check: Check) {
    let attempt = prover.prove();
    assert_eq!(attempt.broken, [check]);
    assert_eq!(attempt.verdict(), Err(Refusal::Assertions));
}

fn with(name: &str, error: i64) -> Prover {
    let mut privates = honest();
    privates.get_mut(name).unwrap()[0] += error;
    Prover::new(privates, 0)
}

fn lying(message: usize) -> Prover {
    let mut prover = Prover::new(honest(), 0);
    prover.script.lie = Some((message, E::ONE));
    prover
}

#[test]
fn honest_proofs_verify_and_differ() {
    let [first, second] = [(); 2].map(|()| prove(&SYSTEM, LABEL, honest()).unwrap());
    for proved in [&first, &second] {
        assert!(proved.satisfied);
        assert_eq!(verify(&SYSTEM, statement(&proved.publics), &proved.proof), Ok(()));
    }
    assert_ne!(first.proof[..33], second.proof[..33]);
    assert_eq!(HONEST.verdict(), Ok(()));
}

#[test]
fn every_size_has_100_bits() {
    for variables in commitment::SIZES {
        assert!(commitment::error(variables).log2() < -102.0, "{variables} variables");
    }
    assert!((100.0..128.0).contains(&security_bits(&SYSTEM)));
}

#[test]
fn a_system_beyond_the_parameters_is_refused() {
    let mut bytes = bytes(20);
    let small = br#""shape":[10]"#;
    let at = bytes.windows(small.len()).position(|window| window == small).unwrap();
    bytes.splice(at..at + small.len(), *br#""shape":[1000000000]"#);
    let length = u32::from_le_bytes(bytes[20..24].try_into().unwrap()) + 8;
    bytes[20..24].copy_from_slice(&length.to_le_bytes());
    let huge = System::open(&bytes).unwrap();
    assert_eq!(verify(&huge, statement(&HONEST.publics), &[]), Err(Refusal::Unsupported));
    assert!(prove(&huge, LABEL, honest()).is_err());
}

#[test]
fn a_value_outside_its_table() {
    for outside in [10, -1] {
        fails_only(Prover::new(privates([outside; 20]), 0), Check::Lookups);
    }
}

#[test]
fn a_wrong_elementwise_product() {
    fails_only(with("products", 1), Check::Multiplications);
}

#[test]
fn a_wrong_product_with_a_constant() {
    fails_only(with("total", 1), Check::Claims);
}

#[test]
fn a_wrong_product_of_private_tensors() {
    fails_only(with("dots", 1), Check::Claims);
}

#[test]
fn a_public_value_that_is_not_the_witness() {
    for public in 0..2 {
        let mut prover = Prover::new(honest(), 0);
        prover.publics[public] += 1;
        fails_only(prover, Check::Claims);
    }
}

#[test]
fn each_claim_on_other_values_than_the_cells() {
    let mut cell = RESERVED;
    for x in (0..SYSTEM.index.tensors.len()).filter(|&x| SYSTEM.has_cells(x)) {
        let mut prover = Prover::new(honest(), 0);
        prover.cells[cell] += F::ONE;
        fails_only(prover, Check::Claims);
        cell += SYSTEM.len(x);
    }
}

#[test]
fn errors_that_would_cancel_under_equal_weights() {
    let opposed = |(up, i): (&str, usize), (down, j): (&str, usize)| {
        let mut privates = honest();
        privates.get_mut(up).unwrap()[i] += 1;
        privates.get_mut(down).unwrap()[j] -= 1;
        Prover::new(privates, 0)
    };
    fails_only(opposed(("products", 0), ("products", 1)), Check::Multiplications);
    fails_only(opposed(("dots", 0), ("total", 0)), Check::Claims);

    let mut publics = Prover::new(honest(), 0);
    publics.publics = vec![publics.publics[0] + 1, publics.publics[1] - 1];
    fails_only(publics, Check::Claims);

    // The claims on a and b are at one point.
    let mut factors = Prover::new(honest(), 0);
    factors.cells[A] += F::ONE;
    factors.cells[B] -= F::ONE;
    fails_only(factors, Check::Claims);
}

#[test]
fn a_lie_in_any_message_breaks_an_assertion_and_some_break_just_one() {
    let before_close = HONEST.proof.messages.len() - PADS - 1;
    let broken: Vec<_> = (0..before_close).map(|number| lying(number).converse().broken).collect();
    // The first is the nonce, which one lie in 1,024 gets right.
    assert!(broken[1..].iter().all(|checks| !checks.is_empty()));
    for check in [Check::Grinding, Check::Level, Check::InnerProducts] {
        fails_only(lying(broken.iter().position(|checks| checks == &[check]).unwrap()), check);
    }
}

#[test]
fn a_lie_about_the_blinds() {
    let blind = HONEST.proof.messages.len() - PADS - 1;
    let attempt = lying(blind).prove();
    assert_eq!((attempt.verdict(), attempt.broken), (Err(Refusal::Assertions), vec![]));
}

#[test]
fn a_commitment_to_other_cells() {
    let mut prover = Prover::new(honest(), 0);
    prover.committed = Some(prover.cells.clone());
    prover.committed.as_mut().unwrap()[X] = F::from_u8(99);
    let mut attempt = prover.prove();
    assert_eq!((attempt.verdict(), &attempt.broken), (Err(Refusal::Evaluations), &vec![]));

    // If the opening names the values that the verifier expects, it is the one to fail.
    let (mut transcript, publics) = start(&SYSTEM, statement(&attempt.publics)).unwrap();
    let scheme = commitment::scheme(committed_variables(&SYSTEM), &mut StdRng::seed_from_u64(0));
    scheme.observe_commitment(&attempt.proof.root, &mut transcript);
    let mut ch = Channel::verifier(transcript, attempt.proof.messages.clone());
    let expected = argue(&mut ch, &SYSTEM, &publics, None).1.map(|at| at.value);
    assert_eq!(attempt.proof.opening.evals[1], expected[1]);
    attempt.proof.opening.evals = expected.to_vec();
    assert_eq!(attempt.verdict(), Err(Refusal::Opening));
}

#[test]
fn a_commitment_with_a_root_that_is_never_opened() {
    let mut prover = Prover::new(honest(), 0);
    prover.roots = 2;
    let attempt = prover.prove();
    assert_eq!((attempt.verdict(), attempt.broken), (Err(Refusal::Encoding), vec![]));
}

#[test]
fn pads_that_are_not_the_committed_ones() {
    let mut prover = Prover::new(honest(), 0);
    prover.pads = Prover::new(honest(), 1).pads;
    let attempt = prover.prove();
    assert_eq!((attempt.verdict(), attempt.broken), (Err(Refusal::Evaluations), vec![]));
}

#[test]
fn a_proof_serves_one_statement_of_one_system() {
    let (proof, publics) = (HONEST.proof.to_bytes(), &HONEST.publics[..]);
    let refusal = |system, statement| verify(system, statement, &proof).unwrap_err();
    let other_bytes = bytes(21);
    let other = System::open(&other_bytes).unwrap();
    assert_eq!(refusal(&other, statement(publics)), Refusal::Assertions);
    assert_eq!(refusal(&SYSTEM, Statement { label: b"other", publics }), Refusal::Assertions);
    let (spare, wrapped) = ([publics[0], 6], [publics[0], 5 + F::ORDER_U64]);
    assert_eq!(refusal(&SYSTEM, statement(&spare)), Refusal::Assertions);
    assert_eq!(refusal(&SYSTEM, statement(&wrapped)), Refusal::Publics);
    assert_eq!(refusal(&SYSTEM, statement(&publics[..1])), Refusal::Publics);
}

#[test]
fn the_transcript_starts_from_the_system_the_label_and_every_public_value() {
    let first = |system: &System, label, publics: [u64; 2]| {
        let (transcript, _) = start(system, Statement { label, publics: &publics }).unwrap();
        Channel::verifier(transcript, vec![]).challenge()
    };
    let (base, other) = (first(&SYSTEM, b"a", [1, 2]), bytes(21));
    assert_ne!(base, first(&System::open(&other).unwrap(), b"a", [1, 2]));
    assert_ne!(base, first(&SYSTEM, b"b", [1, 2]));
    assert_ne!(base, first(&SYSTEM, b"a", [0, 2]));
    assert_ne!(base, first(&SYSTEM, b"a", [1, 0]));
}

/// What the prover breaks in one step of the protocol, and whether the verifier then accepts.
fn play(
    pads: Pads,
    lie: Option<(usize, E)>,
    step: impl Fn(&mut Channel, bool),
) -> (Vec<Check>, bool) {
    let transcript = || Transcript::from_hasher(vec![], Blake3);
    let mut prover = Channel::prover(transcript(), pads);
    prover.script.lie = lie;
    step(&mut prover, true);
    prover.close(18);
    let mut verifier = Channel::verifier(transcript(), prover.messages);
    step(&mut verifier, false);
    (prover.broken, verifier.close(18).0)
}

fn pads() -> Pads {
    Prover::new(honest(), 0).pads
}

/// Asserts that 2·3 is `product`.
fn two_times_three(ch: &mut Channel, product: E) {
    let [x, y] = [2, 3].map(|value| ch.hide(E::from_u8(value)));
    let result = ch.multiply(&x, &y);
    ch.assert_zero(Check::Level, result - Hidden::known(product));
}

#[test]
fn a_false_triple() {
    assert_eq!(play(pads(), None, |ch, _| two_times_three(ch, E::from_u8(6))), (vec![], true));
    let mut pads = pads();
    pads.values[2] += E::ONE;
    let verdict = play(pads, None, |ch, _| two_times_three(ch, E::from_u8(7)));
    assert_eq!(verdict, (vec![Check::Triple], false));
}

#[test]
fn a_false_opening_of_a_factor() {
    // Message 3 is x − a. With one added, the product is 3·3.
    let verdict = play(pads(), Some((3, E::ONE)), |ch, _| two_times_three(ch, E::from_u8(9)));
    assert_eq!(verdict, (vec![Check::Opened], false));
}

#[test]
fn a_lookup_that_is_left_out_of_the_sum() {
    let denominators: [E; 2 * LANES] = std::array::from_fn(|i| E::from_usize(i + 1));
    let summed = |first: E| {
        let mut numerators = [E::ONE; 2 * LANES];
        numerators[0] = first;
        let leaves =
            move |block| [numerators, denominators].map(|x| Lanes::load(&x, block, E::ONE));
        play(pads(), None, |ch, proving| {
            let tree = if proving { Tree::new(2 * LANES, leaves) } else { Tree::default() };
            fractions::argue(ch, 2 * LANES, tree);
        })
    };
    assert_eq!(summed(E::ONE), (vec![], true));
    assert_eq!(summed(E::ZERO), (vec![Check::Numerators], false));
}
