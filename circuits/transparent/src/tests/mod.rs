//! Tests on small systems that are written by hand. Those that jst lowers are tested in Python.

mod claims;
mod dishonest;
mod hiding;
mod maps;
mod reader;
mod sample;

use p3_field::PrimeCharacteristicRing;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::field::E;

/// How a test bends one side of the conversation.
#[derive(Default)]
pub struct Script {
    /// Gives the challenges, whatever has been sent.
    pub challenges: Option<StdRng>,
    /// The message with this number is sent with the second value added.
    pub lie: Option<(usize, E)>,
}

impl Script {
    pub fn challenge(&mut self) -> Option<E> {
        self.challenges.as_mut().map(|rng| rng.random())
    }

    pub fn message(&self, number: usize, honest: E) -> E {
        honest + self.lie.filter(|&(at, _)| at == number).map_or(E::ZERO, |(_, error)| error)
    }
}
