//! The tail: a proof about the folded row y, which is too long to send.
//!
//! y is cut into short rows and committed at a low rate. A sumcheck folds those rows into one, which
//! is sent, and columns check it. That is one level of Ligerito (Novakovic and Angeris, ePrint
//! 2025/1187). y is uniform, so nothing here is hidden.

use p3_field::PrimeCharacteristicRing;

use super::Parameters;
use super::code::{Code, GRINDING};
use super::matrix::{Encoded, Matrix};
use crate::argument::channel::{Channel, Check};
use crate::argument::eq;
use crate::argument::weights::Weights;
use crate::device::{self, Row};
use crate::field::{E, F, dot, joined, parts};

/// Σₖ y[k]·(eq(point, k) + Σⱼ factorⱼ·ω^(positionⱼ·k)) = total.
///
/// It joins the value of y at `point` with those of its codeword at `positions`.
pub struct Claim<'a> {
    pub point: &'a [E],
    pub positions: &'a [usize],
    pub factors: Vec<E>,
    pub total: E,
}

/// The commitment to y. The verifier's `y` is empty.
pub struct Tail {
    y: Vec<E>,
    /// The parts of y, as they are committed.
    parts: [Vec<F>; 2],
    matrix: Matrix,
}

/// Each short row of y is two rows over `F`.
fn rows<'a>(code: &Code, [first, second]: &'a [Vec<F>; 2]) -> Vec<Row<'a>> {
    let pairs = first.chunks(code.dimension).zip(second.chunks(code.dimension));
    pairs.flat_map(|(first, second)| [[first, &[]], [second, &[]]]).collect()
}

impl Tail {
    /// Sends the root.
    pub fn commit(ch: &mut Channel, parameters: &Parameters, y: Option<Vec<E>>) -> Self {
        let (code, y) = (&parameters.tail, y.unwrap_or_default());
        let parts = parts(&y);
        #[cfg(test)]
        let parts = [ch.script.bend(crate::tests::Place::Tail, &parts[0]), parts[1].clone()];
        let secret = || Encoded::new(code, &rows(code, &parts), code.dimension, [0; 32]);
        let count = 2 * parameters.row() / code.dimension;
        let matrix = Matrix::send(ch, count, (!y.is_empty()).then(secret));
        Self { y, parts, matrix }
    }

    /// Shows the claim.
    pub fn open(self, ch: &mut Channel, parameters: &Parameters, claim: Claim) {
        let Claim { point, positions, mut factors, mut total } = claim;
        let (Self { mut y, parts, matrix }, Parameters { code, tail, .. }) = (self, parameters);
        let mut covector = vec![];
        if !y.is_empty() {
            covector = device::power_sums(code, positions, &factors, y.len());
            Weights::eq(point, E::ONE, 0..y.len()).add_to(&mut covector);
        }
        // Both kinds of weight are products over the bits of k, so the verifier binds them cheaply.
        let (kept, mut of_eq, mut of_row) = (tail.dimension.ilog2() as usize, E::ONE, vec![]);
        let points: Vec<F> = positions.iter().map(|&at| code.point(at)).collect();
        for bit in (kept..point.len()).rev() {
            let [c0, c2] = device::halves_round(&y, &covector).map(|sum| ch.reveal(sum));
            let (c1, r) = (total - c0.double() - c2, ch.challenge());
            total = c0 + r * (c1 + r * c2);
            device::halve(&mut y, r);
            device::halve(&mut covector, r);
            of_row.insert(0, r);
            of_eq *= (E::ONE - r) * (E::ONE - point[bit]) + r * point[bit];
            for (factor, x) in factors.iter_mut().zip(&points) {
                *factor *= E::ONE - r + r * x.exp_power_of_2(bit);
            }
        }
        y.resize(tail.dimension, E::ZERO);
        let last = ch.reveal_all(&y);
        let at_point = dot(&eq::table(&point[..kept], of_eq), &last);
        let at_positions = dot(&factors, &code.evaluate(&last, positions));
        ch.require(Check::Folded, at_point + at_positions == total);

        // Without this, the last row need not be the fold of the committed ones.
        ch.grind(GRINDING);
        let (positions, weights) = (ch.positions(tail), eq::table(&of_row, E::ONE));
        let own = device::columns_at(tail, &rows(tail, &parts), tail.dimension, &positions);
        let columns = matrix.open(ch, tail, (&positions, own), Check::TailPath);
        let fold =
            |column: &Vec<F>| dot(&weights, &column.chunks(2).map(joined).collect::<Vec<E>>());
        let fits = columns.iter().map(fold).eq(tail.evaluate(&last, &positions));
        ch.require(Check::TailColumns, fits);
    }
}
