//! One try of an import runs as a pipeline, on all cores:
//!
//! ```text
//! cut into chunks --> parse (pool) --> number, in order --> encode (pool) --> write, in order
//! ```
//!
//! Each arrow is a short queue, so memory does not grow with the file. All of it runs beside the
//! writer, so appends go on meanwhile.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Receiver, Sender};
use rayon::{ThreadPool, ThreadPoolBuilder};
use reprise_connect::{BadRow, Chunks, Parsed, Parser, RowTexts, TimeOrder};
use reprise_model::batch::EventBatch;
use reprise_model::content::Fingerprint;
use reprise_model::restriction::Restriction;
use reprise_model::{Error, ErrorKind, OnConflict, Result};
use reprise_store::{Group, Load, LoadFiles, LoadOptions, Loaded, PendingGroup};

use super::open::{self, Opened};
use super::overlap::{Choice, Overlap};
use super::{ImportOptions, Imported, Preview};
use crate::Engine;
use crate::captured::{self, Reconciler};
use crate::tasks::STACK_BYTES;

/// One thread numbers all events, and more helpers than this would only wait for it.
const MOST_THREADS: usize = 12;
const LARGE_IMPORT: u64 = 10_000;

impl Engine {
    /// Returns `None` if the import was overtaken, and has to start again.
    pub(super) fn try_import(
        &self,
        name: &str,
        input: Box<dyn Read + Send>,
        options: &ImportOptions,
        rejects: Option<&mut Rejects<'_>>,
    ) -> Result<Option<Imported>> {
        if let Some((restriction, entity_type)) =
            self.restriction.as_ref().zip(options.entity_type.as_ref())
        {
            // An error of opening the file could show the mapping that the type remembers.
            restriction.require(entity_type)?;
        }
        let Opened { source, choice, remembered } = open::open(self, name, input, options)?;
        if let Some(restriction) = &self.restriction {
            if let Some(name) = &source.entity_type {
                restriction.require(name)?;
            }
            if source.holds_changes {
                // Such a change is completed from the stored rows, and may rename its type.
                return Err(Restriction::refusal("an import of captured changes"));
            }
        }
        let load_options = LoadOptions {
            source: name.to_owned(),
            unit: Some(source.parser.unit),
            on_conflict: options.on_conflict,
            carries_record_times: source.mapping.record_time.is_some(),
            named_type: options.entity_type.as_ref().and(source.entity_type.clone()),
            mapping: remembered,
            distinct_after: None,
            depends_on_events: source.holds_changes,
        };
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let pool = Arc::new(
            ThreadPoolBuilder::new()
                .num_threads(threads)
                .stack_size(STACK_BYTES)
                .build()
                .map_err(|error| Error::new(ErrorKind::Unavailable, error))?,
        );
        let mut import = Import {
            name,
            unit: source.parser.unit,
            sorts: source.mapping.sort,
            needs_ids: options.on_conflict == OnConflict::Correct && !source.holds_changes,
            overlap: None,
            refuses_overlap: choice.is_none() && !source.holds_changes,
            first_rejection: None,
            fingerprint: Fingerprint::default(),
            rejects,
            reconciler: None,
            restriction: self.restriction.clone(),
            imported: Imported {
                warnings: source.warnings,
                preview: options.dry_run.then(Preview::default),
                ..Imported::default()
            },
            pool: pool.clone(),
            encoded: None,
        };
        let parsed = parse_ahead(source.chunks, source.parser, import.rejects.is_none(), pool);
        let mut parsed: Box<dyn Iterator<Item = Result<Parsed>>> = Box::new(parsed);
        let mut load = match options.dry_run {
            true => self.store.trial_load(load_options)?,
            false => self.store.load(load_options)?,
        };
        let snapshot = load.base().clone();
        if source.may_overlap || source.holds_unplaced_changes {
            import.overlap = Some(Overlap::new(snapshot.clone()));
        }
        // Beyond the lines of an earlier file, the rows' states tell which changes are repeats.
        let may_repeat_changes =
            source.holds_unplaced_changes && !snapshot.catalog().tables.is_empty();
        if choice == Some(Choice::Distinct) || may_repeat_changes {
            parsed = import.survey_overlap(&mut load, parsed)?;
        }
        if source.holds_changes {
            let known_through = load.options.distinct_after.unwrap_or_default();
            import.reconciler =
                Some(Reconciler::new(snapshot, captured::Input::File { known_through }));
        }
        let loaded = if options.dry_run {
            import.try_out(load, parsed)?
        } else {
            import.commit(load, parsed)?
        };
        Ok(match loaded {
            Loaded::Committed(version) => Some(Imported { version, ..import.imported }),
            Loaded::Overtaken => None,
        })
    }
}

/// Where rejected rows go. An import that starts again does not write them twice.
pub struct Rejects<'a> {
    output: &'a mut dyn Write,
    lines: Vec<u64>,
    written_before: HashSet<u64>,
}

impl<'a> Rejects<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self { output, lines: Vec::new(), written_before: HashSet::new() }
    }

    pub fn start_again(&mut self) {
        self.written_before.extend(self.lines.drain(..));
    }
}

/// Starts `work` on the pool. A queue of the returned receivers keeps the results in order.
fn start<T: Send + 'static>(
    pool: &ThreadPool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Receiver<T> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    pool.spawn_fifo(move || drop(sender.send(work())));
    receiver
}

fn finished<T>(started: Receiver<Result<T>>) -> Result<T> {
    started.recv().map_err(Error::bug)?
}

/// The reading thread is not joined: after a failure it may be waiting on a pipe that stays open.
fn parse_ahead(
    chunks: Chunks,
    parser: Parser,
    stops_at_bad_row: bool,
    pool: Arc<ThreadPool>,
) -> impl Iterator<Item = Result<Parsed>> {
    let (sender, receiver) = crossbeam_channel::bounded(4 * pool.current_num_threads());
    let parser = Arc::new(parser);
    let reader = thread::spawn(move || {
        for chunk in chunks {
            let parser = parser.clone();
            let parsing = start(&pool, move || Ok(parser.parse(chunk?, stops_at_bad_row)));
            if sender.send(parsing).is_err() {
                return;
            }
        }
    });
    // A reader that died must not look like the end of the file.
    let failure = std::iter::once_with(move || {
        reader.join().err().map(|_| Err(Error::bug("the thread that read the file died")))
    })
    .flatten();
    receiver.into_iter().map(finished).chain(failure)
}

struct Import<'a, 'b> {
    name: &'a str,
    unit: &'static str,
    sorts: bool,
    /// Without an id of its own, a changed row would be stored beside the row that it corrects.
    needs_ids: bool,
    overlap: Option<Overlap>,
    refuses_overlap: bool,
    /// This is the fingerprint of all rows without ids, once they have been read.
    fingerprint: Fingerprint,
    first_rejection: Option<String>,
    rejects: Option<&'a mut Rejects<'b>>,
    reconciler: Option<Reconciler>,
    restriction: Option<Restriction>,
    imported: Imported,
    pool: Arc<ThreadPool>,
    /// Row groups go through this queue to the thread that writes them. A dry run has none.
    encoded: Option<Sender<Receiver<Result<Group>>>>,
}

impl Import<'_, '_> {
    fn try_out(
        &mut self,
        mut load: Load,
        parsed: impl Iterator<Item = Result<Parsed>>,
    ) -> Result<Loaded> {
        self.admit_all(&mut load, parsed)?;
        if let Some(preview) = &mut self.imported.preview {
            preview.add_types(&load, self.restriction.as_ref());
        }
        Ok(Loaded::Committed(load.base().catalog().version))
    }

    fn commit(
        &mut self,
        mut load: Load,
        parsed: impl Iterator<Item = Result<Parsed>>,
    ) -> Result<Loaded> {
        let mut files = load.files();
        let (sender, receiver) = crossbeam_channel::bounded(self.pool.current_num_threads() + 1);
        self.encoded = Some(sender);
        let file_writer = thread::spawn(move || -> Result<LoadFiles> {
            receiver.into_iter().try_for_each(|group| files.push(finished(group)?))?;
            files.close().map(|()| files)
        });
        let admitted = self.admit_all(&mut load, parsed);
        self.encoded = None;
        // A large index is written while the last row groups are. A small import leaves it to its
        // commit, and so writes in an order that a simulation can repeat.
        let is_large = self.imported.appended > LARGE_IMPORT;
        let admitted = admitted.and_then(|()| if is_large { load.write_index() } else { Ok(()) });
        // If writing failed, that is also why admitting stopped.
        let files = file_writer
            .join()
            .map_err(|_| Error::bug("the thread that wrote the files died"))??;
        admitted?;
        load.commit(files)
    }

    /// Finds how much of the file repeats an earlier one, which shows only at its end. So this is
    /// a pass of its own, and it returns the good rows for the real one.
    fn survey_overlap(
        &mut self,
        load: &mut Load,
        parsed: impl Iterator<Item = Result<Parsed>>,
    ) -> Result<Box<dyn Iterator<Item = Result<Parsed>>>> {
        let mut held = TimeOrder::as_given();
        let mut trial =
            load.trial(LoadOptions { on_conflict: OnConflict::Reject, ..load.options.clone() });
        self.each_batch(parsed, |import, batch, texts| {
            held.add(&batch, import.rejects.is_some().then_some(texts))?;
            let admitted = trial.admit(batch, false)?;
            if let Some(overlap) = &mut import.overlap {
                overlap.note(&admitted, texts);
            }
            Ok(())
        })?;
        if let Some(overlap) = self.overlap.take() {
            load.options.distinct_after = Some(overlap.repeats_through()?);
            self.fingerprint = overlap.fingerprint;
        }
        self.sorts = false;
        Ok(Box::new(held.finish()?.map(|held| {
            held.map(|(batch, texts)| Parsed {
                batch,
                texts,
                bad_rows: Vec::new(),
                warnings: Vec::new(),
            })
        })))
    }

    /// Deals with the bad rows, and hands `take` the others in the order in which they are stored.
    fn each_batch(
        &mut self,
        parsed: impl Iterator<Item = Result<Parsed>>,
        mut take: impl FnMut(&mut Self, EventBatch, &RowTexts) -> Result<()>,
    ) -> Result<()> {
        let mut unsorted = TimeOrder::default();
        for parsed in parsed {
            let Parsed { batch, bad_rows, texts, warnings } = parsed?;
            self.imported.warnings.extend(warnings);
            for BadRow { number, error } in bad_rows {
                if self.rejects.is_none() {
                    return Err(error);
                }
                self.reject(number, &error, &texts)?;
            }
            if self.needs_ids && batch.rows().any(|row| row.has_derived_id()) {
                return Err(Error::invalid(format!(
                    "{}: --on-conflict correct needs an id of each row's own, or a changed row would count twice. Name its column with --id",
                    self.name
                )));
            }
            if let Some(overlap) = &mut self.overlap {
                overlap.see(&batch);
            }
            if self.sorts {
                let may_overlap = self.overlap.as_ref().is_some_and(|it| it.fingerprint.rows > 0);
                unsorted.add(&batch, (self.rejects.is_some() || may_overlap).then_some(&texts))?;
            } else {
                take(self, batch, &texts)?;
            }
        }
        for sorted in unsorted.finish()? {
            let (batch, texts) = sorted?;
            take(self, batch, &texts)?;
        }
        Ok(())
    }

    fn admit_all(
        &mut self,
        load: &mut Load,
        parsed: impl Iterator<Item = Result<Parsed>>,
    ) -> Result<()> {
        self.each_batch(parsed, |import, batch, texts| import.admit(load, batch, texts))?;
        if let Some(rejects) = &mut self.rejects {
            rejects.output.flush().map_err(cannot_write_rejects)?;
        }
        let Imported { appended, duplicates, rejected, .. } = self.imported;
        if appended + duplicates == 0
            && let Some(first) = &self.first_rejection
        {
            return Err(Error::invalid(format!(
                "no row could be imported, and {rejected} had to be rejected. The first: {first}"
            )));
        }
        if let Some(overlap) = &self.overlap {
            if self.refuses_overlap {
                overlap.check(self.name, self.unit)?;
            }
            self.fingerprint = overlap.fingerprint;
        }
        if self.fingerprint.rows > 0 {
            load.set_fingerprint(self.fingerprint);
        }
        self.encode(load.flush())?;
        self.imported.entity_types = load.entity_types().map(str::to_owned).collect();
        self.imported.warnings.extend_from_slice(load.warnings());
        Ok(())
    }

    fn admit(&mut self, load: &mut Load, mut batch: EventBatch, texts: &RowTexts) -> Result<()> {
        if let Some(restriction) = &self.restriction {
            batch.entity_types().iter().try_for_each(|name| restriction.require(name))?;
        }
        self.reconcile(load, &mut batch, texts)?;
        if let Some(preview) = &mut self.imported.preview {
            preview.add_events(&batch);
        }
        let admitted = load.admit(batch, self.encoded.is_some()).map_err(|error| match error.kind() {
            ErrorKind::Conflict => Error::new(ErrorKind::Conflict, format!("{error}. Choose --on-conflict correct to supersede it, or reject to keep it")),
            _ => error,
        })?;
        if let Some(overlap) = &mut self.overlap {
            overlap.note(&admitted, texts);
        }
        self.imported.appended += admitted.appended;
        self.imported.duplicates += admitted.duplicates;
        for (line, error) in &admitted.rejected {
            self.reject(*line, error, texts)?;
        }
        self.encode(admitted.groups)
    }

    fn reconcile(
        &mut self,
        load: &mut Load,
        batch: &mut EventBatch,
        texts: &RowTexts,
    ) -> Result<()> {
        let Some(reconciler) = &mut self.reconciler else { return Ok(()) };
        let reconciled = reconciler.apply(batch, &mut |row| load.content_of(row))?;
        self.imported.duplicates += reconciled.duplicates;
        self.imported.warnings.extend(reconciled.warnings);
        for (line, error) in reconciled.bad_rows {
            let error = error.at(format!("{}, {} {line}", self.name, self.unit));
            if self.rejects.is_none() {
                return Err(error);
            }
            self.reject(line, &error, texts)?;
        }
        Ok(())
    }

    fn encode(&self, groups: Vec<PendingGroup>) -> Result<()> {
        let Some(encoded) = &self.encoded else { return Ok(()) };
        groups.into_iter().try_for_each(|group| {
            encoded
                .send(start(&self.pool, || group.encode()))
                .map_err(|_| Error::bug("the files are closed"))
        })
    }

    fn reject(&mut self, line: u64, error: &Error, texts: &RowTexts) -> Result<()> {
        self.imported.rejected += 1;
        self.first_rejection.get_or_insert_with(|| error.to_string());
        let Some(rejects) = self.rejects.as_mut().filter(|it| !it.written_before.contains(&line))
        else {
            return Ok(());
        };
        rejects.lines.push(line);
        let row = texts.get(line);
        let error = error.to_string();
        let entry =
            serde_json::json!({"file": self.name, "line": line, "error": error, "row": row});
        writeln!(rejects.output, "{entry}").map_err(cannot_write_rejects)
    }
}

fn cannot_write_rejects(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot write the rejected rows: {error}"))
        .caused_by(error)
}
