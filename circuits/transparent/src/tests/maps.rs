//! Each folding against the product that it stands for, and against its own transpose.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::argument::folding::foldings;
use crate::field::{E, dot};
use crate::solve::bilinear;
use crate::system::{Form, Slide, View};

fn agrees(form: &Form, a: &[usize], b: &[usize], result: &[usize]) {
    let mut rng = StdRng::seed_from_u64(3);
    let mut integers = |shape: &[usize]| -> Vec<i64> {
        (0..shape.iter().product()).map(|_| rng.random::<i64>() >> 1).collect()
    };
    let (values_a, values_b) = (integers(a), integers(b));
    let operands = [View::solved(a, &values_a), View::solved(b, &values_b)];
    let mut random = |len: usize| -> Vec<E> { (0..len).map(|_| rng.random()).collect() };
    let weighted =
        |weights: &[E], x: View| -> E { (0..x.len()).map(|i| weights[i] * x.element(i)).sum() };

    let axes: Vec<Vec<E>> = result.iter().map(|&len| random(len)).collect();
    let outer = |all: Vec<E>, axis: Vec<E>| {
        all.iter().flat_map(|&a| axis.iter().map(move |&b| a * b)).collect()
    };
    let weights = axes.iter().cloned().reduce(outer).unwrap();
    let product = bilinear::apply(form, operands[0], operands[1], result);
    let sides = foldings(form, a, b, &axes);
    let folded = [0, 1].map(|side| sides[side].fold(operands[side]));
    assert_eq!(dot(&folded[0], &folded[1]), weighted(&weights, View::solved(result, &product)));
    for side in 0..2 {
        let u = random(sides[side].len());
        assert_eq!(dot(&u, &folded[side]), weighted(&sides[side].unfold(u), operands[side]));
    }
}

#[test]
fn contractions() {
    agrees(&Form::Contraction, &[3, 5], &[5, 2], &[3, 2]);
    agrees(&Form::Contraction, &[130, 3], &[3, 140], &[130, 140]);
    agrees(&Form::Contraction, &[2, 1, 3, 4, 5], &[6, 3, 5, 2], &[2, 6, 3, 4, 2]);
    agrees(&Form::Contraction, &[3, 0], &[0, 2], &[3, 2]);
    agrees(&Form::Transposed, &[2, 130, 3], &[140, 3], &[2, 130, 140]);
    agrees(&Form::Transposed, &[2, 1, 4, 5], &[3, 2, 5], &[2, 3, 4, 2]);
}

#[test]
fn convolutions() {
    let form = |group, axes: &[[usize; 3]]| {
        let slide = |&[stride, pad, dilation]: &[usize; 3]| Slide { stride, pad, dilation };
        Form::Convolution { group, axes: axes.iter().map(slide).collect() }
    };
    agrees(&form(1, &[[1, 0, 1]]), &[1, 2, 7], &[3, 2, 3], &[1, 3, 5]);
    agrees(&form(2, &[[2, 1, 1], [1, 3, 2]]), &[2, 4, 6, 5], &[6, 2, 3, 2], &[2, 6, 3, 7]);
    agrees(
        &form(3, &[[1, 0, 1], [3, 2, 1], [1, 1, 1]]),
        &[1, 3, 2, 4, 1],
        &[3, 1, 2, 1, 3],
        &[1, 3, 1, 3, 1],
    );
}
