//! `LibSVMIter`.

use super::batcher::{Batch, Batcher, Batches, Source, example_shape, fill_rows, wanted_dtype};
use super::labelled_rows::{COST_PER_BYTE, Labelled, LabelledRows, NO_FILE};
use super::labelled_rows::{check_pairing, count, labels_of};
use crate::base::param_types::Tuple;
use crate::base::params::{Pairs, Params, params};
use crate::base::room::{self, CollectLarge};
use crate::base::{Context, DType, Result, ensure};
use crate::formats::data_uri::DataUri;
use crate::formats::input_files::{Part, Piece, pieces_in, total_len};
use crate::formats::text_lines::{Line, Lines, TextRows};
use crate::formats::text_rows::{SparseRow, has_column_zero, parse_libsvm};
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

type Row = Labelled<Line>;

#[derive(Clone, Copy)]
struct Columns {
    count: usize,
    /// The number that the file gives to the first.
    first: i64,
}

struct LibSvm {
    rows: LabelledRows<Lines>,
    columns: Columns,
    label_columns: Option<Columns>,
    dtype: DType,
}

fn width_of(dims: &[i64], name: &str) -> Result<usize> {
    ensure!(dims.len() == 1, "{name} must have one extent");
    Ok(example_shape(dims, name)?[0])
}

fn open_files(uri: &str, count: usize) -> Result<(Vec<Piece>, Columns)> {
    let uri = DataUri::open(uri)?;
    uri.check_options("libsvm", &["indexing_mode"])?;
    let mode: i64 = uri.option("indexing_mode")?.unwrap_or(0);
    // A negative mode asks to count from 1 unless a column 0 occurs.
    let (mut first, mut lines) = (i64::from(mode != 0), Lines::new(uri.files.clone()));
    while mode < 0
        && first == 1
        && let Some(line) = lines.next()?
    {
        first = i64::from(!has_column_zero(&line.text));
    }
    Ok((uri.files, Columns { count, first }))
}

pub fn open(pairs: &Pairs) -> Result<Box<dyn Batches>> {
    let p = Files::read(pairs)?;
    let width = width_of(&p.data_shape, "data_shape")?;
    let label_width = width_of(&p.label_shape, "label_shape")?;
    let has_label_file = p.label_libsvm != NO_FILE;
    ensure!(
        has_label_file == (label_width > 1),
        "label_shape must be (1,) without label_libsvm, and larger with it"
    );
    let (files, columns) = open_files(&p.data_libsvm, width)?;
    let share = Part::new(p.part_index, p.num_parts)?.share(total_len(&files), 1);
    let (mut labels, mut label_columns, mut earlier_rows) = (None, None, 0);
    if has_label_file {
        let (label_files, columns) = open_files(&p.label_libsvm, label_width)?;
        check_pairing(&mut Lines::new(files.clone()), labels.insert(Lines::new(label_files)))?;
        label_columns = Some(columns);
        // Lines differ in length, so the same share of the label file would hold other rows.
        earlier_rows = count(&mut Lines::new(pieces_in(&files, 0..share.start)))?;
    }
    let rows = LabelledRows::new(Lines::new(pieces_in(&files, share)), labels, earlier_rows);
    Batcher::open(LibSvm { rows, columns, label_columns, dtype: wanted_dtype(pairs)? }, pairs)
}

fn parse(lines: &[&Line], columns: Columns) -> Result<Vec<SparseRow>> {
    let mut rows = room::filled(SparseRow::default(), lines.len());
    fill_rows(&mut rows, 1, COST_PER_BYTE * lines[0].text.len(), |index, row| {
        let Line { text, place } = lines[index];
        row[0] =
            parse_libsvm(text, columns.count, columns.first).map_err(|error| place.blame(error))?;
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
        let data = parse(&rows.iter().map(|row| &row.data).collect_large(), self.columns)?;
        let label = match labels_of(rows).zip(self.label_columns) {
            Some((lines, columns)) => self.matrix(&parse(&lines, columns)?, columns.count)?,
            None => Array::new(self.vector(rows.len(), data.iter().map(|row| row.label))?),
        };
        let numbers = rows.iter().map(|row| row.number).collect_large();
        Ok(Batch::new(self.matrix(&data, self.columns.count)?, label, numbers))
    }
}
