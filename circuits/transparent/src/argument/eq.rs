//! eq(point, i): the weights with which a vector's multilinear extension reads it at a point.
//!
//! Coordinate j of a point belongs to bit j of an index.

use std::ops::Range;

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use crate::field::{CHUNK, E, LOG_LANES};

/// The variables that index `len` elements. Every table fills its lanes.
pub fn variables(len: usize) -> usize {
    (len.next_power_of_two().ilog2() as usize).max(LOG_LANES)
}

/// scale · eq(point, i) for every index i.
pub fn table(point: &[E], scale: E) -> Vec<E> {
    let mut table = vec![scale];
    for &r in point {
        let high: Vec<E> = table.iter().map(|&e| e * r).collect();
        table.iter_mut().zip(&high).for_each(|(low, &high)| *low -= high);
        table.extend(high);
    }
    table
}

/// Σ eq(point, i) over all i below `end`.
pub fn sum_below(point: &[E], end: usize) -> E {
    if end >> point.len() > 0 {
        return E::ONE;
    }
    let step = |sum: E, (bit, &r): (usize, &E)| match end >> bit & 1 {
        0 => (E::ONE - r) * sum,
        _ => E::ONE - r + r * sum,
    };
    point.iter().enumerate().fold(E::ZERO, step)
}

/// `table`, kept as two factors of about the square root of its length.
pub struct Eq {
    low: Vec<E>,
    high: Vec<E>,
}

impl Eq {
    /// scale · eq(point, i).
    pub fn new(point: &[E], scale: E) -> Self {
        let (low, high) = point.split_at(point.len().div_ceil(2));
        Self { low: table(low, E::ONE), high: table(high, scale) }
    }

    /// The weights of consecutive indices.
    pub fn run(&self, range: Range<usize>) -> Vec<E> {
        let (bits, mask) = (self.low.len().ilog2(), self.low.len() - 1);
        let weight = |i: usize| self.high[i >> bits] * self.low[i & mask];
        range.into_par_iter().with_min_len(CHUNK).map(weight).collect()
    }

    /// Σ weight·value, for values that continue with zeros.
    pub fn evaluate(&self, values: &[E]) -> E {
        let block = |(values, &high): (&[E], &E)| {
            high * crate::field::dot(&self.low[..values.len()], values)
        };
        values.par_chunks(self.low.len()).zip(&self.high).map(block).sum()
    }
}
