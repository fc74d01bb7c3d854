//! The data iterators. A `Source` gives examples and assembles them, a `Batcher` groups them, and a
//! `DataIterator` has the engine make batches ahead of the caller.

mod augment;
mod augment_detection;
mod batcher;
mod csv;
mod image_params;
mod images;
mod labelled_rows;
mod libsvm;
mod mnist;
mod normalize;
mod prefetch;
mod records;

pub use batcher::Batch;
pub use prefetch::DataIterator;

use crate::base::Result;
use crate::base::params::{Pairs, Params};
use crate::ops::Argument;
use batcher::{Batches, Batching, Prefetching};
use image_params::*;
use images::Flavour;

pub struct Kind {
    pub name: &'static str,
    pub about: &'static str,
    /// Its sets of parameters. As in the original, a name may be in several.
    tables: &'static [fn() -> Vec<Argument>],
    open: fn(&Pairs) -> Result<Box<dyn Batches>>,
}

impl Kind {
    pub fn arguments(&self) -> Vec<Argument> {
        self.tables.iter().flat_map(|table| table()).collect()
    }

    /// Unknown keys are ignored: frontends send their own options along, such as `data_name`.
    pub fn create(&self, pairs: &Pairs) -> Result<DataIterator> {
        let create =
            || DataIterator::new((self.open)(pairs)?, Prefetching::read(pairs)?.prefetch_buffer);
        create().map_err(|error| error.within(self.name))
    }
}

fn table<P: Params>() -> Vec<Argument> {
    Argument::of::<P>().collect()
}

const NORMALIZED_IMAGES: &[fn() -> Vec<Argument>] = &[
    table::<ImageFiles>,
    table::<Order>,
    table::<Batching>,
    table::<Prefetching>,
    table::<Augmentation>,
    table::<Normalization>,
];
const BYTE_IMAGES: &[fn() -> Vec<Argument>] = NORMALIZED_IMAGES.split_at(5).0;

pub static KINDS: [Kind; 9] = [
    Kind {
        name: "CSVIter",
        about: "Reads rows of numbers from CSV files.",
        tables: &[table::<csv::Files>, table::<Batching>, table::<Prefetching>],
        open: csv::open,
    },
    Kind {
        name: "ImageDetRecordIter",
        about: "Reads images and the boxes of their objects from RecordIO files. A label is the \
                channels, height and width of the image, the length of the rest, and the rest.",
        tables: &[
            table::<DetectionFiles>,
            table::<Order>,
            table::<Batching>,
            table::<Prefetching>,
            table::<DetectionAugmentation>,
            table::<DetectionNormalization>,
        ],
        open: |pairs| images::open(pairs, Flavour::Detection),
    },
    Kind {
        name: "ImageRecordIter_v1",
        about: "The older form of ImageRecordIter.",
        tables: NORMALIZED_IMAGES,
        open: |pairs| images::open(pairs, Flavour::OldFloat),
    },
    Kind {
        name: "ImageRecordUInt8Iter_v1",
        about: "The older form of ImageRecordUInt8Iter.",
        tables: BYTE_IMAGES,
        open: |pairs| images::open(pairs, Flavour::OldBytes),
    },
    Kind {
        name: "ImageRecordIter",
        about: "Reads images from RecordIO files, and augments and normalizes them.",
        tables: NORMALIZED_IMAGES,
        open: |pairs| images::open(pairs, Flavour::Float),
    },
    Kind {
        name: "ImageRecordUInt8Iter",
        about: "ImageRecordIter with pixels as uint8, not normalized.",
        tables: BYTE_IMAGES,
        open: |pairs| images::open(pairs, Flavour::Bytes),
    },
    Kind {
        name: "ImageRecordInt8Iter",
        about: "ImageRecordIter with pixels as int8, less their mean.",
        tables: BYTE_IMAGES,
        open: |pairs| images::open(pairs, Flavour::SignedBytes),
    },
    Kind {
        name: "LibSVMIter",
        about: "Reads LibSVM files, whose columns count from 0, into CSR batches.",
        tables: &[table::<libsvm::Files>, table::<Batching>, table::<Prefetching>],
        open: libsvm::open,
    },
    Kind {
        name: "MNISTIter",
        about: "Reads images and labels in the IDX format of MNIST. It drops an incomplete batch.",
        tables: &[table::<mnist::Files>, table::<Prefetching>],
        open: mnist::open,
    },
];
