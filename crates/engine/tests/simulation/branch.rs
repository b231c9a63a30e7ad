//! The steps on a branch.

use reprise_engine::Engine;
use reprise_model::{OnConflict, Result};

use crate::model::Sent;
use crate::world::{Commit, World, append_all, file_of, positions};

pub const BRANCH: &str = "trial";

#[derive(Clone, Debug)]
pub enum OnBranch {
    Append(Commit),
    ImportFile(Vec<Sent>),
    Void(Sent),
    ReadView,
    Drop,
}

impl World {
    /// Where there is no branch, the step makes one instead, so many known versions back.
    pub fn on_branch(&mut self, engine: &Engine, back: usize, step: &OnBranch) -> Result<()> {
        let mut after = self.model.clone();
        let Some(model) = &mut after.branch else { return self.create_branch(engine, back) };
        let branch = engine.on_branch(BRANCH)?;
        // The model does not say which erased ids stay taken on a branch.
        let untouched = |events: &[Sent]| {
            let untouched = events.iter().filter(|sent| !self.model.erased_ids.contains(&sent.id));
            untouched.cloned().collect::<Vec<_>>()
        };
        match step {
            OnBranch::Append((events, on_conflict)) if !untouched(events).is_empty() => {
                let commit = (untouched(events), *on_conflict);
                let expected = model.commit(&commit.0, *on_conflict);
                self.in_doubt.push(after);
                assert_eq!(positions(append_all(branch.store(), &[commit])?.remove(0))?, expected);
            }
            OnBranch::ImportFile(rows) if !untouched(rows).is_empty() => {
                let rows = untouched(rows);
                model.commit(&rows, OnConflict::Correct);
                self.in_doubt.push(after);
                let (file, options) = file_of(&rows);
                branch.import("file", file, &options)?;
            }
            OnBranch::Void(Sent { entity_type, id, .. }) if model.void(entity_type, id) => {
                self.in_doubt.push(after);
                branch.void(entity_type, id)?;
            }
            OnBranch::Drop => {
                after.branch = None;
                self.in_doubt.push(after);
                engine.query(&format!("DROP BRANCH {BRANCH}"))?;
            }
            OnBranch::ReadView => return self.read_branch(&branch),
            _ => return Ok(()),
        }
        self.acknowledge();
        Ok(())
    }

    fn create_branch(&mut self, engine: &Engine, back: usize) -> Result<()> {
        let Some((version, last)) = self.versions.iter().rev().take(back + 1).next_back() else {
            return Ok(());
        };
        self.in_doubt.push(self.model.with_branch(*last));
        engine.query(&format!("CREATE BRANCH {BRANCH} AS OF {version}"))?;
        self.acknowledge();
        Ok(())
    }

    fn read_branch(&self, branch: &Engine) -> Result<()> {
        let snapshot = branch.store().snapshot()?;
        match (&self.model.branch, snapshot.catalog().view("totals"), snapshot.table("orders")) {
            (Some(model), Some(_), Ok(_)) => self.readers.read_view(branch, model),
            _ => Ok(()),
        }
    }
}
