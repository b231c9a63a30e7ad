//! Standard output, a file, another store and a topic all take many events at a time, in order.
//! This module delivers a batch to one of them, and makes a row for each event.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use reprise_model::message::{Blob, Message};
use reprise_model::{Error, ErrorKind, Event, Result, StoredEvent, Zone, is_fault_of_events};

use super::headers;
use super::item::{Item, Load};
use super::topic::Topic;
use crate::destination::BodyForm;
use crate::rewrite::Ids;
use crate::runs::{Journal, Outcome, Row, Subject, trim_to_last_line};

/// This function stores all of the events or none.
pub type Appender = Box<dyn Fn(Vec<Event>) -> Result<()> + Send>;

pub enum Sink<'a> {
    Text(RefCell<Box<dyn Write + Send + 'a>>),
    Store(Appender),
    Topic(Topic),
}

impl Sink<'_> {
    pub fn file(path: &Path, is_resumed: bool) -> Result<Self> {
        let has_lines = path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
        if has_lines && !is_resumed {
            return Err(Error::invalid(format!(
                "{} exists. Remove it, or choose another name",
                path.display()
            )));
        } else if path.is_dir() {
            return Err(Error::invalid(format!(
                "{0} is a folder. For a store there, write store:{0}",
                path.display()
            )));
        }
        let failed = |error| cannot_write(error).at(path.display());
        let file =
            File::options().create(true).append(true).read(has_lines).open(path).map_err(failed)?;
        if has_lines {
            trim_to_last_line(&file).map_err(failed)?;
        }
        Ok(Self::Text(RefCell::new(Box::new(file))))
    }
}

pub fn cannot_write(error: io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::BrokenPipe {
        ErrorKind::Cancelled
    } else {
        ErrorKind::Unavailable
    };
    Error::new(kind, format!("cannot write the events: {error}"))
}

pub struct BatchTarget<'a> {
    pub sink: Sink<'a>,
    pub form: BodyForm,
    pub zone: Zone,
    pub ids: Arc<Ids>,
    pub journal: Arc<Journal>,
    pub run: String,
    pub has_many_types: bool,
}

impl BatchTarget<'_> {
    /// Delivers items up to the first that fails, and leaves the rest, since that one's entity may
    /// have more among them.
    pub async fn deliver(&self, items: &mut VecDeque<Item>) -> Result<Vec<Row>> {
        if let Some(delay) = items.front().map(|item| item.delay).filter(|delay| !delay.is_zero()) {
            tokio::time::sleep(delay).await;
        }
        let count = items.iter().skip(1).take_while(|item| item.delay.is_zero()).count() + 1;
        let outcomes = match &self.sink {
            Sink::Text(output) => {
                self.write(items.iter_mut().take(count), &mut **output.borrow_mut())?
            }
            Sink::Store(append) => self.store(items.iter().take(count), append)?,
            Sink::Topic(topic) => {
                let loads = items
                    .iter_mut()
                    .take(count)
                    .map(|item| std::mem::replace(&mut item.load, Load::Skipped));
                let outcomes = through_first_failure(
                    loads.map(|load| topic.send(&self.message(self.event(load)?)?)),
                );
                topic.flush().and(unless_fatal(outcomes))?
            }
        };
        let send_time = Some(self.journal.micros(Instant::now()));
        let row = |(item, outcome): (Item, Result<()>)| Row {
            attempts: 1,
            planned_time: item.planned_time,
            send_time,
            ..row(item.subject, outcome.err())
        };
        Ok(items.drain(..outcomes.len()).zip(outcomes).map(row).collect())
    }

    fn event(&self, load: Load) -> Result<StoredEvent> {
        let Load::Event(parsed) = load else { return Err(Error::bug("an item is no event")) };
        let mut parsed = parsed?;
        self.ids.apply(&mut parsed).map(|()| parsed.stored)
    }

    /// Builds the message for a topic. Its key is the id of the event's entity.
    fn message(&self, mut stored: StoredEvent) -> Result<Message> {
        let event = &mut stored.event;
        let id = headers::key(event, self.has_many_types);
        let key = event.entity_id.as_str().into();
        let time = self.zone.format(event.business_time);
        let is_payload = matches!(self.form, BodyForm::Payload);
        let tags = if is_payload { std::mem::take(&mut event.tags) } else { Default::default() };
        let mut message = Message::as_it_came(self.form.bytes(stored, &self.zone)?.0, &tags);
        message.key = Some(key);
        message.headers.entry(headers::KEY.to_owned()).or_insert(Blob(id.into()));
        message.headers.insert(headers::RUN.to_owned(), self.run.as_str().into());
        message.headers.insert(headers::TIME.to_owned(), Blob(time.into()));
        Ok(message)
    }

    fn write<'a>(
        &self,
        items: impl Iterator<Item = &'a mut Item>,
        output: &mut dyn Write,
    ) -> Result<Vec<Result<()>>> {
        let mut text = String::new();
        let mut add = |item: &mut Item| {
            let stored = self.event(std::mem::replace(&mut item.load, Load::Skipped))?;
            text.push_str(&self.form.line(&stored, &self.zone)?);
            text.push('\n');
            Ok(())
        };
        let outcomes = through_first_failure(items.map(&mut add));
        output.write_all(text.as_bytes()).and_then(|()| output.flush()).map_err(cannot_write)?;
        Ok(outcomes)
    }

    fn store<'a>(
        &self,
        items: impl Iterator<Item = &'a Item> + Clone,
        append: &Appender,
    ) -> Result<Vec<Result<()>>> {
        let event = |item: &Item| self.event(item.load.clone()).map(|stored| stored.event);
        let outcomes = match items.clone().map(event).collect::<Result<_>>().and_then(append) {
            Ok(()) => items.map(|_| Ok(())).collect(),
            Err(_) => through_first_failure(items.map(|item| append(vec![event(item)?]))),
        };
        unless_fatal(outcomes)
    }
}

/// A failure that is not its event's own ends the run.
fn unless_fatal(outcomes: Vec<Result<()>>) -> Result<Vec<Result<()>>> {
    match outcomes.last() {
        Some(Err(error)) if !is_fault_of_events(error) => Err(error.clone()),
        _ => Ok(outcomes),
    }
}

fn through_first_failure(mut outcomes: impl Iterator<Item = Result<()>>) -> Vec<Result<()>> {
    let mut taken = Vec::new();
    while taken.last().is_none_or(Result::is_ok)
        && let Some(outcome) = outcomes.next()
    {
        taken.push(outcome);
    }
    taken
}

fn row(subject: Subject, error: Option<Error>) -> Row {
    let outcome = if error.is_some() { Outcome::Failed } else { Outcome::Delivered };
    Row { error: error.map(|error| error.to_string()), ..subject.into_row(outcome) }
}
