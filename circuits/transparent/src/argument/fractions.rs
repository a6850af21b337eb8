//! A sum of many fractions, as a tree that is checked from its top down (GKR).

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::channel::{Channel, Check};
use super::eq;
use super::hidden::Hidden;
use super::sumcheck;
use crate::device::{Columns, TASK};
use crate::field::{E, LANES, LOG_LANES, Lanes};

/// A numerator and a denominator.
pub type Fraction = (Hidden, Hidden);

/// For eight nodes, their children p₀/q₀ and p₁/q₁ in the order p₀, q₁, p₁, q₀.
type Children = [Lanes; 4];

/// The numerators and denominators of a level, by eights. Past its end they are 0/1.
type Nodes = Box<dyn Fn(usize) -> [Lanes; 2] + Sync>;

/// The prover's fractions. The verifier's tree has none.
#[derive(Default)]
pub struct Tree {
    /// With the number of their eights. They are read twice, which takes the least memory.
    leaves: Option<(usize, Nodes)>,
    /// The levels between the leaves and the top, from the lowest up.
    levels: Vec<Vec<Children>>,
    top: [[E; LANES]; 2],
}

impl Tree {
    /// The tree over the leaves 1/q, for each q of `denominators`.
    pub fn of_inverses(denominators: Vec<E>) -> Self {
        let len = denominators.len();
        Self::new(len, move |block| {
            let ones = &[E::ONE; LANES][..LANES.min(len.saturating_sub(block * LANES))];
            [Lanes::load(ones, 0, E::ZERO), Lanes::load(&denominators, block, E::ONE)]
        })
    }

    /// The tree over `len` leaves, whose numerators and denominators `leaves` gives by eights.
    pub fn new(len: usize, leaves: impl Fn(usize) -> [Lanes; 2] + Sync + 'static) -> Self {
        let blocks = len.div_ceil(LANES);
        let above_leaves = |block| sum(children(&leaves, block));
        let mut levels = vec![];
        let top = match blocks {
            ..2 => leaves(0),
            2 => above_leaves(0),
            _ => {
                let mut level = paired(blocks.div_ceil(2), above_leaves);
                while level.len() > 1 {
                    let above = paired(level.len(), |block| match level.get(block) {
                        Some(&children) => sum(children),
                        None => [Lanes::ZERO, Lanes::splat(E::ONE)],
                    });
                    levels.push(std::mem::replace(&mut level, above));
                }
                levels.push(level);
                sum(levels[levels.len() - 1][0])
            }
        };
        Self { leaves: Some((blocks, Box::new(leaves))), levels, top: top.map(Lanes::unpack) }
    }

    /// Takes the highest level that is left, as the columns p₀ + λ·q₀, q₁, p₁, q₀.
    fn pop(&mut self, lambda: E) -> Columns<'static, 4> {
        let mix = move |[p0, q1, p1, q0]: Children| [p0 + q0 * Lanes::splat(lambda), q1, p1, q0];
        let fill = [lambda, E::ONE, E::ZERO, E::ONE];
        if let Some(mut rows) = self.levels.pop() {
            rows.par_iter_mut().with_min_len(TASK).for_each(|row| *row = mix(*row));
            Columns::stored(rows, fill)
        } else if let Some((blocks, leaves)) = self.leaves.take() {
            Columns::computed(blocks.div_ceil(2), move |row| mix(children(&leaves, row)), fill)
        } else {
            Columns::unknown()
        }
    }
}

#[inline(always)]
fn children(nodes: &impl Fn(usize) -> [Lanes; 2], parent: usize) -> Children {
    let ([p0, q0], [p1, q1]) = (nodes(2 * parent), nodes(2 * parent + 1));
    [p0, q1, p1, q0]
}

#[inline(always)]
fn sum([p0, q1, p1, q0]: Children) -> [Lanes; 2] {
    [p0 * q1 + p1 * q0, q0 * q1]
}

fn paired(blocks: usize, nodes: impl Fn(usize) -> [Lanes; 2] + Sync) -> Vec<Children> {
    let parents = (0..blocks.div_ceil(2)).into_par_iter().with_min_len(TASK);
    parents.map(|parent| children(&nodes, parent)).collect()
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
        (p, q) = descend(ch, (p, q), &mut point, &mut tree);
    }
    ch.assert_zero(Check::Numerators, p - Hidden::known(eq::sum_below(&point, len)));
    Summed { sum: sum.expect("the top has nodes"), point, denominators: q }
}

/// Turns the claim that a level is p and q at `point` into such a claim on its children.
fn descend(ch: &mut Channel, (p, q): Fraction, point: &mut Vec<E>, tree: &mut Tree) -> Fraction {
    // p + λ·q of a node is (p0 + λ·q0)·q1 + p1·q0 of its children.
    let lambda = ch.challenge();
    let end = sumcheck::weighted(ch, point, tree.pop(lambda));
    let [mixed, q1, p1, q0] = end.values.map(|value| ch.hide(value));
    let node = ch.multiply(&mixed, &q1) + ch.multiply(&p1, &q0);
    ch.assert_zero(Check::Level, node - end.claim(&(p + &q * lambda)));
    let (p0, side) = (mixed - &q0 * lambda, ch.challenge());
    *point = end.point;
    point.insert(LOG_LANES, side);
    (&p0 * (E::ONE - side) + &p1 * side, &q0 * (E::ONE - side) + &q1 * side)
}
