//! The masks cover every message.
//!
//! Under fixed challenges the messages are affine in the prover's randomness. If they have full
//! rank in it, they are uniform, and so the same for every witness.

use p3_field::{BasedVectorSpace, Field, PrimeCharacteristicRing};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::sample::{Privates, Prover, honest, privates};
use crate::argument::hidden::{PADS, RESERVED, TRIPLES};
use crate::field::{E, F};

fn converse(mut prover: Prover) -> Vec<E> {
    prover.script.challenges = Some(StdRng::seed_from_u64(7));
    prover.converse().messages
}

/// The messages without the nonce, which depends on the transcript alone, and without u·blinds,
/// which follows from the others. Of the blinded pads, one five and one plain pad stand for all.
fn view(prover: Prover) -> Vec<F> {
    let messages = converse(prover);
    let (argument, blinded) = messages.split_at(messages.len() - PADS);
    let parts = [&argument[1..argument.len() - 1], &blinded[..5], &blinded[5 * TRIPLES..][..1]];
    E::flatten_to_base(parts.concat())
}

/// The dimension that views span, and the most that they could.
fn dimension(privates: impl Fn() -> Privates, spoil: impl Fn(&mut Prover)) -> (usize, usize) {
    let drawn = |seed| {
        let mut prover = Prover::new(privates(), seed);
        spoil(&mut prover);
        view(prover)
    };
    let origin = drawn(0);
    let difference = |seed| drawn(seed).into_iter().zip(&origin).map(|(a, &b)| a - b).collect();
    (rank((1..=origin.len() as u64).map(difference).collect()), origin.len())
}

fn rank(mut rows: Vec<Vec<F>>) -> usize {
    let count = rows.len();
    for column in 0..rows[0].len() {
        let Some(at) = rows.iter().position(|row| !row[column].is_zero()) else { continue };
        let pivot = rows.swap_remove(at);
        let inverse = pivot[column].inverse();
        for row in &mut rows {
            let factor = row[column] * inverse;
            row.iter_mut().zip(&pivot).skip(column).for_each(|(x, &p)| *x -= factor * p);
        }
    }
    count - rows.len()
}

#[test]
fn the_messages_are_uniform_even_if_the_witness_is_all_zeros() {
    let (found, full) = dimension(|| privates([0; 20]), |_| {});
    assert_eq!(found, full);
}

#[test]
fn the_rank_shows_a_pad_that_is_used_twice() {
    let reuse = |prover: &mut Prover| {
        prover.pads.values[5 * TRIPLES + 2] = prover.pads.values[5 * TRIPLES + 1]
    };
    let (found, full) = dimension(honest, reuse);
    assert_eq!(found, full - 2);
}

#[test]
fn the_messages_are_affine_in_the_masks() {
    // The products in the triples are not affine, and only their blinded values show them.
    let [a, b] = [1, 2].map(|seed| Prover::new(honest(), seed));
    let mut middle = Prover::new(honest(), 3);
    for i in 0..RESERVED {
        middle.cells[i] = (a.cells[i] + b.cells[i]).halve();
    }
    middle.pads.values = (0..PADS).map(|i| (a.pads.values[i] + b.pads.values[i]).halve()).collect();
    for [a, b, ab, s, sb] in middle.pads.values[..5 * TRIPLES].as_chunks_mut().0 {
        (*ab, *sb) = (*a * *b, *s * *b);
    }
    let [a, b, middle] = [a, b, middle].map(converse);
    for i in 1..a.len() - PADS - 1 {
        assert_eq!(middle[i].double(), a[i] + b[i], "message {i}");
    }
}
