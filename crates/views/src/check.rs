//! The stored state of views is checked in two ways: by its checksums, and by comparing it with a
//! rebuild from the log.

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};
use reprise_store::{Moment, Snapshot};
use xxhash_rust::xxh3::xxh3_128;

use crate::fingerprint;
use crate::listing::Listing;
use crate::plan::Plan;
use crate::results::{FAILURES, LATE, Results};
use crate::rows::Rows;
use crate::views::Views;

/// A fault in a view's stored state.
pub struct Damage {
    pub error: Error,
    fingerprint: String,
}

impl Views {
    /// Verifies the checksums of the state snapshots. It skips those that no view uses, since they
    /// may come from another release and are never read.
    pub fn verify(&self, snapshot: &Snapshot) -> Result<Vec<Damage>> {
        let used = self.used_fingerprints(snapshot);
        // The main line may have dropped a run that a branch's snapshot lists, which is no damage.
        let is_checked = |it: &str| used.contains(it) && fingerprint::branch(it).is_none();
        let found = self.snapshots.verify(is_checked)?;
        Ok(found.into_iter().map(|(fingerprint, error)| Damage { error, fingerprint }).collect())
    }

    /// Compares each view of each line with one that is rebuilt from the log.
    pub fn compare(&self, snapshot: &Snapshot) -> Result<Vec<Damage>> {
        let mut damage = self.compare_line(snapshot)?;
        for branch in snapshot.branches() {
            damage.extend(self.compare_line(&branch)?);
        }
        Ok(damage)
    }

    fn compare_line(&self, snapshot: &Snapshot) -> Result<Vec<Damage>> {
        let present = snapshot.present();
        let mut damage = Vec::new();
        for view in snapshot.catalog().views() {
            // A view that has lost a field to an erasure has no state, and `status` reports it.
            let Ok(plan) = self.plan(snapshot, &view.name, present.version) else { continue };
            let kept = self.results_at(snapshot, &plan, present)?;
            let rebuilt = self.rebuild(snapshot, &plan, present.version, present)?;
            if digest(&plan, &kept, present)? != digest(&plan, &rebuilt, present)? {
                let error = Error::new(
                    ErrorKind::Corrupt,
                    format!("the view {} differs from its rebuild", quote(&view.name)),
                );
                damage.push(Damage { error, fingerprint: plan.fingerprint.clone() });
            }
        }
        Ok(damage)
    }

    pub fn discard_damaged(&self, damage: &[Damage]) -> Result<()> {
        self.discard(|fingerprint| damage.iter().any(|damage| damage.fingerprint == fingerprint))
    }
}

/// Hashes the late events and the rows, whatever their order, and says whether the view has failed.
fn digest(plan: &Plan, results: &Results, moment: Moment) -> Result<(u128, bool)> {
    let mut digest = 0;
    for rows in Rows::whole(plan, results) {
        let rows = rows?;
        let encoded = plan.row_codec.encode(&rows.columns)?;
        digest =
            (0..rows.len()).map(|row| xxh3_128(encoded.get(row))).fold(digest, u128::wrapping_add);
    }
    for keys in Listing::new(&results.current, LATE, 0..moment.position.0 + 1) {
        digest = keys?.iter().map(|key| xxh3_128(key)).fold(digest, u128::wrapping_add);
    }
    let has_failed = Listing::all(&results.current, FAILURES).next().transpose()?.is_some();
    Ok((digest, has_failed))
}
