//! The hiding commitment, and the error that its parameters leave.

use p3_blake3::Blake3;
use p3_challenger::{HashChallenger, SerializingChallenger64};
use p3_commit::MultilinearPcs;
use p3_dft::Radix2DFTSmallBatch;
use p3_merkle_tree::MerkleTreeHidingMmcs;
use p3_symmetric::{CompressionFunctionFromHasher, SerializingHasher};
use p3_whir::{
    FoldingFactor, HidingWhirPcs, ProtocolParameters, SecurityAssumption, ZkParameters,
    ZkWhirConfig,
};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::field::{E, F};

/// Turns what has been sent into challenges.
pub type Transcript = SerializingChallenger64<F, HashChallenger<u8, Blake3, 32>>;

type Leaf = SerializingHasher<Blake3>;
type Node = CompressionFunctionFromHasher<Blake3, 2, 32>;
/// Leaves are salted. Otherwise the digest of an unopened row confirms a guess of the witness.
type Tree = MerkleTreeHidingMmcs<F, u8, Leaf, Node, StdRng, 2, 32, 4>;
type Config = ZkWhirConfig<E, F, Transcript>;

/// Hiding WHIR.
pub type Scheme = HidingWhirPcs<E, F, Radix2DFTSmallBatch<F>, Tree, Transcript, StdRng>;
/// A commitment.
pub type Root = <Scheme as MultilinearPcs<E, Transcript>>::Commitment;
/// A proof of some evaluations of the committed vector.
pub type Opening = <Scheme as MultilinearPcs<E, Transcript>>::Proof;

/// The chance of hitting one given element of `E`.
pub const ONE_IN_E: f64 = 1.0 / u128::MAX as f64;

/// The numbers of variables that `scheme` serves. Smaller codes have no room for their randomness.
pub const SIZES: std::ops::RangeInclusive<usize> = 18..=28;

const LOG_INVERSE_RATE: usize = 1;

/// The commitment scheme for 2^`variables` cells, which draws its masks and salts from `rng`.
pub fn scheme(variables: usize, rng: &mut StdRng) -> Scheme {
    let tree = Tree::new(Leaf::new(Blake3), Node::new(Blake3), 0, StdRng::from_rng(rng));
    Scheme::new(config(variables), Radix2DFTSmallBatch::default(), tree, StdRng::from_rng(rng))
}

fn config(variables: usize) -> Config {
    let folding_factor = FoldingFactor::ConstantFromSecondRound(6, 4);
    let folds = folding_factor.compute_folding_schedule(variables).expect("a size in SIZES");
    let parameters = ProtocolParameters {
        security_level: 112,
        pow_bits: 16,
        soundness_type: SecurityAssumption::UniqueDecoding,
        starting_log_inv_rate: LOG_INVERSE_RATE,
        round_log_inv_rates: (1..folds.len()).map(|round| 1 + 2 * round).collect(),
        folding_factor,
    };
    let masks = ZkParameters { ell_zk: 4, mask_log_inv_rate: 4 };
    Config::new(variables, parameters, masks).expect("a size in SIZES")
}

/// WHIR's errors from folds, queries and the base case, at the rates that the codes have with
/// their randomness. Its other terms are a few hundred times `ONE_IN_E`.
pub fn error(mut variables: usize) -> f64 {
    let config = config(variables);
    let ground = |bits: usize| 0.5f64.powi(bits as i32);
    let size = |variables: usize| (variables as f64).exp2();
    let (mut log_inv_rate, mut folding_pow) =
        (LOG_INVERSE_RATE, config.starting_folding_pow_bits());
    let mut sum = 0.0;
    for (oracle, round) in config.round_parameters().iter().enumerate() {
        let folds = config.round_folding_factor(oracle);
        sum += folds as f64 * size(variables + log_inv_rate) * ONE_IN_E * ground(folding_pow);
        variables -= folds;
        let dimension = size(variables) + config.oracle_randomness()[oracle] as f64;
        let rate = dimension / size(variables + log_inv_rate);
        sum += ((1.0 + rate) / 2.0).powi(round.num_queries as i32) * ground(round.pow_bits);
        (log_inv_rate, folding_pow) = (round.log_inv_rate, round.folding_pow_bits);
    }
    let folds = config.round_folding_factor(config.n_rounds());
    sum += folds as f64 * size(variables + log_inv_rate) * ONE_IN_E * ground(folding_pow);
    let last = config.hiding_base_case_security_report();
    let bounds = [last.query_round.with_pow, last.gamma_round.combined];
    sum + bounds.iter().map(|bound| (-bound.bits.unwrap_or(0.0)).exp2()).sum::<f64>()
}
