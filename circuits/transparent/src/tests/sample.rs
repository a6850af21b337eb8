//! One system with every kind of constraint, and a prover that can be told to cheat.

use std::collections::HashMap;
use std::sync::LazyLock;

use p3_commit::MultilinearPcs;
use p3_multilinear_util::poly::Poly;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::Script;
use crate::argument::channel::{Channel, Check};
use crate::argument::hidden::{Pads, RESERVED};
use crate::argument::{Witness, argue, committed_variables};
use crate::field::F;
use crate::proof::{Proof, points, start};
use crate::solve::solve;
use crate::system::Values;
use crate::{Refusal, Statement, System, commitment, verify};

pub const LABEL: &[u8] = b"sample";

/// With private x, y, products, dots and spare, and a public total:
/// 0 ≤ x < 10, x·y = products, x @ yᵀ = dots, and x @ (1, …, 20)ᵀ = total. `spare` is public too.
pub fn bytes(last_weight: u8) -> Vec<u8> {
    let tensor = |shape: &[usize], rule: Value| json!({ "shape": shape, "rule": rule });
    let private = |shape: &[usize], name| tensor(shape, json!({ "Private": { "name": name } }));
    let constant =
        |shape: &[usize], at| tensor(shape, json!({ "Constant": { "start": at, "width": 1 } }));
    let product =
        |a, b| tensor(&[1, 1], json!({ "Product": { "form": "Contraction", "a": a, "b": b } }));
    let index = json!({
        "tensors": [
            private(&[1, 20], "x"), private(&[1, 20], "y"), private(&[1, 20], "products"),
            private(&[1, 1], "dots"), private(&[1, 1], "total"), private(&[1], "spare"),
            constant(&[], 0), constant(&[20, 1], 1), constant(&[1, 4], 21),
            tensor(&[20, 1], json!({ "Select": { "sources": [1], "runs": 8 } })),
            product(0, 9), product(0, 7), tensor(&[10], json!("Counts")),
        ],
        "equations": [{ "rest": 3, "products": [[10, 6]] }, { "rest": 4, "products": [[11, 6]] }],
        "multiplications": [{ "a": 0, "b": 1, "c": 2 }],
        "tables": [{ "counts": 12, "columns": null, "lookups": [{ "x": 0, "low": 0 }] }],
        "publics": [4, 5],
    })
    .to_string();
    let constants = [255].into_iter().chain(1..20).chain([last_weight, 0, 0, 20, 0]);
    let header = [1, index.len() as u32].map(u32::to_le_bytes).concat();
    [b"jst transparent\n", &header[..], index.as_bytes(), &constants.collect::<Vec<u8>>()].concat()
}

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| bytes(20));
pub static SYSTEM: LazyLock<System> = LazyLock::new(|| System::open(&BYTES).unwrap());

pub type Privates = HashMap<String, Vec<i64>>;

/// Values that keep every constraint but, perhaps, the range of x.
pub fn privates(x: [i64; 20]) -> Privates {
    let y: Vec<i64> = (0..20).map(|i| 7 * i - 30).collect();
    let products: Vec<i64> = x.iter().zip(&y).map(|(x, y)| x * y).collect();
    let (dots, total) = (products.iter().sum(), x.iter().zip(1..).map(|(x, w)| x * w).sum());
    let scalars = [("dots", vec![dots]), ("total", vec![total]), ("spare", vec![5])];
    let all = [("x", x.to_vec()), ("y", y), ("products", products)].into_iter().chain(scalars);
    all.map(|(name, values)| (name.into(), values)).collect()
}

pub fn honest() -> Privates {
    privates(std::array::from_fn(|i| i as i64 * 3 % 10))
}

/// All that a prover holds. An honest one's parts fit together.
pub struct Prover {
    pub publics: Vec<u64>,
    pub values: Values<'static>,
    pub pads: Pads,
    /// The cells that the last sumcheck reads.
    pub cells: Vec<F>,
    /// The cells in the commitment, if they are others.
    pub committed: Option<Vec<F>>,
    pub script: Script,
}

/// A proof, and the assertions that it breaks.
pub struct Attempt {
    pub proof: Proof,
    pub publics: Vec<u64>,
    pub broken: Vec<Check>,
}

impl Prover {
    pub fn new(privates: Privates, seed: u64) -> Self {
        let (values, mut cells) = solve(&SYSTEM, privates, RESERVED + SYSTEM.cell_count()).unwrap();
        let pads = Pads::draw(&mut cells, &mut StdRng::seed_from_u64(seed));
        let (publics, script) = (crate::prove::publics(&values), Script::default());
        Self { publics, values, pads, cells, committed: None, script }
    }

    /// The conversation, without a commitment.
    pub fn converse(self) -> Channel {
        let (transcript, publics) = start(&SYSTEM, statement(&self.publics)).unwrap();
        let mut ch = Channel::prover(transcript, self.pads);
        ch.script = self.script;
        argue(
            &mut ch,
            &SYSTEM,
            &publics,
            Some(Witness { values: self.values, cells: &self.cells }),
        );
        ch
    }

    pub fn prove(self) -> Attempt {
        let (mut transcript, publics) = start(&SYSTEM, statement(&self.publics)).unwrap();
        let variables = committed_variables(&SYSTEM);
        let scheme = commitment::scheme(variables, &mut StdRng::seed_from_u64(1));
        let mut committed = self.committed.unwrap_or_else(|| self.cells.clone());
        committed.resize(1 << variables, F::default());
        let (root, data) = scheme.commit(Poly::new(committed), &mut transcript).unwrap();
        let mut ch = Channel::prover(transcript, self.pads);
        ch.script = self.script;
        let witness = Witness { values: self.values, cells: &self.cells };
        let (_, evaluations) = argue(&mut ch, &SYSTEM, &publics, Some(witness));
        scheme.observe_commitment(&root, &mut ch.transcript);
        let opening = scheme.open(data, points(&evaluations), &mut ch.transcript).unwrap();
        let proof = Proof { root, messages: ch.messages, opening };
        Attempt { proof, publics: self.publics, broken: ch.broken }
    }
}

impl Attempt {
    pub fn verdict(&self) -> Result<(), Refusal> {
        verify(&SYSTEM, statement(&self.publics), &self.proof.to_bytes())
    }
}

pub fn statement(publics: &[u64]) -> Statement<'_> {
    Statement { label: LABEL, publics }
}

pub static HONEST: LazyLock<Attempt> = LazyLock::new(|| Prover::new(honest(), 0).prove());
