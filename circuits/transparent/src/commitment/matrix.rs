//! Encoded rows under a Merkle tree, each of whose leaves hashes one column and a salt.

use p3_blake3::Blake3;
use p3_field::{PrimeCharacteristicRing, PrimeField64};
use p3_symmetric::CryptographicHasher;

use super::code::Code;
use super::tree::{Digest, Tree, climb, stream};
use crate::argument::channel::{Channel, Check};
use crate::device::Codewords;
use crate::field::F;

/// A root, and what the prover keeps to open it.
pub struct Matrix {
    root: Digest,
    rows: usize,
    secret: Option<Encoded>,
}

/// The prover's side of a `Matrix`.
pub struct Encoded {
    salt_seed: Digest,
    tree: Tree,
}

impl Encoded {
    /// Without salts, the leaf of an unopened column would confirm a guess of the witness.
    pub fn new(codewords: &Codewords, salt_seed: Digest) -> Self {
        let leaf = Leaf::new(codewords.rows());
        let tree = Tree::new(codewords.hash_columns(leaf.words(), |first, columns, leaves| {
            let mut salts = vec![Digest::default(); leaves.len()];
            stream(&salt_seed, first * size_of::<Digest>(), salts.as_flattened_mut());
            leaf.hash(columns, &salts, leaves);
        }));
        Self { salt_seed, tree }
    }
}

impl Matrix {
    /// Sends the root of so many `rows`. The verifier has no `secret`.
    pub fn send(ch: &mut Channel, rows: usize, secret: Option<Encoded>) -> Self {
        Self { root: ch.root(secret.as_ref().map(|secret| secret.tree.root())), rows, secret }
    }

    /// Sends the prover's `columns` at `positions`. `check` fails unless they lead to the root.
    pub fn open(
        &self,
        ch: &mut Channel,
        code: &Code,
        (positions, mut columns): (&[usize], Vec<Vec<F>>),
        check: Check,
    ) -> Vec<Vec<F>> {
        let (leaf, secret) = (Leaf::new(self.rows), self.secret.as_ref());
        let (mut salts, mut words) = (vec![], vec![]);
        columns.resize(positions.len(), F::zero_vec(self.rows));
        for (column, at) in columns.iter_mut().zip(positions) {
            let mut salt = Digest::default();
            secret.inspect(|own| stream(&own.salt_seed, at * size_of::<Digest>(), &mut salt));
            column.iter_mut().for_each(|x| *x = ch.attach(*x));
            salts.push(ch.attach_hash(salt));
            words.extend(column.iter().map(|x| x.as_canonical_u64().to_le_bytes()));
            words.resize(salts.len() * leaf.words(), [0; 8]);
        }
        let mut leaves = vec![Digest::default(); positions.len()];
        leaf.hash(&mut words, &salts, &mut leaves);
        let tree = secret.map(|secret| &secret.tree);
        let leads = climb(ch, tree, (self.root, code.length), positions, &leaves);
        ch.require(check, leads);
        columns
    }
}

/// How a column, its salt and zeros fill equal pieces of whole BLAKE3 blocks.
///
/// Plonky3 hashes many messages side by side only if each is a single chunk. So a long column is
/// hashed in pieces, and its leaf is the hash of their digests. The system fixes `rows`.
struct Leaf {
    rows: usize,
    pieces: usize,
    piece_words: usize,
}

impl Leaf {
    const SALT_WORDS: usize = size_of::<Digest>() / 8;

    fn new(rows: usize) -> Self {
        let words = rows + Self::SALT_WORDS;
        let pieces = words.div_ceil(blake3::CHUNK_LEN / 8);
        let piece_words = words.div_ceil(pieces).next_multiple_of(blake3::BLOCK_LEN / 8);
        Self { rows, pieces, piece_words }
    }

    fn words(&self) -> usize {
        self.pieces * self.piece_words
    }

    /// Writes each salt behind its column, and hashes both.
    fn hash(&self, columns: &mut [[u8; 8]], salts: &[Digest], leaves: &mut [Digest]) {
        for (words, salt) in columns.chunks_mut(self.words()).zip(salts) {
            words[self.rows..][..Self::SALT_WORDS].as_flattened_mut().copy_from_slice(salt);
        }
        if self.pieces == 1 {
            return Blake3.hash_many(columns.as_flattened(), leaves);
        }
        let mut digests = vec![Digest::default(); self.pieces * leaves.len()];
        Blake3.hash_many(columns.as_flattened(), &mut digests);
        Blake3.hash_many(digests.as_flattened(), leaves);
    }
}
