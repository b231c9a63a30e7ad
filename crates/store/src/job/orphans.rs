//! Finds the files that nothing needs: not the catalog, nor a reader, nor a running job.

use std::collections::HashSet;

use reprise_model::Result;

use crate::archive::stubs::STUBS_FOLDER;
use crate::archive::system::{ATTEMPTS_FOLDER, VERSIONS_FOLDER};
use crate::folder::Folder;
use crate::{Store, index, lake, staging};

impl Folder {
    /// Lists the folders that hold data or Iceberg's files.
    pub(crate) fn archive_folders(&self) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        for name in self.list("archive")? {
            let path = format!("archive/{name}");
            if name.starts_with("table-") {
                for inner in ["data"].iter().chain(&lake::FOLDERS).map(|it| format!("{path}/{it}"))
                {
                    if self.has_folder(&inner)? {
                        folders.push(inner);
                    }
                }
            } else if [VERSIONS_FOLDER, ATTEMPTS_FOLDER, STUBS_FOLDER, staging::BRANCHES_FOLDER]
                .contains(&path.as_str())
            {
                folders.push(path);
            }
        }
        Ok(folders)
    }

    fn has_folder(&self, path: &str) -> Result<bool> {
        let (above, name) = path.rsplit_once('/').unwrap_or(("", path));
        Ok(self.list(above)?.iter().any(|other| other == name))
    }

    pub(crate) fn paths_in(&self, folders: &[String]) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for folder in folders {
            paths.extend(self.list(folder)?.into_iter().map(|name| format!("{folder}/{name}")));
        }
        Ok(paths)
    }
}

impl Store {
    /// Lists the orphans of the archive. `of_iceberg` are the files that the Iceberg tables need.
    /// Returns `None` while a reader from before the last erasure is at work, as its files are not
    /// known.
    pub(super) fn orphans(&self, of_iceberg: &HashSet<String>) -> Result<Option<Vec<String>>> {
        let mut paths = self.folder.paths_in(&self.folder.archive_folders()?)?;
        paths.retain(|path| !of_iceberg.contains(path));
        self.unneeded(paths, true)
    }

    /// Removes merged runs, and what dead jobs have left beside the archive. No reader waits for a
    /// run, as it can do without.
    pub(super) fn remove_unneeded_caches(&self) -> Result<()> {
        let folder = self.cache_folder();
        let paths = folder.paths_in(&[index::FOLDER, staging::FOLDER].map(str::to_owned))?;
        self.unneeded(paths, false)?.iter().flatten().try_for_each(|path| folder.discard(path))
    }

    /// Keeps the paths that nothing needs. They were listed before this call. So each belongs to a
    /// job that is still running, or that has committed or died by the time that the writer looks.
    fn unneeded(
        &self,
        mut paths: Vec<String>,
        serves_readers: bool,
    ) -> Result<Option<Vec<String>>> {
        let (running, catalog) = self
            .on_line(None)
            .write(|it| Ok((staging::running(&self.folder)?, it.catalog().clone())))?;
        let runs = catalog.branches.values().chain([&catalog]).flat_map(|line| line.runs.iter());
        let mut needed: HashSet<&str> = runs.map(|run| run.path.as_str()).collect();
        if serves_readers {
            let pinned = self.oldest_pinned(self.current_checkpoint()?)?;
            if pinned < catalog.first_clean {
                return Ok(None);
            }
            needed.extend(catalog.files().map(|(_, file)| file.path.as_str()));
            let retired = catalog.retired.iter().filter(|(until, _)| *until > pinned);
            needed.extend(retired.map(|(_, path)| path.as_str()));
        }
        paths.retain(|path| {
            !needed.contains(path.as_str()) && !running.iter().any(|id| path.contains(id))
        });
        Ok(Some(paths))
    }
}
