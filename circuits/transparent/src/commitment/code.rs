//! Reed-Solomon codes, and the error of testing them by a few positions.
//!
//! A row holds the coefficients of a polynomial, and position j of its codeword is the value at ωʲ.
//! All bounds are those of unique decoding, which need no conjecture: Ben-Sasson, Carmon, Ishai,
//! Kopparty and Saraf (ePrint 2020/654), extended to folds by Diamond and Gruen (ePrint 2024/1351).

use p3_field::{PackedValue, PrimeCharacteristicRing, TwoAdicField};

use crate::field::{E, F, ONE_IN_E, Packed, joined, parts};

/// The bits of work before positions are drawn.
pub const GRINDING: usize = 14;
/// The bits of security of one draw of positions, with its grinding.
const QUERY_BITS: f64 = 106.0;

/// Polynomials with `dimension` coefficients at `length` points, of which `queries` are drawn.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    pub dimension: usize,
    pub length: usize,
    pub queries: usize,
}

impl Code {
    /// The code with as many queries as its rate needs.
    pub fn new(dimension: usize, length: usize) -> Self {
        let mut code = Self { dimension, length, queries: 0 };
        code.queries = ((QUERY_BITS - GRINDING as f64) / -code.miss().log2()).ceil() as usize;
        code
    }

    /// The order of ω. A codeword is the beginning of a transform of this size.
    pub fn domain(&self) -> usize {
        self.length.next_power_of_two()
    }

    /// ω^`position`.
    pub fn point(&self, position: usize) -> F {
        F::two_adic_generator(self.domain().ilog2() as usize).exp_u64(position as u64)
    }

    /// The codeword of `row` at a few positions.
    pub fn evaluate(&self, row: &[E], positions: &[usize]) -> Vec<E> {
        let mut points: Vec<F> = positions.iter().map(|&at| self.point(at)).collect();
        points.resize(points.len().next_multiple_of(Packed::WIDTH), F::ZERO);
        let [first, second] = parts(row).map(|coefficients| {
            let mut values = F::zero_vec(points.len());
            for &coefficient in coefficients.iter().rev() {
                let pairs = Packed::pack_slice_mut(&mut values).iter_mut();
                for (value, &x) in pairs.zip(Packed::pack_slice(&points)) {
                    *value = *value * x + coefficient;
                }
            }
            values
        });
        (0..positions.len()).map(|i| joined(&[first[i], second[i]])).collect()
    }

    /// The chance that so many `folds` bring words near the code which are not all near it.
    pub fn fold_error(&self, folds: usize) -> f64 {
        (folds * self.length) as f64 * ONE_IN_E
    }

    /// The chance, for each hash, that all queries miss where a far word differs from a codeword.
    pub fn query_error(&self) -> f64 {
        self.miss().powi(self.queries as i32) / f64::from(1 << GRINDING)
    }

    /// A word beyond the radius of unique decoding agrees with a codeword in at most this share.
    fn miss(&self) -> f64 {
        (1.0 + self.dimension as f64 / self.length as f64) / 2.0
    }
}
