//! The changes to a view that reach the views which read it: renaming, and dropping with `CASCADE`.
//!
//! As in PostgreSQL, a reader goes on reading the same view after that has been renamed. A view is
//! stored as its text, so the commit that renames it also puts the new name into its readers.

use std::sync::Arc;

use reprise_model::definition::View;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Version};
use reprise_query::{IfExists, references, with_view_renamed};
use reprise_store::Writer;

use crate::Engine;
use crate::views::is_wanted;

/// It holds a name, and the view that it will have, if any.
type Change = (String, Option<Arc<View>>);

impl Engine {
    pub(crate) fn rename_view(
        &self,
        name: &str,
        is_plain: Option<bool>,
        new_name: &str,
    ) -> Result<Version> {
        self.write(|writer| {
            let snapshot = writer.snapshot();
            let catalog = snapshot.catalog();
            let old = catalog.any_view(name).ok_or_else(|| {
                reprise_views::no_such_view(&snapshot, name).at("only a view can be renamed")
            })?;
            if is_plain.is_some_and(|is_plain| is_plain != old.is_plain) {
                let advice = format!("{} is renamed with ALTER {}", quote(name), old.kind());
                return Err(Error::invalid(advice));
            } else if catalog.any_view(new_name).is_some() {
                return Err(Error::invalid(format!("the view {} exists", quote(new_name))));
            }
            let renamed = View { name: new_name.to_owned(), ..(*old).clone() };
            is_wanted(&snapshot, &renamed, IfExists::Fail)?;
            let mut changes =
                vec![(old.name.clone(), None), (new_name.to_owned(), Some(Arc::new(renamed)))];
            for reader in catalog.all_views().filter(|view| view.name != old.name) {
                let query = with_view_renamed(&reader.query, &old.name, new_name)?;
                if query != reader.query {
                    let rewritten = View { query, ..(*reader).clone() };
                    changes.push((reader.name.clone(), Some(Arc::new(rewritten))));
                }
            }
            let source = format!("ALTER {} {} RENAME TO {new_name}", old.kind(), old.name);
            self.commit_views(writer, &source, changes)
        })
    }

    /// Returns the version, and the names of the readers.
    pub(crate) fn drop_with_readers(
        &self,
        writer: &mut Writer<'_>,
        view: &View,
    ) -> Result<(Version, Vec<String>)> {
        let mut others = Vec::new();
        for other in writer.catalog().all_views().filter(|other| other.name != view.name) {
            others.push((other.name.clone(), references(&other.query)?));
        }
        let mut dropped = vec![view.name.clone()];
        let mut next = 0;
        while let Some(name) = dropped.get(next).cloned() {
            let readers = others.extract_if(.., |it| it.1.iter().any(|to| to.is_to_view(&name)));
            dropped.extend(readers.map(|(reader, _)| reader));
            next += 1;
        }
        let changes = dropped.iter().map(|name| (name.clone(), None)).collect();
        let source = format!("DROP {} {} CASCADE", view.kind(), view.name);
        let version = self.commit_views(writer, &source, changes)?;
        Ok((version, dropped.split_off(1)))
    }

    /// Commits the changes as one, unless they would break a view.
    fn commit_views(
        &self,
        writer: &mut Writer<'_>,
        source: &str,
        changes: Vec<Change>,
    ) -> Result<Version> {
        let before = writer.snapshot();
        let mut after = before.clone();
        for (name, view) in &changes {
            after = after.supposing_view(name, view.clone(), before.catalog().version);
        }
        self.check_views(&before, &after, after.catalog().all_views().collect())?;
        writer.change_views(source, changes)
    }
}
