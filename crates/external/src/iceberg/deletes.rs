//! This module says which rows of a data file are deleted.
//!
//! A position delete names a data file and a row's number, and holds for files that are not newer
//! than itself. A deletion vector replaces all position deletes of its data file. An equality delete
//! names the values of some columns, and holds for older files of its partition, or of every
//! partition if it has none.
//!
//! Many data files share the same delete files, so those are read once, when first needed. All
//! equality deletes with the same partition and columns form one hash table from a key to the newest
//! sequence number that deleted it. A row then costs one lookup, however many delete files there are.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, Rows, SortField};
use futures::TryStreamExt;
use futures::lock::Mutex;
use iceberg::spec::NestedFieldRef;
use reprise_model::{Error, Result};
use roaring::RoaringTreemap;

use super::manifests::{Content, Entry, Partition};
use super::projection::Projection;
use super::schema::Schemas;
use crate::{damaged, deletion_vector};

/// The delete files of a snapshot, by what they apply to.
#[derive(Default)]
pub struct DeleteIndex {
    by_target: HashMap<String, Vec<Arc<PositionDeletes>>>,
    by_partition: HashMap<Option<Partition>, Vec<Arc<PositionDeletes>>>,
    equalities: HashMap<Option<Partition>, Vec<Arc<EqualityDeletes>>>,
}

/// The delete files that apply to one data file.
pub struct Deletes {
    positions: Vec<Arc<PositionDeletes>>,
    pub equalities: Vec<Arc<EqualityDeletes>>,
}

impl DeleteIndex {
    pub fn new(entries: Vec<Entry>, schemas: &Schemas) -> Result<Self> {
        let mut index = Self::default();
        let mut equalities: HashMap<_, Vec<Entry>> = HashMap::new();
        for entry in entries {
            let files = match &entry.content {
                Content::Keys { ids } => {
                    let group = (entry.partition.clone(), ids.clone());
                    equalities.entry(group).or_default().push(entry);
                    continue;
                }
                Content::Vector { target, .. } | Content::Positions { target: Some(target) } => {
                    index.by_target.entry(target.clone()).or_default()
                }
                _ => index.by_partition.entry(entry.partition.clone()).or_default(),
            };
            files.push(Arc::new(PositionDeletes { entry, by_url: Once::default() }));
        }
        for ((partition, ids), entries) in equalities {
            let deletes = EqualityDeletes::new(entries, &ids, schemas)?;
            index.equalities.entry(partition).or_default().push(Arc::new(deletes));
        }
        Ok(index)
    }

    pub fn of(&self, data: &Entry) -> Deletes {
        let files = [self.by_target.get(&data.url), self.by_partition.get(&data.partition)];
        let files = files.into_iter().flatten().flatten();
        let mut positions: Vec<_> =
            files.filter(|file| file.entry.sequence >= data.sequence).cloned().collect();
        if positions.iter().any(|file| file.is_vector()) {
            positions.retain(|file| file.is_vector());
        }
        let global = data.partition.as_ref().and_then(|_| self.equalities.get(&None));
        let groups = [self.equalities.get(&data.partition), global].into_iter().flatten().flatten();
        let equalities = groups.filter(|group| group.newest > data.sequence).cloned().collect();
        Deletes { positions, equalities }
    }
}

impl Deletes {
    pub async fn positions(&self, data: &Entry) -> Result<RoaringTreemap> {
        let mut deleted = RoaringTreemap::new();
        for file in &self.positions {
            if let Some(positions) = file.by_url.get(file.read()).await?.get(&data.url) {
                deleted |= positions;
            }
        }
        Ok(deleted)
    }
}

/// A value that its first user loads, while the others wait.
#[derive(Default)]
struct Once<T>(Mutex<Option<Arc<T>>>);

impl<T> Once<T> {
    async fn get(&self, load: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let mut slot = self.0.lock().await;
        match &*slot {
            Some(value) => Ok(value.clone()),
            None => Ok(slot.insert(Arc::new(load.await?)).clone()),
        }
    }
}

type PositionsByUrl = HashMap<String, RoaringTreemap>;

/// A file of position deletes, or a deletion vector.
struct PositionDeletes {
    entry: Entry,
    by_url: Once<PositionsByUrl>,
}

impl PositionDeletes {
    fn is_vector(&self) -> bool {
        matches!(self.entry.content, Content::Vector { .. })
    }

    async fn read(&self) -> Result<PositionsByUrl> {
        let file = &self.entry.file;
        let broken = |cause| damaged(&file.objects, &file.name, cause);
        if let Content::Vector { target, bytes, cardinality } = &self.entry.content {
            let framed = file.objects.read_range(&file.name, bytes.clone()).await?;
            let vector = deletion_vector::unframe(&framed);
            let deleted = vector.and_then(|vector| deletion_vector::decode(&vector, *cardinality));
            let deleted = deleted.ok_or_else(|| broken("a deletion vector is damaged"))?;
            return Ok(HashMap::from([(target.clone(), deleted)]));
        }
        let builder = file.open_columns(|name| ["file_path", "pos"].contains(&name)).await?;
        let mut batches = file.batches(builder)?;
        let mut by_url = PositionsByUrl::new();
        while let Some(rows) = batches.try_next().await? {
            add_positions(&rows, &mut by_url)
                .ok_or_else(|| broken("it lacks paths or positions"))?;
        }
        Ok(by_url)
    }
}

fn add_positions(rows: &RecordBatch, by_url: &mut PositionsByUrl) -> Option<()> {
    let urls = rows.column_by_name("file_path")?.as_string_opt::<i32>()?;
    let positions = rows.column_by_name("pos")?.as_primitive_opt::<Int64Type>()?;
    let pairs: Vec<_> = urls.iter().zip(positions).collect();
    for of_one_file in pairs.chunk_by(|a, b| a.0 == b.0) {
        let deleted = by_url.entry(of_one_file[0].0?.to_owned()).or_default();
        for (_, position) in of_one_file {
            deleted.insert(u64::try_from((*position)?).ok()?);
        }
    }
    Some(())
}

/// All files of equality deletes that have one partition and the same columns.
pub struct EqualityDeletes {
    pub columns: Vec<NestedFieldRef>,
    entries: Vec<Entry>,
    newest: i64,
    keys: Once<DeletedKeys>,
}

/// Holds the newest sequence number that deleted each key.
#[derive(Default)]
pub struct DeletedKeys(HashMap<Box<[u8]>, i64>);

impl EqualityDeletes {
    fn new(entries: Vec<Entry>, ids: &[i32], schemas: &Schemas) -> Result<Self> {
        let column = |id: &i32| {
            schemas.path_to(*id).ok_or_else(|| {
                Error::invalid(format!("a delete file goes by the field {id}, which no schema has"))
            })
        };
        let columns = ids.iter().map(column).collect::<Result<_>>()?;
        let newest = entries.iter().map(|entry| entry.sequence).max().unwrap_or_default();
        Ok(Self { columns, entries, newest, keys: Once::default() })
    }

    pub async fn keys(&self, schemas: &Schemas) -> Result<Arc<DeletedKeys>> {
        self.keys.get(self.read(schemas)).await
    }

    async fn read(&self, schemas: &Schemas) -> Result<DeletedKeys> {
        let mut keys = DeletedKeys::default();
        for entry in &self.entries {
            let (builder, projection) = Projection::open(entry, &self.columns, schemas).await?;
            let mut batches = entry.file.batches(builder)?;
            while let Some(rows) = batches.try_next().await? {
                for key in &encode(&projection.apply(&rows)?)? {
                    let newest = keys.0.entry(key.data().into()).or_insert(entry.sequence);
                    *newest = entry.sequence.max(*newest);
                }
            }
        }
        Ok(keys)
    }
}

impl DeletedKeys {
    /// Marks the rows that stay, given their key columns and their file's sequence number.
    pub fn kept(&self, columns: &[ArrayRef], sequence: i64) -> Result<BooleanArray> {
        let stays = |key: &[u8]| self.0.get(key).is_none_or(|deleted| *deleted <= sequence);
        Ok(encode(columns)?.iter().map(|key| stays(key.data())).collect())
    }
}

/// Gives equal keys equal bytes. As the specification wants, NULL equals NULL.
fn encode(columns: &[ArrayRef]) -> Result<Rows> {
    let leaves = columns.iter().map(leaf).collect::<Result<Vec<_>>>()?;
    let fields = leaves.iter().map(|leaf| SortField::new(leaf.data_type().clone())).collect();
    RowConverter::new(fields).and_then(|it| it.convert_columns(&leaves)).map_err(Error::bug)
}

/// A key may lie within structs, and is NULL where one of them is.
fn leaf(column: &ArrayRef) -> Result<ArrayRef> {
    let Some(parent) = column.as_struct_opt() else { return Ok(column.clone()) };
    let member = is_null(parent).and_then(|absent| nullif(parent.column(0), &absent));
    leaf(&member.map_err(Error::bug)?)
}
