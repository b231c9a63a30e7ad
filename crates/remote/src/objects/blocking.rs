//! The store's threads block, so this module wraps the requests of [`Objects`] as a [`Bucket`].

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayload};
use reprise_model::bucket::Bucket;
use reprise_model::{Error, ErrorKind, Result};

use super::Objects;

/// S3 takes 10,000 parts, so an object may have 320 GiB.
const PART_BYTES: u64 = 32 << 20;
const REQUESTS_AT_ONCE: usize = 32;

/// A caller may be inside a task of another runtime, which would hold back the wake-up once that task
/// has used up its budget.
fn block_on<F: Future>(request: F) -> F::Output {
    futures::executor::block_on(tokio::task::unconstrained(request))
}

impl Objects {
    fn put(&self, name: &str, bytes: Vec<u8>, mode: PutMode) -> Result<()> {
        let payload = PutPayload::from(bytes);
        let put = self.request(name, |store, path| {
            let payload = payload.clone();
            let options = mode.clone().into();
            async move { store.put_opts(&path, payload, options).await }
        });
        block_on(put).map(drop)
    }

    fn put_parts(&self, name: &str, mut part: Vec<u8>, rest: &mut dyn Read) -> Result<()> {
        let start =
            self.request(name, |store, path| async move { store.put_multipart(&path).await });
        let mut upload: Box<dyn MultipartUpload> = block_on(start)?;
        while !part.is_empty() {
            upload = block_on(self.step(name, async move {
                let sent = upload.put_part(PutPayload::from(part)).await;
                if sent.is_err() {
                    let _ = upload.abort().await;
                }
                sent.map(|()| upload)
            }))?;
            part = next_part(rest)?;
        }
        block_on(self.step(name, async move { upload.complete().await })).map(drop)
    }
}

fn unless_missing<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}

fn next_part(content: &mut dyn Read) -> Result<Vec<u8>> {
    let mut part = Vec::new();
    content.take(PART_BYTES).read_to_end(&mut part).map_err(Error::unavailable)?;
    Ok(part)
}

impl Bucket for Objects {
    fn sizes(&self) -> Result<BTreeMap<String, u64>> {
        Ok(block_on(self.list(""))?.into_iter().map(|object| (object.name, object.size)).collect())
    }

    fn names_in(&self, folder: &str) -> Result<Vec<String>> {
        let list = self.request(folder, |store, path| async move {
            store.list_with_delimiter(Some(&path)).await
        });
        let found = block_on(list)?;
        let paths = found.objects.into_iter().map(|it| it.location).chain(found.common_prefixes);
        let mut names: Vec<String> = paths.filter_map(|it| Some(it.filename()?.into())).collect();
        names.sort();
        Ok(names)
    }

    fn size_of(&self, name: &str) -> Result<Option<u64>> {
        unless_missing(block_on(self.find(name)).map(|object| object.size))
    }

    fn read_part(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>> {
        block_on(self.read_range(name, range)).map(Vec::from)
    }

    fn read_each(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let reads =
            names.iter().map(async |name| unless_missing(self.read(name).await.map(Vec::from)));
        block_on(stream::iter(reads).buffered(REQUESTS_AT_ONCE).try_collect())
    }

    fn open(&self, name: &str) -> Result<Box<dyn Read + Send>> {
        let start = self
            .request(name, |store, path| async move { Ok(store.get(&path).await?.into_stream()) });
        let rest = Some(block_on(start)?);
        Ok(Box::new(Download {
            objects: self.clone(),
            name: name.into(),
            chunk: Bytes::new(),
            rest,
        }))
    }

    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        match self.put(name, bytes.to_vec(), PutMode::Create) {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(false),
            done => done.map(|()| true),
        }
    }

    fn replace(&self, name: &str, content: &mut dyn Read) -> Result<()> {
        match next_part(content)? {
            all if (all.len() as u64) < PART_BYTES => self.put(name, all, PutMode::Overwrite),
            first => self.put_parts(name, first, content),
        }
    }

    fn remove_each(&self, names: &[String]) -> Result<()> {
        let removals = names.iter().map(async |name| {
            let removal =
                self.request(name, |store, path| async move { store.delete(&path).await });
            unless_missing(removal.await).map(drop)
        });
        block_on(stream::iter(removals).buffer_unordered(REQUESTS_AT_ONCE).try_collect())
    }
}

struct Download {
    objects: Objects,
    name: String,
    chunk: Bytes,
    /// The stream is gone after a failure, so that a later read does not take that for the end.
    rest: Option<BoxStream<'static, object_store::Result<Bytes>>>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let mut rest =
                self.rest.take().ok_or_else(|| io::Error::other("the download broke off"))?;
            let next = self
                .objects
                .step(&self.name, async move { Ok((rest.next().await.transpose()?, rest)) });
            match block_on(next).map_err(io::Error::other)? {
                (Some(chunk), rest) => {
                    self.chunk = chunk;
                    self.rest = Some(rest);
                }
                (None, _) => {
                    self.rest = Some(futures::stream::empty().boxed());
                    return Ok(0);
                }
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
