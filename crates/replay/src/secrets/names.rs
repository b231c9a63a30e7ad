//! Most credentials are found by the name of their field, parameter or header. Names are compared
//! without letter case and separators, so `X-Api-Key` ends with `apikey`.

/// A name with one of these endings is a credential's, as `new_password` and `X-Auth-Token` are.
const ENDINGS: [&str; 29] = [
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "pwd",
    "passwordconfirm",
    "passwordconfirmation",
    "passwordrepeat",
    "passwordagain",
    "passwordhash",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "sessionkey",
    "authkey",
    "subscriptionkey",
    "sessionid",
    "sessid",
    "credential",
    "credentials",
    "authorization",
    "recoverycode",
    "recoverycodes",
    "securityanswer",
    "jwt",
    "cookie",
];
const WHOLE_NAMES: [&str; 16] = [
    "pass",
    "pw",
    "pin",
    "otp",
    "totp",
    "cvv",
    "cvc",
    "csrf",
    "xsrf",
    "bearer",
    "codeverifier",
    "clientassertion",
    "samlresponse",
    "xamzsignature",
    "xgoogsignature",
    "密码",
];
/// These tokens only tell where a list goes on, or that a request is a retry.
const HARMLESS_ENDINGS: [&str; 7] = [
    "pagetoken",
    "nexttoken",
    "continuationtoken",
    "paginationtoken",
    "synctoken",
    "cursortoken",
    "idempotencytoken",
];
/// These have other meanings too, so the value must look like a token as well.
const VAGUE_NAMES: [&str; 7] =
    ["auth", "session", "sid", "assertion", "access", "refresh", "xauth"];
const VAGUE_NAMES_IN_FORMS: [&str; 5] = ["key", "code", "sig", "signature", "ticket"];

/// gRPC sends no names of fields, so only the name of its method can tell of credentials.
const IN_METHODS: [&str; 14] = [
    "login",
    "logon",
    "signin",
    "signup",
    "register",
    "authenticat",
    "password",
    "credential",
    "secret",
    "token",
    "apikey",
    "createuser",
    "createaccount",
    "createsession",
];

/// A token has at least this many bytes. Shorter values are often words or ids.
pub const TOKEN_BYTES: usize = 10;

/// Returns a name in lower case and without its separators.
pub fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Says whether a value is random enough that it cannot occur elsewhere by chance.
pub fn is_like_a_token(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    value.len() >= TOKEN_BYTES
        && !has(u8::is_ascii_whitespace)
        && has(u8::is_ascii_alphabetic)
        && (has(u8::is_ascii_digit) || value.len() >= 2 * TOKEN_BYTES)
}

/// Says whether a named value is a credential. A URL's query counts as a form.
pub fn is_credential(name: &str, value: &str, is_in_form: bool) -> bool {
    let name = plain(name);
    // Forms ask twice, with `password1` and `password2`.
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let ends_with_one = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_vague =
        VAGUE_NAMES.contains(&name) || (is_in_form && VAGUE_NAMES_IN_FORMS.contains(&name));
    (ends_with_one(&ENDINGS) && !ends_with_one(&HARMLESS_ENDINGS))
        || WHOLE_NAMES.contains(&name)
        || (is_vague && is_like_a_token(value))
}

/// Says whether the gRPC method at this path takes or gives credentials.
pub fn handles_credentials(path: &str) -> bool {
    let method = plain(path.rsplit('/').next().unwrap_or_default());
    IN_METHODS.iter().any(|word| method.contains(word))
}

pub fn is_cookie_header(name: &str) -> bool {
    name.eq_ignore_ascii_case("cookie") || name.eq_ignore_ascii_case("set-cookie")
}

/// Splits an `Authorization` header into its scheme with the blank after it, and its credential.
pub fn split_scheme(value: &str) -> (&str, &str) {
    match value.split_once(' ') {
        Some((scheme, _)) if scheme.len() <= 20 && scheme.starts_with(char::is_alphabetic) => {
            value.split_at(scheme.len() + 1)
        }
        _ => ("", value),
    }
}
