//! The page size of the methods that return lists.

use zeroshot_protocol::error::Error;

use super::errors::invalid;

const DEFAULT_PAGE_SIZE: u32 = 50;

pub fn page_size(requested: Option<u32>, max: u32) -> Result<u32, Error> {
    let size = requested.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=max).contains(&size) {
        return Err(invalid(format!(
            "`limit` must be from 1 to {max}, but is {size}"
        )));
    }
    Ok(size)
}
