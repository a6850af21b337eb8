//! A sparse linear map along one axis of a tensor.

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::View;
use crate::field::{CHUNK, F};

/// Position t of the result is Σ weight × position f of the operand, over (f, weight) in `rows[t]`.
pub struct AxisMap<W> {
    pub from: usize,
    pub rows: Vec<Vec<(usize, W)>>,
}

impl<W: Copy + Sync> AxisMap<W> {
    /// The weighted sum of each of `groups` equal parts of the axis.
    pub fn sums(weights: &[W], groups: usize) -> Self {
        let size = weights.len() / groups;
        let row = |group| (group * size..(group + 1) * size).map(|f| (f, weights[f])).collect();
        Self { from: weights.len(), rows: (0..groups).map(row).collect() }
    }

    /// The map T with ⟨u, self(x)⟩ = ⟨T(u), x⟩.
    pub fn transposed(&self) -> Self {
        let mut rows = vec![vec![]; self.from];
        for (to, row) in self.rows.iter().enumerate() {
            row.iter().for_each(|&(from, weight)| rows[from].push((to, weight)));
        }
        Self { from: self.rows.len(), rows }
    }

    /// Maps the middle axis of an operand [outer, from, inner]. `term(weight, i)` is the weight
    /// times the operand's element i.
    pub fn apply<T: PrimeCharacteristicRing + Send>(
        &self,
        outer: usize,
        inner: usize,
        term: impl Fn(W, usize) -> T + Sync,
    ) -> Vec<T> {
        let to = self.rows.len();
        let longest = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let task = (CHUNK / longest.max(1)).max(inner.clamp(1, 256));
        let mut result = T::zero_vec(outer * to * inner);
        result.par_chunks_mut(task).enumerate().for_each(|(number, mut rest)| {
            let (line, mut within) = (number * task / inner, number * task % inner);
            let (mut block, mut row) = (line / to, line % to);
            while !rest.is_empty() {
                let sums = rest.split_off_mut(..rest.len().min(inner - within)).expect("in range");
                let start = |from| (block * self.from + from) * inner + within;
                if let [sum] = sums {
                    *sum = self.rows[row].iter().map(|&(from, w)| term(w, start(from))).sum();
                } else {
                    for &(from, w) in &self.rows[row] {
                        sums.iter_mut().zip(start(from)..).for_each(|(sum, i)| *sum += term(w, i));
                    }
                }
                (block, row, within) =
                    if row + 1 == to { (block + 1, 0, 0) } else { (block, row + 1, 0) };
            }
        });
        result
    }
}

impl AxisMap<F> {
    /// x ↦ matrix @ x.
    pub fn matrix(matrix: View) -> Self {
        let from = matrix.shape[1];
        let entries = |t| (0..from).map(move |f| (f, matrix.element(t * from + f)));
        let row = |t| entries(t).filter(|&(_, weight)| weight != F::ZERO).collect();
        Self { from, rows: (0..matrix.shape[0]).map(row).collect() }
    }
}
