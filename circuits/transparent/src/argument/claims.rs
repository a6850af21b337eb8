//! The sum of all claims: weights on tensors, pulled back until they are weights on cells.

use p3_field::PrimeCharacteristicRing;

use super::hidden::Hidden;
use super::weights::Weights;
use crate::device::Axis;
use crate::field::E;
use crate::system::{AxisMap, Ref, Route, Rule, System, View};

/// Weights that take no memory until their tensor's turn has come.
type Later<'a> = Box<dyn FnOnce() -> Weights + 'a>;

/// The prover pays for each term at every cell that it reaches, so it keeps no more than so many.
const MOST_DENSITY: f64 = 4.0;

/// Σ weights·tensors = total.
///
/// Each claim joins the sum times a challenge that is drawn once the claim is fixed.
pub struct Claims<'a> {
    system: &'a System<'a>,
    later: Vec<Vec<Later<'a>>>,
    weights: Vec<Weights>,
    total: Hidden,
}

impl<'a> Claims<'a> {
    /// 0 = 0.
    pub fn new(system: &'a System) -> Self {
        let later = system.index.tensors.iter().map(|_| vec![]).collect();
        let weights = (0..system.index.tensors.len()).map(|x| Weights::zero(system.len(x)));
        Self { system, later, weights: weights.collect(), total: Hidden::default() }
    }

    /// Adds Σ weights·x to the left side.
    pub fn weigh<W: Into<Weights>>(&mut self, x: Ref, weights: impl FnOnce() -> W + 'a) {
        self.later[x].push(Box::new(move || weights().into()));
    }

    /// Adds `value` to the right side.
    pub fn expect(&mut self, value: Hidden) {
        self.total = std::mem::take(&mut self.total) + value;
    }

    /// Turns the sum into covector·cells = total. Adds that covector, and returns the total.
    pub fn spell_out(self, covector: &mut [E]) -> Hidden {
        self.pull(MOST_DENSITY, |start, part| part.add_to(&mut covector[start..][..part.len()]))
    }

    /// The total, and the extension at `point` of that covector, which begins at the cell `first`.
    /// The covector is never held.
    pub fn evaluate(self, point: &[E], first: usize) -> (Hidden, E) {
        let mut sum = E::ZERO;
        (self.pull(f64::INFINITY, |start, part| sum += part.evaluate(point, first + start)), sum)
    }

    /// `take(start, weights)` gets the covector in parts. It is zero where no part lies.
    fn pull(mut self, most_density: f64, mut take: impl FnMut(usize, Weights)) -> Hidden {
        let system = self.system;
        let mut start = system.cell_count();
        while let (Some(mut weights), Some(later)) = (self.weights.pop(), self.later.pop()) {
            let x = self.weights.len();
            later.into_iter().for_each(|more| weights.add(more()));
            if system.has_cells(x) {
                start -= system.len(x);
                take(start, weights);
            } else if weights.density() > most_density {
                self.pull_through(x, weights.dense().into());
            } else if !weights.is_zero() {
                self.pull_through(x, weights);
            }
        }
        self.total
    }

    /// Passes the weights of x on to the tensors that it reads, which all come before it.
    fn pull_through(&mut self, x: Ref, weights: Weights) {
        let (system, shape) = (self.system, self.system.shape(x));
        match *system.rule(x) {
            Rule::Constant { .. } => self.pull_constant(&weights, shape, system.constant(x)),
            Rule::Combine { ref terms, offset } => {
                self.pull_constant(&weights, shape, system.constant(offset));
                for &(term, coefficient) in terms {
                    let scaled = times(&weights, shape, system.constant(coefficient));
                    self.weights[term].add(summed(scaled, shape, system.shape(term)));
                }
            }
            Rule::Move { ref sources, ref route } => self.pull_move(weights, shape, sources, route),
            Rule::Select { ref sources, .. } => {
                let weights = weights.dense();
                let mut sums: Vec<_> =
                    sources.iter().map(|&x| E::zero_vec(system.len(x))).collect();
                system.each_run(x, |source, start, at, length| {
                    let own = sums[source][start..][..length].iter_mut();
                    own.zip(&weights[at..]).for_each(|(sum, &weight)| *sum += weight);
                });
                sources.iter().zip(sums).for_each(|(&x, sums)| self.weights[x].add(sums.into()));
            }
            Rule::Mix { x, matrix } => {
                let map = AxisMap::matrix(system.constant(matrix));
                let mixed =
                    weights.along(Axis::of(shape, shape.len() - 1), map.rows.len(), |a, w| {
                        map.apply(a.outer, a.inner, |entry, i| w[i] * entry)
                    });
                self.weights[x].add(mixed);
            }
            _ => panic!("a constraint reads a product outside an equation"),
        }
    }

    fn pull_constant(&mut self, weights: &Weights, shape: &[usize], constant: View) {
        if constant.len() > 1 || constant.at(0) != 0 {
            let repeats_summed = summed(weights.clone(), shape, constant.shape);
            self.total.constant -= times(&repeats_summed, constant.shape, constant).sum();
        }
    }

    fn pull_move(&mut self, weights: Weights, shape: &[usize], sources: &[Ref], route: &Route) {
        let (system, x) = (self.system, sources[0]);
        match *route {
            Route::Reshape => self.weights[x].add(weights),
            Route::Transpose { ref perm } => {
                let mut back: Vec<usize> = (0..perm.len()).collect();
                back.sort_by_key(|&axis| perm[axis]);
                self.weights[x].add(weights.transposed(shape, &back));
            }
            Route::Concat { axis } => {
                let mut start = 0;
                for &x in sources {
                    let len = system.shape(x)[axis];
                    self.weights[x].add(weights.along(Axis::of(shape, axis), len, |axis, w| {
                        let mut part = E::zero_vec(axis.size_with(len));
                        axis.gather(&mut part, |t| start + t, |i| w[i]);
                        part
                    }));
                    start += len;
                }
            }
            Route::Slice { axis, start, step } => {
                let position = |t: usize| start.wrapping_add_signed(t as isize * step);
                self.weights[x].add(scattered(&weights, Axis::of(system.shape(x), axis), position));
            }
            Route::Take { axis, indices } => {
                let (axis, indices) = (Axis::of(system.shape(x), axis), system.constant(indices));
                self.weights[x].add(scattered(&weights, axis, |t| indices.at(t) as usize));
            }
        }
    }
}

/// The weights on a tensor, given those on its entries `position(0)`, … along an `axis`.
fn scattered(weights: &Weights, axis: Axis, position: impl Fn(usize) -> usize + Sync) -> Weights {
    let taken = Axis { len: weights.len() / axis.size_with(1), ..axis };
    weights.along(taken, axis.len, |own, weights| {
        let mut sums = E::zero_vec(own.size_with(axis.len));
        Axis { len: axis.len, ..own }.scatter(&mut sums, &position, weights);
        sums
    })
}

/// The weights on a tensor of the shape `own`, given those on it once it is broadcast to `shape`.
fn summed(mut weights: Weights, shape: &[usize], own: &[usize]) -> Weights {
    if own.iter().all(|&len| len == 1) && weights.len() > 1 {
        return vec![weights.sum()].into();
    }
    let (mut shape, missing) = (shape.to_vec(), shape.len() - own.len());
    let repeats = |axis: usize| axis < missing || own[axis - missing] == 1;
    let axes: Vec<usize> = (0..shape.len()).collect();
    for run in axes.chunk_by(|&a, &b| repeats(a) == repeats(b)).rev() {
        let run = run[0]..run[0] + run.len();
        if repeats(run.start) && shape[run.clone()].iter().any(|&len| len > 1) {
            shape[run.clone()].fill(1);
            weights = scattered(&weights, Axis::merged(&shape, run), |_| 0);
        }
    }
    weights
}

/// Weights on a tensor of `shape`, times a constant that is broadcast to it.
fn times(weights: &Weights, shape: &[usize], constant: View) -> Weights {
    let Some(first) = constant.shape.iter().position(|&len| len > 1) else {
        return weights.clone().scaled(constant.element(0).into());
    };
    let varying = first..constant.shape.iter().rposition(|&len| len > 1).expect("found") + 1;
    let missing = shape.len() - constant.shape.len();
    let axes = varying.start + missing..varying.end + missing;
    let axis = Axis::merged(shape, axes.clone());
    let factors = constant.reshaped(&constant.shape[varying]).spread(&shape[axes], 0..axis.len);
    weights.along(axis, axis.len, |axis, weights| axis.times(weights, &factors))
}
