//! Poseidon2 permutations side by side, as a system of their own.
//!
//! Its private tensor holds the states before the permutations. Each S-box x⁷ takes four
//! multiplications, and all else is linear. Poseidon2 is by Grassi, Khovratovich and Schofnegger
//! (ePrint 2023/323), with Plonky3's constants.

use p3_field::{PrimeCharacteristicRing, PrimeField64};
use p3_goldilocks::{
    GOLDILOCKS_POSEIDON2_RC_12_EXTERNAL_FINAL as LAST_ROUNDS,
    GOLDILOCKS_POSEIDON2_RC_12_EXTERNAL_INITIAL as FIRST_ROUNDS,
    GOLDILOCKS_POSEIDON2_RC_12_INTERNAL as PARTIAL_ROUNDS, MATRIX_DIAG_12_GOLDILOCKS as DIAGONAL,
};
use serde_json::{Value, json};

use crate::field::F;
use crate::system::{Ref, System};

/// The first elements of a state. The digest is as many that follow them.
pub const CAPACITY: usize = 4;
/// The elements that a block overwrites.
pub const RATE: usize = 8;
/// A state.
pub const WIDTH: usize = CAPACITY + RATE;
/// The name of the private states.
pub const STATES: &str = "states";

/// A system's bytes, and its tensors [count, WIDTH] of the states before and after.
pub struct Permutations {
    bytes: Vec<u8>,
    pub before: Ref,
    pub after: Ref,
}

impl Permutations {
    /// `count` permutations. Each takes 484 cells and 472 multiplications.
    pub fn new(count: usize) -> Self {
        let mut writer = Writer { count, ..Writer::default() };
        let before = writer.add(WIDTH, json!({ "Private": { "name": STATES } }));
        let full = writer.constant(&[WIDTH, WIDTH], |at| {
            let (from, to) = (at / WIDTH, at % WIDTH);
            F::from_u8([2, 3, 1, 1][(from + 4 - to % 4) % 4] << u8::from(from / 4 == to / 4))
        });
        let full_rounds = |writer: &mut Writer, state: Ref, rounds: &[[F; WIDTH]]| {
            rounds.iter().fold(state, |state, added| {
                let boxed = writer.seventh_power(state, added);
                writer.mix(WIDTH, boxed, full)
            })
        };
        let mut state = writer.mix(WIDTH, before, full);
        state = full_rounds(&mut writer, state, &FIRST_ROUNDS);

        // A partial round boxes the first element, and then gives DIAGONAL[i]·xᵢ + Σ x.
        let first = writer.constant(&[WIDTH, 1], |i| F::from_bool(i == 0));
        let others = writer.constant(&[WIDTH, 1], |i| F::from_bool(i > 0));
        let of_state = writer.constant(&[WIDTH], |i| DIAGONAL[i] * F::from_bool(i > 0));
        let of_boxed = writer.constant(&[WIDTH], |i| DIAGONAL[i] * F::from_bool(i == 0) + F::ONE);
        let [zero, one] = [F::ZERO, F::ONE].map(|x| writer.constant(&[], |_| x));
        for added in PARTIAL_ROUNDS {
            let [own, sum] = [first, others].map(|matrix| writer.mix(1, state, matrix));
            let boxed = writer.seventh_power(own, &[added]);
            let terms = [(state, of_state), (sum, one), (boxed, of_boxed)];
            state = writer.add(WIDTH, json!({ "Combine": { "terms": terms, "offset": zero } }));
        }
        let after = full_rounds(&mut writer, state, &LAST_ROUNDS);
        Self { bytes: writer.finish(), before, after }
    }

    /// The tensors and their multiplications.
    pub fn system(&self) -> System<'_> {
        System::open(&self.bytes).expect("the system was written here")
    }
}

#[derive(Default)]
struct Writer {
    count: usize,
    tensors: Vec<Value>,
    multiplications: Vec<Value>,
    constants: Vec<u8>,
}

impl Writer {
    fn push(&mut self, shape: &[usize], rule: Value) -> Ref {
        self.tensors.push(json!({ "shape": shape, "rule": rule }));
        self.tensors.len() - 1
    }

    fn add(&mut self, width: usize, rule: Value) -> Ref {
        self.push(&[self.count, width], rule)
    }

    fn mix(&mut self, width: usize, x: Ref, matrix: Ref) -> Ref {
        self.add(width, json!({ "Mix": { "x": x, "matrix": matrix } }))
    }

    fn constant(&mut self, shape: &[usize], element: impl Fn(usize) -> F) -> Ref {
        let start = self.constants.len();
        for x in (0..shape.iter().product()).map(|i| element(i).as_canonical_u64()) {
            let signed = if x > F::ORDER_U64 / 2 { x.wrapping_sub(F::ORDER_U64) } else { x };
            self.constants.extend(signed.to_le_bytes());
        }
        self.push(shape, json!({ "Constant": { "start": start, "width": 8 } }))
    }

    /// (x + added)⁷.
    fn seventh_power(&mut self, x: Ref, added: &[F]) -> Ref {
        let width = added.len();
        let (one, offset) = (self.constant(&[], |_| F::ONE), self.constant(&[width], |i| added[i]));
        let x = self.add(width, json!({ "Combine": { "terms": [(x, one)], "offset": offset } }));
        let mut multiply = |a: Ref, b: Ref| {
            let product = json!({ "Product": { "form": "Elementwise", "a": a, "b": b } });
            let operands = [self.add(width, product)];
            let c =
                self.add(width, json!({ "Advice": { "hint": "copy/1", "operands": operands } }));
            self.multiplications.push(json!({ "a": a, "b": b, "c": c }));
            c
        };
        let square = multiply(x, x);
        let cube = multiply(square, x);
        let sixth = multiply(cube, cube);
        multiply(sixth, x)
    }

    fn finish(self) -> Vec<u8> {
        let index = json!({
            "tensors": self.tensors,
            "multiplications": self.multiplications,
            "equations": [],
            "tables": [],
            "publics": [],
        });
        System::write(&index, &self.constants)
    }
}
