//! The sum of all claims: weights on tensors, pulled back until they are weights on cells.

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::hidden::{Hidden, RESERVED};
use crate::field::{CHUNK, E, F, scale};
use crate::system::{AxisMap, Ref, Rule, System, View, broadcast_runs};

/// Weights that take no memory until their tensor's turn has come.
type Later<'a> = Box<dyn FnOnce() -> Vec<E> + 'a>;

/// Σ weights·tensors = total.
///
/// Each claim joins the sum times a challenge that is drawn once the claim is fixed.
pub struct Claims<'a> {
    system: &'a System<'a>,
    later: Vec<Vec<Later<'a>>>,
    /// Empty while a tensor has no weights.
    weights: Vec<Vec<E>>,
    total: Hidden,
}

impl<'a> Claims<'a> {
    /// 0 = 0.
    pub fn new(system: &'a System) -> Self {
        let later = system.index.tensors.iter().map(|_| vec![]).collect();
        let weights = vec![vec![]; system.index.tensors.len()];
        Self { system, later, weights, total: Hidden::default() }
    }

    /// Adds Σ weights·x to the left side.
    pub fn weigh(&mut self, x: Ref, weights: impl FnOnce() -> Vec<E> + 'a) {
        self.later[x].push(Box::new(weights));
    }

    /// Adds `value` to the right side.
    pub fn expect(&mut self, value: Hidden) {
        self.total = std::mem::take(&mut self.total) + value;
    }

    /// Turns the sum into covector·cells = total, and returns the total.
    ///
    /// `take(start, weights)` gets the covector in parts. It is zero where no part lies.
    pub fn pull(mut self, mut take: impl FnMut(usize, &[E])) -> Hidden {
        let system = self.system;
        let mut start = RESERVED + system.cell_count();
        for x in (0..system.index.tensors.len()).rev() {
            for weights in std::mem::take(&mut self.later[x]) {
                self.add(x, weights());
            }
            let weights = std::mem::take(&mut self.weights[x]);
            if system.has_cells(x) {
                start -= system.len(x);
                take(start, &weights);
            } else if !weights.is_empty() {
                self.pull_through(x, &weights);
            }
        }
        assert!(self.weights.iter().all(Vec::is_empty), "a tensor reads a later one");
        self.total
    }

    fn pull_through(&mut self, x: Ref, weights: &[E]) {
        let (system, shape) = (self.system, self.system.shape(x));
        match *system.rule(x) {
            Rule::Constant { .. } => self.pull_constant(system.constant(x), shape, weights),
            Rule::Combine { ref terms, offset } => {
                self.pull_constant(system.constant(offset), shape, weights);
                for &(term, coefficient) in terms {
                    self.pull_term(term, system.constant(coefficient), shape, weights);
                }
            }
            Rule::Select { .. } => system.each_run(x, |source, start, at, length| {
                let own = self.of(source)[start..][..length].iter_mut();
                own.zip(&weights[at..]).for_each(|(sum, &weight)| *sum += weight);
            }),
            Rule::Mix { x, matrix } => {
                let map = AxisMap::matrix(system.constant(matrix));
                self.add(x, map.apply(weights.len() / map.from, 1, |entry, i| weights[i] * entry));
            }
            _ => panic!("a constraint reads a product outside an equation"),
        }
    }

    fn pull_constant(&mut self, constant: View, shape: &[usize], weights: &[E]) {
        if constant.len() == 1 && constant.at(0) == 0 {
            return;
        }
        let part = |(number, weights): (usize, &[E])| -> E {
            let values = constant.spread(shape, number * CHUNK..number * CHUNK + weights.len());
            weights.iter().zip(&*values).map(|(&w, &value)| w * F::from_i64(value)).sum()
        };
        self.total.constant -= weights.par_chunks(CHUNK).enumerate().map(part).sum::<E>();
    }

    fn pull_term(&mut self, term: Ref, coefficient: View, shape: &[usize], weights: &[E]) {
        let add_to = |sums: &mut [E]| {
            let parts = sums.par_chunks_mut(CHUNK).zip(weights.par_chunks(CHUNK));
            parts.enumerate().for_each(|(number, (sums, weights))| {
                let factors =
                    coefficient.spread(shape, number * CHUNK..number * CHUNK + sums.len());
                for ((sum, &weight), &factor) in sums.iter_mut().zip(weights).zip(&*factors) {
                    match factor {
                        1 => *sum += weight,
                        -1 => *sum -= weight,
                        _ => *sum += weight * F::from_i64(factor),
                    }
                }
            });
        };
        let own_shape = self.system.shape(term);
        let sums = self.of(term);
        if sums.len() == weights.len() {
            return add_to(sums);
        }
        let mut spread = E::zero_vec(weights.len());
        add_to(&mut spread);
        broadcast_runs(own_shape, shape, 0..spread.len(), |source, step, run| {
            spread[run].iter().enumerate().for_each(|(i, &w)| sums[source + i * step] += w);
        });
    }

    fn add(&mut self, x: Ref, weights: Vec<E>) {
        assert_eq!(weights.len(), self.system.len(x));
        if self.weights[x].is_empty() {
            self.weights[x] = weights;
        } else {
            let pairs = self.weights[x].par_iter_mut().zip(&weights);
            pairs.with_min_len(CHUNK).for_each(|(sum, &weight)| *sum += weight);
        }
    }

    fn of(&mut self, x: Ref) -> &mut [E] {
        if self.weights[x].is_empty() {
            self.weights[x] = E::zero_vec(self.system.len(x));
        }
        &mut self.weights[x]
    }
}

/// a ⊗ b, with b along the last axis.
pub fn outer(a: &[E], b: &[E]) -> Vec<E> {
    let mut result = E::zero_vec(a.len() * b.len());
    let rows = result.par_chunks_mut(b.len().max(1)).zip(a);
    rows.with_min_len(CHUNK / b.len().max(1) + 1).for_each(|(row, &a)| scale(row, a, b));
    result
}
