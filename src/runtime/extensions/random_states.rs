//! The generators that a library's operators draw from, laid out as the C++ objects that they expect.

use super::arrays::address_of;
use crate::base::sync::Mutex;
use crate::base::{Context, DType, Result};
use crate::engine::Var;
use crate::tensor::Tensor;
use crate::tensor::random::{self, RandomStream};
use rand_core::Rng;
use std::sync::Arc;

/// An array of generators. Each starts with random numbers, and ends in zeros.
struct Generators {
    count: usize,
    /// In words of 64 bits.
    size: usize,
    random_words: usize,
    mask: u64,
}

/// `std::mt19937`: 624 numbers of 32 bits in as many words, then the position among them.
const TWISTERS: Generators =
    Generators { count: 1024, size: 625, random_words: 624, mask: u32::MAX as u64 };
/// `curandStatePhilox4_32_10_t`: the counter, four results and the key, then a position and a cache.
const PHILOX: Generators = Generators { count: 32768, size: 8, random_words: 5, mask: u64::MAX };

impl Generators {
    fn seeded(&self, stream: RandomStream, context: Context) -> Result<Tensor> {
        let states = Tensor::empty(&[self.count, self.size], DType::I64, context)?;
        let mut source = stream.block(self.count);
        states.write::<i64>(|words| {
            words.fill(0);
            let random =
                words.chunks_exact_mut(self.size).flat_map(|state| &mut state[..self.random_words]);
            random.for_each(|word| *word = (source.next_u64() & self.mask) as i64);
            Ok(())
        })?;
        Ok(states)
    }
}

/// Those of one device.
pub struct RandomStates {
    /// Every operator may draw, so as in the original a device runs one at a time.
    pub var: Var,
    context: Context,
    /// The generators for the host and for a GPU, and the seeding that they follow from.
    seeded: Mutex<Option<(u64, Vec<Tensor>)>>,
}

impl RandomStates {
    pub fn of(context: Context) -> Arc<Self> {
        static ALL: Mutex<Vec<Arc<RandomStates>>> = Mutex::new(Vec::new());
        let mut all = ALL.lock();
        all.iter().find(|states| states.context == context).cloned().unwrap_or_else(|| {
            all.push(Arc::new(Self { var: Var::default(), context, seeded: Mutex::default() }));
            all[all.len() - 1].clone()
        })
    }

    /// For the host and for a GPU. They are valid while `var` is held.
    pub fn addresses(&self) -> Result<[usize; 2]> {
        let (mut seeded, restarts) = (self.seeded.lock(), random::restart_count());
        if seeded.as_ref().is_none_or(|(then, _)| *then != restarts) {
            let stream = RandomStream::aside(self.context);
            let mut states = vec![TWISTERS.seeded(stream, Context::CPU)?];
            if self.context.is_gpu() {
                states.push(PHILOX.seeded(stream, self.context)?);
            }
            *seeded = Some((restarts, states));
        }
        let states = seeded.as_ref().map_or(&[][..], |(_, states)| states);
        Ok([0, 1].map(|i| states.get(i).map_or(0, |states| address_of(states, true))))
    }
}
