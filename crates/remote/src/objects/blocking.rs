//! [`Objects`] for callers that block.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::executor::block_on;
use futures::stream::BoxStream;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayload};
use reprise_model::bucket::Bucket;
use reprise_model::{Error, ErrorKind, Result};

use super::Objects;

/// S3 takes 10,000 parts, so an object may have 320 GiB.
const PART_BYTES: u64 = 32 << 20;

impl Objects {
    /// If there is no such file, none.
    pub fn size_of(&self, name: &str) -> Result<Option<u64>> {
        match block_on(self.find(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(|object| Some(object.size)),
        }
    }

    fn put(&self, name: &str, bytes: Vec<u8>, mode: PutMode) -> Result<()> {
        let payload = PutPayload::from(bytes);
        let put = self.request(name, |store, path| {
            let (payload, options) = (payload.clone(), mode.clone().into());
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
                    drop(upload.abort().await);
                }
                sent.map(|()| upload)
            }))?;
            part = next_part(rest)?;
        }
        block_on(self.step(name, async move { upload.complete().await })).map(drop)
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

    fn remove(&self, name: &str) -> Result<()> {
        match block_on(self.request(name, |store, path| async move { store.delete(&path).await })) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            done => done,
        }
    }
}

struct Download {
    objects: Objects,
    name: String,
    chunk: Bytes,
    /// None after a failure, which must not look like the end.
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
                (Some(chunk), rest) => (self.chunk, self.rest) = (chunk, Some(rest)),
                (None, _) => {
                    self.rest = Some(futures::stream::empty().boxed());
                    return Ok(0);
                }
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
