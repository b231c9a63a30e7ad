//! A batch has two kinds of column: dense ones with a value for each row, and sparse ones for
//! values that most events lack.

/// Nearly every row fills a dense column.
pub(super) type Dense<T> = Vec<T>;

/// Most batches leave a sparse column empty. It ends after its last value, and costs nothing before
/// its first.
#[derive(Clone, Default)]
pub(super) struct Sparse<T>(Vec<T>);

impl<T: Copy + Default + PartialEq> Sparse<T> {
    #[inline]
    pub fn get(&self, row: usize) -> T {
        self.0.get(row).copied().unwrap_or_default()
    }

    /// Sets the value of a row that comes after all others.
    #[inline(always)]
    pub fn push(&mut self, row: usize, value: T) {
        if value == T::default() {
            return;
        }
        if self.0.len() != row {
            self.0.resize(row, T::default());
        }
        self.0.push(value);
    }

    pub fn set(&mut self, row: usize, value: T) {
        match self.0.get_mut(row) {
            Some(old) => *old = value,
            None => self.push(row, value),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A batch applies these operations to all its columns alike.
pub(super) trait Column {
    fn truncate(&mut self, rows: usize);

    /// Keeps only these rows, in this order.
    fn select(&mut self, rows: &[usize]);
}

impl<T: Copy> Column for Dense<T> {
    fn truncate(&mut self, rows: usize) {
        Vec::truncate(self, rows);
    }

    fn select(&mut self, rows: &[usize]) {
        *self = rows.iter().map(|row| self[*row]).collect();
    }
}

impl<T: Copy + Default + PartialEq> Column for Sparse<T> {
    fn truncate(&mut self, rows: usize) {
        self.0.truncate(rows);
    }

    fn select(&mut self, rows: &[usize]) {
        if !self.is_empty() {
            self.0 = rows.iter().map(|row| self.get(*row)).collect();
        }
    }
}
