//! The sumcheck, with every message hidden.

use std::array::from_fn;

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::channel::Channel;
use super::eq;
use super::hidden::Hidden;
use crate::field::{E, LANES, LOG_LANES, Lanes, dot};

/// The variables that index a pair of rows within one thread's task.
const LOG_TASK: usize = 7;
/// How many rows one thread takes at a time.
pub const TASK: usize = 2 << LOG_TASK;

/// The vectors a₀, b₀, a₁, b₁, … side by side, eight elements to a row.
///
/// Past the last row they continue with `fill`, which costs nothing. The verifier has no rows.
pub struct Columns<const N: usize> {
    pub rows: Vec<[Lanes; N]>,
    pub fill: [E; N],
}

impl Columns<2> {
    /// Two vectors that continue with zeros.
    pub fn pair<A, B>(a: &[A], b: &[B]) -> Self
    where
        A: Copy + Into<E> + Sync,
        B: Copy + Into<E> + Sync,
    {
        let row = |block| [Lanes::load(a, block, E::ZERO), Lanes::load(b, block, E::ZERO)];
        let blocks = (0..a.len().max(b.len()).div_ceil(LANES)).into_par_iter();
        Self { rows: blocks.with_min_len(TASK).map(row).collect(), fill: [E::ZERO; 2] }
    }
}

/// Where a sumcheck ends: `claim` must be Σ aₖ·bₖ at `point`.
pub struct Reduced<const N: usize> {
    pub point: Vec<E>,
    pub claim: Hidden,
    /// The columns at `point`. Only the prover's mean anything.
    pub values: [E; N],
}

/// Reduces `total` = Σᵢ a(i)·b(i), over indices of so many `variables`, to one point.
pub fn plain(ch: &mut Channel, total: &Hidden, variables: usize, pair: Columns<2>) -> Reduced<2> {
    // At (½, …, ½), eq is 2^−variables for every index.
    let claim = total * E::ONE.div_2exp_u64(variables as u64);
    weighted(ch, claim, &vec![E::ONE.halve(); variables], pair)
}

/// Reduces `claim` = Σᵢ eq(tau, i) Σₖ aₖ(i)·bₖ(i) to one point.
///
/// The variables of the row are bound first, from the lowest up, and then those of the lane.
pub fn weighted<const N: usize>(
    ch: &mut Channel,
    mut claim: Hidden,
    tau: &[E],
    mut columns: Columns<N>,
) -> Reduced<N> {
    let (of_lane, of_row) = tau.split_at(LOG_LANES);
    let lane_weights = eq::table(of_lane, E::ONE);
    let mut bind = |columns: &mut Columns<N>, tau: &[E]| -> Vec<E> {
        let round = |done: usize| {
            let sums = columns.coefficients(&tau[done + 1..]);
            let [c0, c2] = sums.map(|sum| ch.hide(dot(&lane_weights, &sum.unpack())));
            // Without its factor of eq, the round's polynomial is c0 + c1·X + c2·X². The claim
            // is c0 + tau·(c1 + c2), so c1 need not be sent.
            let r = ch.challenge();
            let ratio = r / tau[done];
            claim = &claim * ratio + &c0 * (E::ONE - ratio) + &c2 * (r * r - r);
            columns.fold(r);
            r
        };
        (0..tau.len()).map(round).collect()
    };
    let row_point = bind(&mut columns, of_row);
    // Each lane now becomes a row that is the same in all its lanes.
    let last = columns.first();
    columns.rows = (0..LANES).map(|lane| last.map(|column| Lanes::splat(column[lane]))).collect();
    let point = [bind(&mut columns, of_lane), row_point].concat();
    Reduced { point, claim, values: columns.first().map(|column| column[0]) }
}

impl<const N: usize> Columns<N> {
    fn first(&self) -> [[E; LANES]; N] {
        self.rows.first().unwrap_or(&self.fill.map(Lanes::splat)).map(Lanes::unpack)
    }

    /// c0 and c2 of the next round, lane by lane. `rest` weighs the pairs of rows.
    fn coefficients(&self, rest: &[E]) -> [Lanes; 2] {
        if self.rows.is_empty() {
            return [Lanes::ZERO; 2];
        }
        let fill = self.fill.map(Lanes::splat);
        let (within, between) = rest.split_at(rest.len().min(LOG_TASK));
        let (within, between) = (eq::table(within, E::ONE), eq::table(between, E::ONE));
        let task = |(rows, &weight): (&[[Lanes; N]], &E)| {
            let (mut c0, mut c2) = (Lanes::ZERO, Lanes::ZERO);
            for (pair, &e) in rows.chunks(2).zip(&within) {
                let (low, high) = (&pair[0], pair.get(1).unwrap_or(&fill));
                let slopes: [Lanes; N] = from_fn(|i| high[i] - low[i]);
                c0 = c0 + Lanes::splat(e) * products(low);
                c2 = c2 + Lanes::splat(e) * products(&slopes);
            }
            [c0 * Lanes::splat(weight), c2 * Lanes::splat(weight)]
        };
        let missing = E::ONE - eq::sum_below(rest, self.rows.len().div_ceil(2));
        let tasks: Vec<_> = self.rows.par_chunks(TASK).zip(&between).map(task).collect();
        let tail = [products(&fill) * Lanes::splat(missing), Lanes::ZERO];
        tasks.into_iter().fold(tail, |[a0, a2], [b0, b2]| [a0 + b0, a2 + b2])
    }

    /// Binds the lowest variable of the row to `r`.
    fn fold(&mut self, r: E) {
        let (fill, r) = (self.fill.map(Lanes::splat), Lanes::splat(r));
        let between = |pair: &[[Lanes; N]]| {
            let (mut row, high) = (pair[0], pair.get(1).unwrap_or(&fill));
            for (low, &high) in row.iter_mut().zip(high) {
                *low = *low + (high - *low) * r;
            }
            row
        };
        self.rows = self.rows.par_chunks(2).with_min_len(TASK).map(between).collect();
    }
}

/// Σ aₖ·bₖ.
#[inline(always)]
fn products<const N: usize>(row: &[Lanes; N]) -> Lanes {
    let mut sum = row[0] * row[1];
    for k in 1..N / 2 {
        sum = sum + row[2 * k] * row[2 * k + 1];
    }
    sum
}
