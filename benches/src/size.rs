//! Sizes as people write them: `8`, `4K`, `64 MiB`, `1..1M`.

const UNITS: [(&str, usize); 4] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];

/// The host counts elements in a C `int`, and they may be bytes.
const LARGEST: usize = 1 << 30;

/// One size, or the doublings from one up to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(pub Vec<usize>);

pub fn parse(text: &str) -> Result<Sizes, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last) = (parse_one(first)?, parse_one(last)?);
    if first > last {
        return Err("the smaller size comes first".into());
    }
    Ok(doublings(first, last))
}

pub fn doublings(first: usize, last: usize) -> Sizes {
    let sizes = std::iter::successors(Some(first), |size| Some(size * 2));
    Sizes(sizes.take_while(|&size| size <= last).collect())
}

fn parse_one(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_uppercase();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim_start() {
        "" | "B" => Some(1),
        "K" | "KB" | "KIB" => Some(1 << 10),
        "M" | "MB" | "MIB" => Some(1 << 20),
        "G" | "GB" | "GIB" => Some(1 << 30),
        _ => None,
    };
    (digits.parse::<usize>().ok().zip(scale))
        .and_then(|(number, scale)| number.checked_mul(scale))
        .filter(|bytes| (1..=LARGEST).contains(bytes))
        .ok_or_else(|| {
            "a size is a whole number of bytes from 1 to 1G, such as 8, 4K or 64M".into()
        })
}

/// The size in the largest unit that divides it.
pub fn show(bytes: usize) -> String {
    let (name, unit) =
        UNITS.into_iter().find(|(_, unit)| bytes.is_multiple_of(*unit)).unwrap_or(UNITS[3]);
    format!("{} {name}", bytes / unit)
}
