//! This module reads amounts as bills and ledgers write them: `¥12.50`, `12,50 €`, `(4.10)` and
//! `4.10-`.

/// These currencies are written in letters. Codes that are also common words are left out.
const WORDS: [&str; 30] = [
    "元", "円", "원", "zł", "Kč", "kr", "Ft", "USD", "EUR", "GBP", "JPY", "CNY", "RMB", "CHF",
    "CAD", "AUD", "NZD", "HKD", "SGD", "TWD", "KRW", "INR", "BRL", "MXN", "SEK", "NOK", "DKK",
    "PLN", "CZK", "ZAR",
];
const LONGEST: usize = 80;

pub struct Amount {
    pub currency: Option<String>,
    /// The number has its separators as they were written, and a leading `-` if it is negative.
    pub number: String,
}

impl Amount {
    /// Tells at a glance that a cell is no amount.
    #[inline]
    pub fn is_ruled_out(text: &str) -> bool {
        let is_digit = |byte: Option<&u8>| byte.is_none_or(u8::is_ascii_digit);
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        is_digit(unsigned.first()) && is_digit(unsigned.last())
    }

    /// Reads a number that has more than a minus sign around it.
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = text.trim();
        if Self::is_ruled_out(rest) || rest.len() > LONGEST {
            return None;
        } else if rest.contains(|character| matches!(character, '０'..='９')) {
            return Self::of_full_width(rest);
        }
        let mut currency = None;
        let mut sign = None;
        loop {
            let (found_currency, found_sign) = match currency {
                None => (without_currency(rest), without_sign(rest)),
                Some(_) => (None, without_sign(rest)),
            };
            if let Some((found, inner)) = found_currency {
                currency = Some(found.replace('￥', "¥"));
                rest = inner.trim();
            } else if rest == "-" && currency.is_some() {
                // A spreadsheet's accounting format writes zero so.
                rest = "0";
            } else if let Some((found, inner)) = found_sign.filter(|_| sign.is_none()) {
                sign = Some(found);
                rest = inner.trim();
            } else {
                break;
            }
        }
        let is_digit = |character: char| character.is_ascii_digit();
        let has_cents = rest.rsplit_once(['.', ',']).is_some_and(|(_, cents)| cents.len() <= 3);
        let is_amount = match sign {
            _ if currency.is_some() => true,
            Some(Sign::Minus) => true,
            Some(Sign::Plus | Sign::TrailingMinus) => has_cents,
            None => false,
        };
        let minus = if matches!(sign, None | Some(Sign::Plus)) { "" } else { "-" };
        (is_amount && !is_code(rest) && rest.starts_with(is_digit) && rest.ends_with(is_digit))
            .then(|| Self { currency, number: format!("{minus}{rest}") })
    }

    /// Chinese and Japanese keyboards also type the characters of ASCII at full width.
    fn of_full_width(text: &str) -> Option<Self> {
        let narrow = |character: char| match character {
            '！'..='～' => char::from((character as u32 - '！' as u32) as u8 + b'!'),
            other => other,
        };
        let number: String = text.chars().map(narrow).collect();
        if !Self::is_ruled_out(&number) {
            return Self::parse(&number);
        }
        (!is_code(&number)).then_some(Self { currency: None, number })
    }

    /// Says whether the currency is one whose users write `1,200` only for twelve hundred.
    pub fn groups_with_commas(&self) -> bool {
        self.currency
            .as_deref()
            .is_some_and(|sign| ["$", "US$", "£", "¥", "₹", "元"].contains(&sign))
    }
}

fn is_code(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// A phone number starts with a plus and a code may end with a dash, so those two need decimals.
#[derive(Clone, Copy)]
enum Sign {
    Minus,
    Plus,
    TrailingMinus,
}

fn without_sign(text: &str) -> Option<(Sign, &str)> {
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let negative = bracketed.or(text.strip_prefix(['-', '−']));
    negative
        .map(|rest| (Sign::Minus, rest))
        .or(text.strip_prefix('+').map(|rest| (Sign::Plus, rest)))
        .or(text.strip_suffix('-').map(|rest| (Sign::TrailingMinus, rest)))
}

/// Returns the currency at the start or the end of the text, and the rest.
fn without_currency(text: &str) -> Option<(&str, &str)> {
    let is_symbol = |character: char| matches!(character, '$' | '¢'..='¥' | '฿' | '₠'..='\u{20c0}' | '＄' | '￡' | '￥' | '￦');
    // A country may come first, as in `HK$`.
    let country = text.bytes().take(3).take_while(u8::is_ascii_uppercase).count();
    let leading = text[country..].strip_prefix(is_symbol);
    let leading = leading.or_else(|| WORDS.iter().find_map(|word| text.strip_prefix(word)));
    if let Some(rest) = leading {
        return Some(text.split_at(text.len() - rest.len()));
    }
    let trailing = text.strip_suffix(is_symbol);
    let rest = trailing.or_else(|| WORDS.iter().find_map(|word| text.strip_suffix(word)))?;
    Some((&text[rest.len()..], rest))
}
