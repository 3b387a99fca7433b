//! The tables as Parquet files, in the folders `TABLE/rank=N`. Rows that have no rank are under `rank=-1`.

use super::schema::{TABLES, Table, TableId, Type};
use super::{Cell, Names, Sink};
use crate::export::{Contents, Error, Format, Request, Writer};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::path::Path;

pub const FORMAT: Format = Format {
    name: "parquet",
    summary: "The same tables in a folder, by rank, for DuckDB, Dask and Spark",
    writer: Writer::Folder(write, is_export),
    contents: Contents::Events { least_bytes: 1 },
    own_options: &[],
};

/// Once this many rows are buffered in all, the largest buffer is written as a file.
const MAX_BUFFERED_ROWS: usize = 1 << 19;

#[derive(Default)]
struct Column {
    /// 0 for a null, which has no value.
    levels: Vec<i16>,
    /// Integers, the bits of real numbers, or the ids of names.
    numbers: Vec<i64>,
    texts: Vec<ByteArray>,
}

struct Files<'a, 'b> {
    folder: &'b Path,
    buffered: FxHashMap<(usize, Option<u32>), Vec<Column>>,
    buffered_rows: usize,
    names: Names<'a>,
    /// The number of files that have been written for each table.
    written: [u32; TABLES.len()],
}

fn is_export(folder: &Path) -> bool {
    TABLES.iter().all(|table| folder.join(table.name).is_dir())
}

fn write(request: &Request, folder: &Path) -> Result<(), Error> {
    let (buffered, names, written) = Default::default();
    let mut files = Files { folder, buffered, buffered_rows: 0, names, written };
    super::fill(request, [true; TABLES.len()], &mut files)?;
    Vec::from_iter(files.buffered.keys().copied()).into_iter().try_for_each(|key| files.write(key))?;
    // An empty table still has its columns.
    Vec::from_iter((0..TABLES.len()).filter(|&table| files.written[table] == 0))
        .into_iter()
        .try_for_each(|table| files.write((table, None)))
}

impl<'a> Sink<'a> for Files<'a, '_> {
    fn row(&mut self, table: TableId, rank: Option<u32>, cells: &[Cell<'a, '_>]) -> Result<(), Error> {
        let columns = self
            .buffered
            .entry((table as usize, rank))
            .or_insert_with(|| cells.iter().map(|_| Column::default()).collect());
        for (column, cell) in columns.iter_mut().zip(cells) {
            column.levels.push((!matches!(cell, Cell::Null)).into());
            match *cell {
                Cell::Null => {}
                Cell::Integer(number) => column.numbers.push(number),
                Cell::Real(number) => column.numbers.push(number.to_bits() as i64),
                Cell::Text(text) => column.texts.push(text.into()),
                Cell::Name(name) => column.numbers.push(self.names.number(name).into()),
            }
        }
        self.buffered_rows += 1;
        let most =
            || self.buffered.iter().max_by_key(|(_, columns)| columns[0].levels.len()).map(|(key, _)| *key);
        (self.buffered_rows >= MAX_BUFFERED_ROWS).then(most).flatten().map_or(Ok(()), |key| self.write(key))
    }
}

fn writer(table: &Table, file: File) -> parquet::errors::Result<SerializedFileWriter<File>> {
    let fields = table.columns.iter().map(|(name, kind)| match kind {
        Type::Integer => format!("optional int64 {name};"),
        Type::Real => format!("optional double {name};"),
        Type::Text | Type::Name => format!("optional binary {name} (STRING);"),
    });
    let schema = parse_message_type(&format!("message {} {{ {} }}", table.name, String::from_iter(fields)))?;
    let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    for time in ["start_ns", "time_ns"] {
        properties = properties
            .set_column_dictionary_enabled(time.into(), false)
            .set_column_encoding(time.into(), Encoding::DELTA_BINARY_PACKED);
    }
    SerializedFileWriter::new(file, schema.into(), properties.build().into())
}

/// Each value is an allocation, so only those of one batch exist at a time.
fn write_names(
    column: &mut ColumnWriterImpl<ByteArrayType>,
    numbers: &[i64],
    levels: &[i16],
    names: &Names,
) -> parquet::errors::Result<usize> {
    const BATCH_ROWS: usize = 1 << 15;
    let mut numbers = numbers.iter();
    let write = |levels: &[i16]| {
        let mut encoded = FxHashMap::<_, ByteArray>::default();
        let own = numbers.by_ref().take(levels.iter().filter(|&&level| level > 0).count());
        let encode =
            |&number| encoded.entry(number).or_insert_with(|| names.all[number as usize].into()).clone();
        column.write_batch(&Vec::from_iter(own.map(encode)), Some(levels), None)
    };
    levels.chunks(BATCH_ROWS).map(write).sum()
}

impl Files<'_, '_> {
    fn write(&mut self, key @ (index, rank): (usize, Option<u32>)) -> Result<(), Error> {
        let (table, mut columns) = (&TABLES[index], self.buffered.remove(&key).unwrap_or_default());
        columns.resize_with(table.columns.len(), Column::default);
        self.buffered_rows -= columns[0].levels.len();
        let folder = self.folder.join(table.name).join(format!("rank={}", rank.map_or(-1, i64::from)));
        fs::create_dir_all(&folder)?;
        let mut writer =
            writer(table, File::create_new(folder.join(format!("{}.parquet", self.written[index])))?)?;
        self.written[index] += 1;
        let mut group = writer.next_row_group()?;
        for (Column { levels, numbers, texts }, (_, kind)) in columns.into_iter().zip(table.columns) {
            let Some(mut column) = group.next_column()? else { break };
            let reals = || Vec::from_iter(numbers.iter().map(|&bits| f64::from_bits(bits as u64)));
            match kind {
                Type::Integer => column.typed::<Int64Type>().write_batch(&numbers, Some(&levels), None),
                Type::Real => column.typed::<DoubleType>().write_batch(&reals(), Some(&levels), None),
                Type::Text => column.typed::<ByteArrayType>().write_batch(&texts, Some(&levels), None),
                Type::Name => write_names(column.typed(), &numbers, &levels, &self.names),
            }?;
            column.close()?;
        }
        group.close()?;
        Ok(writer.close().map(drop)?)
    }
}
