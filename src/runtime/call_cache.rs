//! Remembers what parsing and inference gave for recent calls. Both depend only on the operator, its
//! parameters, the signatures of its arrays and the NumPy-shape mode.

use super::Array;
use crate::base::params::Pairs;
use crate::base::sync::Mutex;
use crate::base::{Context, Signature, thread_state};
use crate::ops::{OpDef, OpInstance};
use smallvec::SmallVec;
use std::sync::Arc;

const SLOT_BITS: u32 = 10;
/// Longer descriptions are not kept, which bounds the cache in bytes.
const MAX_KEY_WORDS: usize = 256;

static SLOTS: [Mutex<Option<Arc<Prepared>>>; 1 << SLOT_BITS] =
    [const { Mutex::new(None) }; 1 << SLOT_BITS];

/// A call on dense arrays that has passed every check of its arguments.
pub struct Prepared {
    key: Box<[u64]>,
    pub op: OpInstance,
    /// The context that a parameter names.
    pub context: Option<Context>,
    /// The hidden outputs are there if they were made.
    pub outputs: Vec<Signature>,
}

/// A call's description as words, with their hash.
#[derive(Default)]
pub struct Key {
    words: SmallVec<[u64; 32]>,
    hash: u64,
}

impl Key {
    #[inline(always)]
    fn push(&mut self, word: u64) {
        self.words.push(word);
        self.hash = (self.hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    /// Returns false for a call that cannot be kept. `None` is an output that is yet to be made.
    #[inline]
    pub fn describe<'a>(
        &mut self,
        (def, pairs): (&'static OpDef, &Pairs),
        (input_count, arrays): (usize, impl Iterator<Item = Option<&'a Array>>),
        all_outputs: bool,
    ) -> bool {
        self.push(std::ptr::from_ref(def).addr() as u64);
        let modes = u64::from(thread_state::is_numpy_shape()) << 1 | u64::from(all_outputs);
        self.push((pairs.len() as u64) << 34 | (input_count as u64) << 2 | modes);
        for text in pairs.iter().flat_map(|&(key, value)| [key, value]) {
            self.push(text.len() as u64);
            for bytes in text.as_bytes().chunks(8) {
                self.push(bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
            }
        }
        for array in arrays {
            match array {
                None => self.push(u64::MAX),
                Some(array) if array.is_sparse() => return false,
                Some(array) => {
                    self.push((array.shape().len() as u64) << 8 | array.dtype() as u64);
                    array.shape().iter().for_each(|&extent| self.push(extent as u64));
                }
            }
        }
        self.words.len() <= MAX_KEY_WORDS
    }

    fn slot(&self) -> &'static Mutex<Option<Arc<Prepared>>> {
        &SLOTS[(self.hash >> (64 - SLOT_BITS)) as usize]
    }

    pub fn find(&self) -> Option<Arc<Prepared>> {
        self.slot().lock().as_ref().filter(|kept| kept.key[..] == self.words[..]).cloned()
    }

    pub fn keep(&self, op: OpInstance, context: Option<Context>, outputs: Vec<Signature>) {
        let prepared = Prepared { key: self.words[..].into(), op, context, outputs };
        let _replaced = self.slot().lock().replace(Arc::new(prepared));
    }
}
