//! Tells personal values by their names and by their shapes, and makes stand-ins of the same form.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use reprise_model::value::Number;

use crate::message::Step;
use crate::rewrite::{hash_with_key, like_uuid, words};

/// A field whose name ends with one of these words has personal values.
const PERSONAL: &str = "email emails mail phone phones telephone tel mobile cell fax msisdn card \
    creditcard pan last4 iban ssn passport nino surname firstname lastname fullname nickname \
    cardholder holder recipient city address street zip zipcode postcode birthday birthdate birth dob ip forwarded \
    latitude longitude lat lng lon emailaddress phonenumber cardnumber \
    姓名 手机 手机号 电话 邮箱 地址 身份证 身份证号 卡号";
/// A field whose name ends with one of these pairs of words has personal values too.
const PAIRS: [&str; 12] = [
    "account number",
    "routing number",
    "tax id",
    "national id",
    "postal code",
    "zip code",
    "post code",
    "birth date",
    "forwarded for",
    "address line",
    "social security",
    "license number",
];
/// These parts of an address or a card are personal too.
const PARTS: [&str; 6] = ["number", "line", "city", "text", "value", "formatted"];
/// The name of one of these is no person's. A login name is an id, unless it has a personal shape.
const THINGS: &str = "product item line plan category file event field tag role type brand host \
    user login column table operation method service";
const EMAIL: &str = r"[\w.+'-]+(?:@|%40)[\w-]+(?:\.[\w-]+)*\.\p{Alphabetic}{2,}";
const SHORTEST_WORD: usize = 5;

static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        EMAIL,
        r"(?<card>(?-u:\b)[2-6][0-9]{3}(?:[ -]?[0-9]){9,15}(?-u:\b))",
        r"(?<iban>(?-u:\b)[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?-u:\b))",
        // These are telephone numbers as they are written abroad, in America, in China and in Europe.
        r"\+[0-9](?:[ .-]?\(?[0-9]\)?){7,14}(?-u:\b)",
        r"(?:\([0-9]{3}\) ?|(?-u:\b)[0-9]{3}[ .-])[0-9]{3}[ .-][0-9]{4}(?-u:\b)",
        r"(?-u:\b)1[3-9][0-9]{9}(?-u:\b)",
        r"(?-u:\b)0[1-9][0-9]{1,3}[ /][0-9]{3,4} ?[0-9]{3,5}(?-u:\b)",
        // This is an American social security number.
        r"(?-u:\b)[0-9]{3}-[0-9]{2}-[0-9]{4}(?-u:\b)",
    ];
    Regex::new(&shapes.join("|")).expect("the pattern is valid")
});
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\p{Alphabetic}+|[0-9]+").expect("the pattern is valid"));

fn has_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

/// Returns the words of the last two names on a path, without digits such as that of `line1`.
fn last_words(path: &[Step]) -> Vec<String> {
    let names: Vec<&str> = path.iter().filter_map(Step::name).collect();
    let all = names[names.len().saturating_sub(2)..].iter().flat_map(|name| words(name));
    let plain = all.map(|word| match word.as_str() {
        "last4" => word,
        _ => word.trim_end_matches(|it: char| it.is_ascii_digit()).to_owned(),
    });
    plain.filter(|word| !word.is_empty()).collect()
}

pub fn is_a_persons_name(path: &[Step], value: &str) -> bool {
    // What is called only `name` may be anything, so `standard` and `dark_mode` are no people.
    let is_like_one = !value.contains(|it: char| it == '_' || it.is_ascii_digit())
        && (value.contains(' ') || !value.starts_with(char::is_lowercase));
    match &last_words(path)[..] {
        [.., part, name]
            if name == "name" && has_word("first last middle full given family maiden", part) =>
        {
            true
        }
        [.., thing, name] if name == "name" => {
            is_like_one
                && (!has_word(THINGS, thing.trim_end_matches('s')) || is_member_of_user(path))
        }
        [name] if name == "name" => is_like_one,
        [.., name] => {
            has_word("surname firstname lastname fullname cardholder holder recipient 姓名", name)
        }
        [] => false,
    }
}

/// `user.name` is a person's, and `user_name` a login's.
fn is_member_of_user(path: &[Step]) -> bool {
    let mut names = path.iter().rev().filter_map(Step::name);
    names.next().is_some_and(|name| name.eq_ignore_ascii_case("name"))
        && names.next().is_some_and(|name| name.to_lowercase().starts_with("user"))
}

/// Says whether the name of a field shows that its value is personal.
pub fn is_by_name(path: &[Step], value: &str) -> bool {
    // A part of a URL's path, and a small number, are ids.
    let is_id = matches!(path, [Step::Segment(_)])
        || value.parse::<u16>().is_ok_and(|it| it < 1000 && value.len() < 4);
    if is_id || ["", "true", "false"].contains(&value) {
        return false;
    }
    let is_personal = |word: &String| has_word(PERSONAL, word);
    is_a_persons_name(path, value)
        || match &last_words(path)[..] {
            [.., last] if is_personal(last) => true,
            [.., whole, last] => {
                PAIRS.contains(&format!("{whole} {last}").as_str())
                    || (is_personal(whole) && (PARTS.contains(&last.as_str()) || last == "no"))
            }
            _ => false,
        }
}

/// Finds the parts of a text that look like personal values.
pub fn by_shape(text: &str) -> impl Iterator<Item = &str> {
    SHAPES.captures_iter(text).filter_map(|found| {
        let whole = found.get(0)?.as_str().trim_start_matches(['\'', '.', '-']);
        match (found.name("card"), found.name("iban")) {
            // A card's number may be followed by other digits, such as those of its expiry.
            (Some(_), _) => (0..=whole.len()).rev().map(|end| &whole[..end]).find(|start| {
                !whole[start.len()..].starts_with(|it: char| it.is_ascii_digit())
                    && start.ends_with(|it: char| it.is_ascii_digit())
                    && is_card(&digits(start))
            }),
            (_, Some(_)) => is_iban(whole).then_some(whole),
            // This is the name of a picture for sharp screens, such as `logo@2x.png`.
            _ if whole.contains("@2x.") || whole.contains("@3x.") => None,
            _ => Some(whole),
        }
    })
}

pub fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

/// Says whether there are enough digits for a card, and they pass Luhn's check.
fn is_card(digits: &str) -> bool {
    let each = digits.bytes().rev().map(|digit| u32::from(digit - b'0')).zip([1, 2].iter().cycle());
    let sum: u32 = each.map(|(digit, weight)| digit * weight / 10 + digit * weight % 10).sum();
    digits.len() >= 13 && sum.is_multiple_of(10)
}

fn is_iban(text: &str) -> bool {
    let Some((start, account)) = text.split_at_checked(4) else { return false };
    let values = account.chars().chain(start.chars()).filter_map(|it| it.to_digit(36));
    values.fold(0, |rest, value| (rest * if value < 10 { 10 } else { 100 } + value) % 97) == 1
}

/// Makes a stand-in for an IBAN. It keeps the country and the letters of the bank, and has a valid
/// checksum.
fn other_iban(key: &[u8; 32], value: &str) -> Option<String> {
    let is_one = SHAPES
        .captures(value)
        .and_then(|it| it.name("iban"))
        .is_some_and(|it| it.len() == value.len());
    let account = number(key, value.get(4..).filter(|_| is_one)?);
    (2..99).map(|check| format!("{}{check:02}{account}", &value[..2])).find(|it| is_iban(it))
}

/// Makes a stand-in with the form of the value, so that a target's checks let it pass. Other
/// spellings of one value, in letter case or in what stands between digits, get the same spellings
/// of one stand-in.
pub fn stand_in(key: &[u8; 32], value: &str) -> String {
    static WHOLE_EMAIL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("^{EMAIL}$")).expect("the pattern is valid"));
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^[0-9]{4}-[0-9]{2}-[0-9]{2}").expect("the pattern is valid"));
    let bits = hash_with_key(key, &value.to_lowercase().replace("%40", "@"));
    if WHOLE_EMAIL.is_match(value) {
        let name = letters(bits, 10, value.contains(char::is_uppercase));
        format!("{name}{}example.com", if value.contains('@') { "@" } else { "%40" })
    } else if DATE.is_match(value) {
        format!(
            "19{}-{:02}-{:02}{}",
            40 + bits % 60,
            1 + (bits >> 8) % 12,
            1 + (bits >> 16) % 28,
            &value[10..]
        )
    } else if value.parse::<IpAddr>().is_ok() {
        // This range is set aside for tests.
        format!("198.18.{}.{}", bits as u8, (bits >> 8) as u8)
    } else if let Some(uuid) = like_uuid(value, || bits) {
        uuid
    } else if let Some(iban) = other_iban(key, value) {
        iban
    } else if value.contains(char::is_alphabetic) {
        let word = |found: &Captures<'_>| match found[0].starts_with(|it: char| it.is_ascii_digit())
        {
            true => number(key, &found[0]),
            false => {
                // A code, such as a postcode, keeps its length. A short name would be equal to other words.
                let shortest =
                    if value.contains(|it: char| it.is_ascii_digit()) { 1 } else { SHORTEST_WORD };
                let length = found[0].chars().count().clamp(shortest, 20);
                let is_capital = found[0].starts_with(char::is_uppercase);
                let new = letters(hash_with_key(key, &found[0].to_lowercase()), length, is_capital);
                if is_capital && !found[0].contains(char::is_lowercase) {
                    new.to_uppercase()
                } else {
                    new
                }
            }
        };
        WORD.replace_all(value, word).into_owned()
    } else if Number::parse(value).is_some() && value.contains('.') {
        // Only a whole number can take a number's place in JSON.
        (10 + bits % 80).to_string()
    } else {
        number(key, value)
    }
}

fn letters(bits: u128, length: usize, is_capital: bool) -> String {
    let each = std::iter::successors(Some(bits), |bits| Some(bits / 26)).take(length);
    let mut word: String = each.map(|bits| char::from(b'a' + (bits % 26) as u8)).collect();
    if is_capital {
        word[..1].make_ascii_uppercase();
    }
    word
}

/// Makes a stand-in for a number. The first digit stays, and so does the second of a long number,
/// since they tell a country or a card's brand.
fn number(key: &[u8; 32], value: &str) -> String {
    let old = digits(value);
    let kept = &old[..if old.len() > 9 { 2 } else { usize::from(old.len() > 2) }];
    let draw = |round: u32| {
        let random = format!("{:039}", hash_with_key(key, &format!("{round} {old}")));
        kept.chars().chain(random.chars().rev().cycle()).take(old.len()).collect::<String>()
    };
    let is_fitting = |new: &String| {
        *new != old && is_card(new) == is_card(&old) && new.starts_with('0') == old.starts_with('0')
    };
    let new = (0..1000).map(draw).find(is_fitting).unwrap_or_else(|| "1".repeat(old.len()));
    let mut new = new.chars();
    value
        .chars()
        .map(|it| if it.is_ascii_digit() { new.next().unwrap_or('0') } else { it })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_found_in_text_and_times_and_amounts_are_not() {
        let personal = [
            "ada.l+shop@mail.example",
            "4111 1111 1111 1111",
            "5555555555554444",
            "+49 30 1234567",
            "+14155550123",
            "(415) 555-0123",
            "415-555-0123",
            "13812345678",
            "030 1234567",
            "078-05-1120",
            "DE89 3704 0044 0532 0130 00",
        ];
        for value in personal {
            assert_eq!(by_shape(&format!("see '{value}' today")).collect::<Vec<_>>(), [value]);
            let new = stand_in(&[7; 32], value);
            assert!(new != value && by_shape(&new).eq([&*new]), "{new}");
        }
        assert!(by_shape("4111 1111 1111 1111 12 27").eq(["4111 1111 1111 1111"]));
        let harmless =
            "2024-03-15T10:00:00+01:00 1710496800000 1710496800 4111111111111112 12345.67 v1.2@3";
        assert_eq!(by_shape(harmless).next(), None);
    }

    #[test]
    fn names_tell_people_from_things() {
        let is = |name: &str| {
            let path: Vec<Step> = name.split('.').map(|it| Step::Name(it.to_owned())).collect();
            is_by_name(&path, "some value")
        };
        let personal = "name user.name billingEmail phone_number card.number address.line1 first_name date_of_birth X-Forwarded-For";
        assert_eq!(personal.split(' ').find(|name| !is(name)), None);
        let harmless = "items.name product_name user_name username email_type card.brand order_number address.country";
        assert_eq!(harmless.split(' ').find(|name| is(name)), None);
    }
}
