//! All elementwise products at once: Σ eq(τ, i)·aᵢ·bᵢ = Σ eq(τ, i)·cᵢ, for a random τ.

use std::ops::Range;
use std::rc::Rc;

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::channel::{Channel, Check};
use super::claims::Claims;
use super::eq::{self, Eq};
use super::sumcheck::{self, Columns};
use crate::field::{CHUNK, E, F};
use crate::system::{Multiplication, Ref, System, Values};

/// The tensors of a, b or c, each with its place among all products.
type Side = Vec<(Ref, Range<usize>)>;

/// Reduces all multiplications to claims.
pub fn argue(ch: &mut Channel, system: &System, values: Option<&Values>, claims: &mut Claims) {
    let (mut sides, mut len) = (<[Side; 3]>::default(), 0);
    for &Multiplication { a, b, c } in &system.index.multiplications {
        let place = len..len + system.len(a);
        for (side, x) in sides.iter_mut().zip([Some(a), Some(b), c]) {
            side.extend(x.map(|x| (x, place.clone())));
        }
        len = place.end;
    }
    let [a, b, c] = &sides;
    let tau = ch.point(eq::variables(len));
    let sum = ch.hide(values.map_or(E::ZERO, |values| evaluate(c, &tau, values)));
    let [joined_a, joined_b] = [a, b].map(|side| values.map_or(vec![], |v| joined(side, len, v)));
    let columns = Columns::pair(&joined_a, &joined_b);
    drop((joined_a, joined_b));
    let end = sumcheck::weighted(ch, sum.clone(), &tau, columns);
    let [at_a, at_b] = end.values.map(|value| ch.hide(value));
    let product = ch.multiply(&at_a, &at_b);
    ch.assert_zero(Check::Multiplications, product - end.claim);

    for (side, point, value) in [(a, &end.point, at_a), (b, &end.point, at_b), (c, &tau, sum)] {
        let factor = ch.challenge();
        let eq = Rc::new(Eq::new(point, factor));
        claims.expect(&value * factor);
        for (x, place) in side.iter().cloned() {
            let eq = eq.clone();
            claims.weigh(x, move || eq.run(place));
        }
    }
}

fn joined(side: &Side, len: usize, values: &Values) -> Vec<F> {
    let mut all = F::zero_vec(len);
    for (x, place) in side {
        let x = values.of(*x);
        let own = all[place.clone()].par_iter_mut().enumerate();
        own.with_min_len(CHUNK).for_each(|(i, element)| *element = x.element(i));
    }
    all
}

fn evaluate(side: &Side, point: &[E], values: &Values) -> E {
    let eq = Eq::new(point, E::ONE);
    let of = |(x, place): &(Ref, Range<usize>)| -> E {
        let x = values.of(*x);
        eq.run(place.clone()).into_iter().enumerate().map(|(i, e)| e * x.element(i)).sum()
    };
    side.par_iter().map(of).sum()
}
