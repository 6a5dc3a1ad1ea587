//! What the name of a variable or key says about its value.

/// Words for a password that also count at the end of a longer word, as in `PGPASSWORD`.
const PASSWORD_ENDINGS: &str = "PASSWORD PASSWORDS PASSWD PASSPHRASE PASSCODE PSWD PSSWD PASWD PWD \
    PASS PW MASTERAUTH PASSWORT";
const SECRET_ENDINGS: &str = "SECRET SECRETS TOKEN TOKENS KEY KEYS SALT MNEMONIC";
/// Words that only by chance end in a word for a secret.
const ORDINARY_WORDS: &str = "BYPASS COMPASS ASKPASS OVERPASS MINIPASS MONKEY TURKEY HOCKEY \
    VALKEY PASSKEYS";
const PASSWORD_WORDS: &str = "PSW PSK PIN";
const SECRET_WORDS: &str = "PAT PEPPER BEARER CVV PHRASE";
/// These name a secret only as the last word: `BASIC_AUTH`, but not `AUTH_STRATEGY`.
const LAST_WORDS: &str = "AUTH OAUTH AUTHORIZATION CREDENTIAL CREDENTIALS CREDS JWT COOKIE HMAC \
    SIGNER SIGNATURE SIG SEED OTP TOTP SK PRIVATE WEBHOOK HOOK CODE";
/// At the end of a name, these say which copy of a thing it is, and not what the thing is.
const QUALIFIERS: &str = "PROD PRODUCTION LIVE STAGING STAGE DEV DEVELOPMENT TEST QA LOCAL SANDBOX \
    OLD NEW PREVIOUS CURRENT PRIMARY SECONDARY ADMIN ROOT RO RW READONLY BASE VALUE PLAIN RAW HEX \
    B V";
/// Words for a secret that have everyday meanings too.
const VAGUE_WORDS: &str = "KEY KEYS TOKENS SECRETS PIN PHRASE";
/// Before one of `VAGUE_WORDS` or `LAST_WORDS`, these show that the name is a secret's.
const SECRET_KINDS: &str = "API SECRET PRIVATE PRIV ACCESS AUTH APP MASTER ADMIN LICENSE \
    ENCRYPTION SIGNING SECURITY JWT HMAC SHARED CLIENT WIFI PASS SEED RECOVERY INVITE INVITATION \
    ERLANG";
/// Pairs of lists. A word of the first names no secret if it follows a word of the second, as in
/// `CACHE_KEY`.
const HARMLESS_KINDS: [(&str, &str); 5] = [
    (
        "KEY KEYS TOKEN",
        "PUBLIC PUB PUBLISHABLE SITE GPG PGP KMS HOST RECV CACHE PARTITION SORT ROUTING FOREIGN \
         UNIQUE RANGE PROJECT IDEMPOTENCY OBJECT LOOKUP TRANSLATION I18N GROUP ROW QUERY HOT \
         SHORTCUT PAGE CONTINUATION CURSOR PAGINATION NEXT CSRF XSRF STOP EOS BOS PAD MASK UNK \
         SENSITIVE",
    ),
    (
        "CODE",
        "ZIP POSTAL AREA STATUS EXIT ERROR VERSION COLOR PRODUCT TAX DIAL PHONE PROMO COUPON",
    ),
    (
        "PASS",
        "RENDER SUB MULTI SINGLE TWO FIRST SECOND LOW HIGH BAND BOARDING FASTCGI UWSGI",
    ),
    ("SECRET SECRETS", "PULL TLS EXISTING"),
    ("SEED", "RANDOM"),
];
/// A name that ends in one of these is of something public, even if a program generated its value.
const IDENTIFIER_WORDS: &str = "ID IDS UUID GUID SID SHA SHA1 SHA256 COMMIT REV REVISION DIGEST \
    CHECKSUM FINGERPRINT THUMBPRINT ETAG ARN IMAGE TAG VERSION RELEASE BUILD TENANT ORG \
    ORGANIZATION SUBSCRIPTION ZONE DISTRIBUTION CHANNEL ROOM AUDIENCE AUD ISSUER AUTHORITY \
    ADDRESS CONTRACT REF PRODUCT PRICE PLAN ALPHABET CHARS CHARACTERS CHARSET REGEX REGEXP \
    PATTERN FORMAT";
const DIGEST_WORDS: &str = "MD5 SHA SHA1 SHA224 SHA256 SHA384 SHA512 MD5SUM SHASUM SHA256SUM \
    SHA512SUM INTEGRITY";
/// Before `HASH`, these say that it is of something public. An `API_HASH` is a secret.
const HASHED_WORDS: &str = "FILE CONTENT ASSET ASSETS SCRIPT STYLE BUNDLE BUILD GIT IMAGE PACKAGE";
/// A name that ends in one of these picks one of several ways to do a thing.
const CHOICE_WORDS: &str = "TYPE MODE METHOD PROVIDER BACKEND DRIVER SOURCE STRATEGY POLICY";
/// A name that ends in one of these is of a place, or of what something is called.
const LABEL_WORDS: &str = "NAME NAMES ALIAS HOST HOSTS HOSTNAME DOMAIN SERVER ADDR ENDPOINT REGION \
    USER USERNAME EMAIL DATABASE TABLE QUEUE TOPIC BUCKET CLUSTER NAMESPACE PROJECT MODEL CLASS \
    PATH PATHS DIR DIRECTORY FOLDER FILE FILENAME PREFIX SUFFIX ALGORITHM CIPHER CIPHERS";
/// After a word for a secret, these too make the value a fact about it. The list needs only those
/// whose values can look like passwords.
const ATTRIBUTE_WORDS: &str = "URL URI HASH STORE STORAGE RULES HEADER PARAM FIELD COLUMN \
    ATTRIBUTE LABEL TITLE TEXT MESSAGE SUBJECT TEMPLATE HINT PLACEHOLDER ERROR ENV VAR VAULT \
    MANAGER COOKIE COMMAND ENCODING";
const QUANTITY_WORDS: &str = "MAX MIN NUM PORT TTL TIMEOUT LENGTH SIZE ROUNDS ITERATIONS LIMIT \
    EXPIRY EXPIRES EXPIRATION LIFETIME MS SECONDS MINUTES HOURS DAYS PER TOKENS SEED";

/// What a name says that its value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// A secret that a person may have chosen, such as `DB_PASSWORD`.
    Password,
    /// A key or token, such as `SECRET_KEY_BASE`.
    Secret,
    /// Either a secret or a choice among a few words, such as `SMTP_AUTH`.
    Unclear,
    /// A fact about a secret, or a key that is none, such as `TOKEN_TTL` and `CACHE_KEY`.
    Harmless,
    /// The name says nothing of secrets.
    Other,
}

/// A name, split into upper-case words.
pub struct Name(Vec<String>);

impl Name {
    /// Splits at punctuation and at each capital that starts a word.
    pub fn new(name: &str) -> Self {
        let letters: Vec<char> = name.chars().collect();
        let mut spaced = String::new();
        for (at, letter) in letters.iter().enumerate() {
            let follows_lower = at > 0 && letters[at - 1].is_lowercase();
            let starts_word = at > 0 && letters.get(at + 1).is_some_and(|c| c.is_lowercase());
            if letter.is_uppercase() && (follows_lower || starts_word) {
                spaced.push(' ');
            }
            spaced.push(letter.to_ascii_uppercase());
        }
        let words = spaced.split(|c: char| !c.is_alphanumeric());
        Self(
            words
                .filter(|word| !word.is_empty())
                .map(String::from)
                .collect(),
        )
    }

    /// Whether any of its words is in `list`, which is separated by spaces.
    pub fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_listed(list, word))
    }

    pub fn ends_with(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| is_listed(list, word))
    }

    pub fn is_one_word(&self) -> bool {
        self.0.len() == 1
    }

    /// Whether it ends in a word for a secret, as `DB_PASSWORD` and `DB_PASSWORD_PROD` do and
    /// `PASSWORD_SCHEME` does not.
    pub fn ends_with_secret_word(&self) -> bool {
        self.subject()
            .last()
            .is_some_and(|word| secret_word(word).is_some())
    }

    /// Whether any word at all would be a secret under this name. `API_KEY` is such a name, and
    /// `SESSION_KEY` and `TOKEN_LOOKUP` are not.
    pub fn is_surely_secret(&self) -> bool {
        let Some(last) = self.subject().len().checked_sub(1) else {
            return false;
        };
        let (kind, word) = self.kind_and_word(last);
        match self.meaning() {
            Meaning::Harmless | Meaning::Other => false,
            Meaning::Unclear => is_listed("CODE COOKIE", word) && is_listed(SECRET_KINDS, kind),
            _ if is_listed(VAGUE_WORDS, word) => {
                is_listed(SECRET_KINDS, kind) || self.has("ENCRYPTION SIGNING")
            }
            _ => self.ends_with_secret_word(),
        }
    }

    pub fn names_a_quantity(&self) -> bool {
        self.has(QUANTITY_WORDS)
    }

    /// Whether it names an id, a digest or a pattern.
    pub fn names_an_identifier(&self) -> bool {
        self.subject()
            .last()
            .is_some_and(|word| is_listed(IDENTIFIER_WORDS, word))
    }

    /// Whether it names a location or another name, as `DB_HOST` and `TABLE_NAME` do.
    pub fn names_a_label(&self) -> bool {
        self.subject()
            .last()
            .is_some_and(|word| is_listed(LABEL_WORDS, word))
    }

    pub fn names_a_choice(&self) -> bool {
        self.ends_with(CHOICE_WORDS)
    }

    pub fn names_a_digest(&self) -> bool {
        self.ends_with(DIGEST_WORDS) || self.ends_with("HASH") && self.has(HASHED_WORDS)
    }

    /// Whether it names a key that is meant to be published.
    pub fn names_a_public_key(&self) -> bool {
        self.subject().len().checked_sub(1).is_some_and(|last| {
            let (kind, word) = self.kind_and_word(last);
            is_listed("KEY KEYS", word)
                && is_listed("PUBLIC PUB PUBLISHABLE SITE GPG PGP KMS", kind)
        })
    }

    pub fn meaning(&self) -> Meaning {
        let words = self.subject();
        let mut from_end = words.iter().enumerate().rev();
        let found = from_end.find_map(|(at, word)| Some((at, secret_word(word)?.0)));
        let (at, meaning) = match (found, words.last()) {
            (Some(found), _) => found,
            (None, Some(last)) if is_listed(LAST_WORDS, last) => {
                (words.len() - 1, Meaning::Unclear)
            }
            _ => return Meaning::Other,
        };
        // An id such as `ACCESS_KEY_ID` is half of a login, so it is not harmless.
        let is_login = self.ends_with("ID") && self.has("ACCESS SECRET") && at + 2 == words.len();
        let is_attribute = at + 1 < words.len()
            && (self.names_an_identifier()
                || self.names_a_label()
                || self.names_a_choice()
                || self.ends_with(ATTRIBUTE_WORDS));
        let (kind, word) = self.kind_and_word(at);
        let is_harmless_kind = HARMLESS_KINDS
            .iter()
            .any(|(words, kinds)| is_listed(words, word) && is_listed(kinds, kind));
        // .NET names an assembly's signer by a `publicKeyToken`.
        if is_attribute && !is_login || is_harmless_kind || words == ["PUBLIC", "KEY", "TOKEN"] {
            Meaning::Harmless
        } else {
            meaning
        }
    }

    /// Returns the name's words without the qualifiers and numbers at the end.
    fn subject(&self) -> &[String] {
        let is_qualifier = |word: &String| {
            let letters = without_number(word);
            letters.is_empty() || is_listed(QUALIFIERS, letters)
        };
        let last = self.0.iter().rposition(|word| !is_qualifier(word));
        last.map_or(&self.0, |last| &self.0[..=last])
    }

    /// Returns the word before the one at `at`, and then that word, whether they are written as
    /// `API_KEY` or as `APIKEY`.
    fn kind_and_word(&self, at: usize) -> (&str, &str) {
        let whole = without_number(&self.0[at]);
        let word = secret_word(whole).map_or(whole, |(_, word)| word);
        match &whole[..whole.len() - word.len()] {
            "" => (self.0[..at].last().map_or("", String::as_str), word),
            kind => (kind, word),
        }
    }
}

/// If `word` is a word for a secret, returns its meaning and the part of it that matched.
fn secret_word(word: &str) -> Option<(Meaning, &'static str)> {
    let word = without_number(word);
    let find = |words: &'static str, endings: &'static str| {
        let whole = words.split(' ').find(|own| word == *own);
        whole.or_else(|| endings.split(' ').find(|own| word.ends_with(own)))
    };
    let password = find(PASSWORD_WORDS, PASSWORD_ENDINGS).map(|own| (Meaning::Password, own));
    password
        .or_else(|| Some((Meaning::Secret, find(SECRET_WORDS, SECRET_ENDINGS)?)))
        .filter(|_| !is_listed(ORDINARY_WORDS, word))
}

fn without_number(word: &str) -> &str {
    word.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Whether `word` is in `list`, which is separated by spaces.
pub fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}
