//! `LibSVMIter`.

use super::batcher::{Batch, Batcher, Batches, Source, example_shape, fill_rows, wanted_dtype};
use super::csv::{COST_PER_BYTE, Row, Rows, label_lines};
use crate::base::param_types::Tuple;
use crate::base::params::{Pairs, Params, params};
use crate::base::room::{self, CollectLarge};
use crate::base::{Context, DType, Result, ensure};
use crate::formats::input_files::{Part, pieces_in, total_len, whole_files};
use crate::formats::text_lines::{Line, Lines};
use crate::formats::text_rows::{SparseRow, parse_libsvm};
use crate::runtime::Array;
use crate::tensor::{Tensor, sparse::Sparse};

params! {
    pub struct Files {
        /// The file of data, or a folder of such files.
        data_libsvm: String,
        /// The number of columns, as a shape of one extent.
        data_shape: Tuple,
        /// A file of sparse labels. Without one, a label is the first number of its line of data.
        label_libsvm: String = "NULL",
        /// The number of columns of a label.
        label_shape: Tuple = "[1]",
        /// How many parts of about equal size the data is cut into.
        num_parts: i32 = "1",
        /// Which part to read.
        part_index: i32 = "0",
    }
}

struct LibSvm {
    rows: Rows,
    width: usize,
    label_width: usize,
    dtype: DType,
}

fn width_of(dims: &[i64], name: &str) -> Result<usize> {
    ensure!(dims.len() == 1, "{name} must have one extent");
    Ok(example_shape(dims, name)?[0])
}

pub fn open(pairs: &Pairs) -> Result<Box<dyn Batches>> {
    let p = Files::read(pairs)?;
    let width = width_of(&p.data_shape, "data_shape")?;
    let label_width = width_of(&p.label_shape, "label_shape")?;
    let has_label_file = p.label_libsvm != "NULL";
    ensure!(
        has_label_file == (label_width > 1),
        "label_shape must be (1,) without label_libsvm, and larger with it"
    );
    let (files, part) = (whole_files(&p.data_libsvm)?, Part::new(p.part_index, p.num_parts)?);
    let share = part.share(total_len(&files), 1);
    // Lines differ in length, so the same share of the label file would hold other rows.
    let (mut earlier, mut earlier_count) = (Lines::new(pieces_in(&files, 0..share.start)), 0);
    while has_label_file && earlier.next()?.is_some() {
        earlier_count += 1;
    }
    let (data, is_last) = (Lines::new(pieces_in(&files, share)), part.index + 1 == part.count);
    let rows = Rows::new(data, &p.label_libsvm, earlier_count, is_last)?;
    Batcher::open(LibSvm { rows, width, label_width, dtype: wanted_dtype(pairs)? }, pairs)
}

fn parse(lines: &[&Line], width: usize) -> Result<Vec<SparseRow>> {
    let mut rows = room::filled(SparseRow::default(), lines.len());
    fill_rows(&mut rows, 1, COST_PER_BYTE * lines[0].text.len(), |index, row| {
        row[0] =
            parse_libsvm(&lines[index].text, width).map_err(|error| lines[index].blame(error))?;
        Ok(())
    })?;
    Ok(rows)
}

impl LibSvm {
    fn vector(&self, len: usize, values: impl Iterator<Item = f32>) -> Result<Tensor> {
        let vector = Tensor::empty(&[len], self.dtype, Context::CPU)?;
        vector.write(|slots: &mut [f32]| {
            slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
            Ok(())
        })?;
        Ok(vector)
    }

    fn matrix(&self, rows: &[SparseRow], width: usize) -> Result<Array> {
        let (mut offsets, mut columns) = (vec![0], Vec::new());
        for row in rows {
            room::extend(&mut columns, row.entries.iter().map(|&(column, _)| column));
            room::push(&mut offsets, columns.len() as i64);
        }
        let values = rows.iter().flat_map(|row| &row.entries).map(|&(_, value)| value);
        let values = self.vector(columns.len(), values)?;
        Array::from_sparse(Sparse::csr([rows.len(), width], &offsets, &columns, values)?)
    }
}

impl Source for LibSvm {
    type Example = Row;

    fn start(&mut self, _: u64) {
        self.rows.rewind();
    }

    fn next(&mut self) -> Result<Option<Row>> {
        self.rows.next()
    }

    fn assemble(&self, rows: &[Row]) -> Result<Batch> {
        let data = parse(&rows.iter().map(|row| &row.data).collect_large(), self.width)?;
        let label = match label_lines(rows) {
            Some(lines) => self.matrix(&parse(&lines, self.label_width)?, self.label_width)?,
            None => Array::new(self.vector(rows.len(), data.iter().map(|row| row.label))?),
        };
        let numbers = rows.iter().map(|row| row.number).collect_large();
        Ok(Batch::new(self.matrix(&data, self.width)?, label, numbers))
    }
}
