//! A sum of many fractions, as a tree that is checked from its top down (GKR).

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::channel::{Channel, Check};
use super::eq;
use super::hidden::Hidden;
use super::sumcheck::{self, Columns, TASK};
use crate::field::{E, LANES, LOG_LANES, Lanes};

/// A numerator and a denominator.
pub type Fraction = (Hidden, Hidden);

/// For eight nodes, their children p₀/q₀ and p₁/q₁ in the order p₀, q₁, p₁, q₀.
type Children = [Lanes; 4];

/// The prover's levels, from the leaves up. Fractions past the end of a level are 0/1.
#[derive(Default)]
pub struct Tree {
    levels: Vec<Vec<Children>>,
    top: [[E; LANES]; 2],
}

impl Tree {
    /// The tree over the leaves 1/q, for each q of `denominators`.
    pub fn of_inverses(denominators: &[E]) -> Self {
        Self::new(denominators.len(), |block| {
            let ones =
                &[E::ONE; LANES][..LANES.min(denominators.len().saturating_sub(block * LANES))];
            [Lanes::load(ones, 0, E::ZERO), Lanes::load(denominators, block, E::ONE)]
        })
    }

    /// The tree over `len` leaves, of which `leaves` gives the numerators and denominators by eights.
    pub fn new(len: usize, leaves: impl Fn(usize) -> [Lanes; 2] + Sync) -> Self {
        if len <= LANES {
            return Self { levels: vec![], top: leaves(0).map(Lanes::unpack) };
        }
        let mut levels = vec![paired(len.div_ceil(LANES), leaves)];
        loop {
            let below = levels.last().expect("the leaves are a level");
            let node = |block: usize| match below.get(block) {
                Some(&[p0, q1, p1, q0]) => [p0 * q1 + p1 * q0, q0 * q1],
                None => [Lanes::ZERO, Lanes::splat(E::ONE)],
            };
            if below.len() == 1 {
                return Self { top: node(0).map(Lanes::unpack), levels };
            }
            levels.push(paired(below.len(), node));
        }
    }
}

fn paired(blocks: usize, node: impl Fn(usize) -> [Lanes; 2] + Sync) -> Vec<Children> {
    let children = |parent: usize| {
        let ([p0, q0], [p1, q1]) = (node(2 * parent), node(2 * parent + 1));
        [p0, q1, p1, q0]
    };
    (0..blocks.div_ceil(2)).into_par_iter().with_min_len(TASK).map(children).collect()
}

/// The sum of a tree, and what that leaves to show of its denominators.
pub struct Summed {
    pub sum: Fraction,
    pub point: Vec<E>,
    /// The claimed extension of the leaves' denominators at `point`. They continue with ones.
    pub denominators: Hidden,
}

/// Σ 1/q over `len` leaves. The verifier's tree is empty.
pub fn argue(ch: &mut Channel, len: usize, mut tree: Tree) -> Summed {
    let [top_p, top_q] = tree.top;
    let top: Vec<Fraction> = (0..LANES).map(|i| (ch.hide(top_p[i]), ch.hide(top_q[i]))).collect();
    let mut point = ch.point(LOG_LANES);
    let (mut p, mut q) = Fraction::default();
    for ((top_p, top_q), e) in top.iter().zip(eq::table(&point, E::ONE)) {
        (p, q) = (p + top_p * e, q + top_q * e);
    }
    let sum = top.into_iter().reduce(|(p0, q0), (p1, q1)| {
        (ch.multiply(&p0, &q1) + ch.multiply(&p1, &q0), ch.multiply(&q0, &q1))
    });
    for _ in LOG_LANES..eq::variables(len) {
        (p, q) = descend(ch, (p, q), &mut point, tree.levels.pop().unwrap_or_default());
    }
    ch.assert_zero(Check::Numerators, p - Hidden::known(eq::sum_below(&point, len)));
    Summed { sum: sum.expect("the top has nodes"), point, denominators: q }
}

/// Turns the claim that a level is p and q at `point` into such a claim on its children.
fn descend(
    ch: &mut Channel,
    (p, q): Fraction,
    point: &mut Vec<E>,
    mut rows: Vec<Children>,
) -> Fraction {
    // p + λ·q of a node is (p0 + λ·q0)·q1 + p1·q0 of its children.
    let lambda = ch.challenge();
    let mix = |row: &mut Children| row[0] = row[0] + row[3] * Lanes::splat(lambda);
    rows.par_iter_mut().with_min_len(TASK).for_each(mix);
    let columns = Columns { rows, fill: [lambda, E::ONE, E::ZERO, E::ONE] };
    let end = sumcheck::weighted(ch, p + &q * lambda, point, columns);
    let [mixed, q1, p1, q0] = end.values.map(|value| ch.hide(value));
    let node = ch.multiply(&mixed, &q1) + ch.multiply(&p1, &q0);
    ch.assert_zero(Check::Level, node - end.claim);
    let (p0, side) = (mixed - &q0 * lambda, ch.challenge());
    *point = end.point;
    point.insert(LOG_LANES, side);
    (&p0 * (E::ONE - side) + &p1 * side, &q0 * (E::ONE - side) + &q1 * side)
}
