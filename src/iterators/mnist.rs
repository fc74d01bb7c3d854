//! `MNISTIter`.

use super::batcher::{Batch, Batcher, Batches, Remainder, Source, wanted_dtype};
use crate::base::params::{Pairs, Params, params};
use crate::base::room::{self, CollectLarge};
use crate::base::{Context, DType, Result, ensure};
use crate::formats::input_files::{InputFile, Part};
use crate::formats::paths::local_path;
use crate::ops::image::Draws;
use crate::runtime::Array;
use crate::tensor::Tensor;

params! {
    pub struct Files {
        /// The file of images.
        image: String = "./train-images-idx3-ubyte",
        /// The file of labels.
        label: String = "./train-labels-idx1-ubyte",
        /// The number of examples in a batch.
        batch_size: i32 = "128",
        /// Shuffles the examples, once for all epochs.
        shuffle: bool = "1",
        /// Gives each image as a vector.
        flat: bool = "0",
        /// The seed of the shuffle.
        seed: i32 = "0",
        /// Accepted and ignored: nothing is logged.
        silent: bool = "0",
        /// How many parts of about equal size the data is cut into.
        num_parts: i32 = "1",
        /// Which part to read.
        part_index: i32 = "0",
    }
}

/// An IDX file of bytes: a magic number, the extents as big-endian words, and the items.
struct Idx {
    file: InputFile,
    count: usize,
    item_shape: Vec<usize>,
}

impl Idx {
    fn open(path: &str, rank: usize) -> Result<Self> {
        let file = InputFile::open(local_path(path)?.into())?;
        let mut words = vec![[0; 4]; 1 + rank];
        let header_len = file.read_at(0, words.as_flattened_mut())?;
        ensure!(!words[0].starts_with(b"\x1F\x8B"), "{path} is compressed with gzip: unpack it");
        let is_idx = header_len == 4 * words.len() && words[0] == [0, 0, 8, rank as u8];
        ensure!(is_idx, "{path} is not an IDX file of bytes in {rank} dimensions");
        let shape: Vec<_> =
            words[1..].iter().map(|&word| u32::from_be_bytes(word) as usize).collect();
        ensure!(!shape.contains(&0), "{path} is empty");
        let claimed = header_len as u128 + shape.iter().map(|&n| n as u128).product::<u128>();
        let len = file.len()?;
        ensure!(claimed <= len.into(), "{path} claims {claimed} bytes, but ends at offset {len}");
        Ok(Self { file, count: shape[0], item_shape: shape[1..].to_vec() })
    }

    /// These items, each times `scale`.
    fn read(&self, items: &[usize], shape: &[usize], scale: f32, dtype: DType) -> Result<Array> {
        let (out, len) =
            (Tensor::empty(shape, dtype, Context::CPU)?, self.item_shape.iter().product());
        let (header_len, mut bytes) = (4 * (2 + self.item_shape.len()), room::filled(0, len));
        out.write(|values: &mut [f32]| {
            values.chunks_exact_mut(len).zip(items).try_for_each(|(values, item)| {
                let count = self.file.read_at((header_len + item * len) as u64, &mut bytes)?;
                ensure!(count == len, "{} was cut short", self.file.path.display());
                values
                    .iter_mut()
                    .zip(&bytes)
                    .for_each(|(value, &byte)| *value = f32::from(byte) * scale);
                Ok(())
            })
        })?;
        Ok(Array::new(out))
    }
}

struct Mnist {
    images: Idx,
    labels: Idx,
    order: Vec<usize>,
    taken: usize,
    flat: bool,
    dtype: DType,
}

pub fn open(pairs: &Pairs) -> Result<Box<dyn Batches>> {
    let p = Files::read(pairs)?;
    let (images, labels) = (Idx::open(&p.image, 3)?, Idx::open(&p.label, 1)?);
    let count = images.count;
    ensure!(count == labels.count, "there are {count} images, but {} labels", labels.count);
    let part = Part::new(p.part_index, p.num_parts)?;
    let boundary = |index: u64| (count as u64 * index / part.count) as usize;
    let mut order = (boundary(part.index)..boundary(part.index + 1)).collect_large();
    if p.shuffle {
        Draws::from_key([p.seed as u64, 0, 0, 0]).shuffle(&mut order);
    }
    let source =
        Mnist { images, labels, order, taken: 0, flat: p.flat, dtype: wanted_dtype(pairs)? };
    Batcher::with(source, p.batch_size.into(), Remainder::Dropped)
}

impl Source for Mnist {
    type Example = usize;

    fn start(&mut self, _: u64) {
        self.taken = 0;
    }

    fn next(&mut self) -> Result<Option<usize>> {
        Ok(self.order.get(self.taken).copied().inspect(|_| self.taken += 1))
    }

    fn assemble(&self, items: &[usize]) -> Result<Batch> {
        let (count, [height, width]) =
            (items.len(), [0, 1].map(|axis| self.images.item_shape[axis]));
        let shape =
            if self.flat { vec![count, height * width] } else { vec![count, 1, height, width] };
        let data = self.images.read(items, &shape, 1.0 / 256.0, self.dtype)?;
        let label = self.labels.read(items, &[count], 1.0, self.dtype)?;
        Ok(Batch::new(data, label, items.iter().map(|&item| item as u64).collect_large()))
    }
}
