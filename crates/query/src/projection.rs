//! A scan's projection lists the columns that a query reads, by their places. `None` stands for all.

/// Returns the items that a table scan's projection keeps.
pub fn project<T: Clone>(items: &[T], projection: Option<&Vec<usize>>) -> Vec<T> {
    projection.map_or_else(
        || items.to_vec(),
        |kept| kept.iter().map(|index| items[*index].clone()).collect(),
    )
}
